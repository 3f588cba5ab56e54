#!/usr/bin/env bash
# Installs the committed tree three ways into a new environment, and runs it outside the checkout.
set -euo pipefail
repo=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
"${PYTHON:-python3}" -m venv env
pip() { env/bin/python -m pip --quiet "$@"; }

expect() { # the backend that should run, and how many warnings should be given
  env/bin/python - "$@" <<'PY'
import sys, warnings
import numpy as np, gesr_jax

X = np.random.default_rng(0).uniform(1, 2, (30, 2))
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    results = [gesr_jax.search(X, X[:, 0] / X[:, 1], time_limit=60) for _ in range(2)]
told = [str(w.message) for w in caught if "slower" in str(w.message)]
print(results[0].backend, results[0].best, *told)
assert (str(results[0].best), results[0].backend, str(len(told))) == ("x0/x1", *sys.argv[1:])
PY
  env/bin/gesr --help >/dev/null
}

run_readme() {
  awk '/^```python/ {inside = 1; next} /^```/ {inside = 0} inside' "$repo/README.md" >readme.py
  env/bin/python readme.py >readme.out
  grep -Fx -m1 '2.5*x0*sin(x1) + 1' readme.out
}

echo "From a git URL"
pip install "git+file://$repo"
expect cpu 0
run_readme

echo "From a portable wheel built from the source archive"
git clone --quiet "$repo" clone
pip install auditwheel build patchelf
env/bin/python -m build --outdir dist clone >/dev/null
PATH="$work/env/bin:$PATH" auditwheel repair --strip --wheel-dir portable dist/*.whl 2>/dev/null
CXX=false CC=false pip install --force-reinstall --no-deps portable/*manylinux*.whl
expect cpu 0
run_readme

echo "Without a compiler"
CXX=false CC=false pip install --force-reinstall --no-deps --no-cache-dir ./clone
expect jax 1
