#!/usr/bin/env bash
# train/tpu.sh TPU_NAME ZONE RECIPE gs://BUCKET/DIR
# Installs this clone's last commit on every worker of a Cloud TPU slice, and trains there in the
# background. The workers need Python 3.11 or later. After a pre-emption, run it again.
set -euo pipefail
usage="usage: train/tpu.sh TPU_NAME ZONE RECIPE gs://BUCKET/DIR"
name=${1:?$usage} zone=${2:?$usage} recipe=${3:?$usage} out=${4:?$usage}

staging=$(mktemp -d)
trap 'rm -r "$staging"' EXIT
git -C "$(dirname "$0")/.." archive --prefix=gesr-jax/ --output="$staging/gesr-jax.tar.gz" HEAD
cp "$recipe" "$staging/recipe.toml"

workers=(--zone="$zone" --worker=all)
gcloud compute tpus tpu-vm scp "$staging"/* "$name:" "${workers[@]}"
gcloud compute tpus tpu-vm ssh "$name" "${workers[@]}" --command="
  set -e
  python3 -m venv gesr-venv
  gesr-venv/bin/pip install --quiet 'jax[tpu]' gcsfs ./gesr-jax.tar.gz
  nohup gesr-venv/bin/gesr train recipe.toml --out $(printf %q "$out") --cache gesr-shards \
    --distributed >>gesr-train.log 2>&1 </dev/null &"
