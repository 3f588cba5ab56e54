"""Systems of differential equations: their trajectories, and the scores of a found system."""

import csv
import functools
import zlib
from dataclasses import dataclass

import judge
import numpy as np
import sympy
from problems import SUITES, evaluate, symbols
from scipy.integrate import solve_ivp
from scipy.signal import savgol_filter

ROLLOUT, ROLLOUTS, SUBSTEPS = 50, 40, 8


@dataclass(frozen=True)
class Truth:
    name: str
    equations: tuple[sympy.Expr, ...]  # over x0, x1, ...
    start: tuple[float, ...]
    step: float
    samples: int

    @property
    def t(self) -> np.ndarray:
        return self.step * np.arange(self.samples)

    @functools.cached_property
    def clean(self) -> np.ndarray:
        field = sympy.lambdify([symbols(len(self.start))], self.equations, "math")
        how = {"method": "DOP853", "t_eval": self.t, "rtol": 1e-10, "atol": 1e-12}
        return solve_ivp(lambda _, x: field(x), (0, self.t[-1]), self.start, **how).y.T

    def observed(self, noise: float, seed: int) -> np.ndarray:
        rng = np.random.default_rng([zlib.crc32(self.name.encode()), seed])
        return self.clean + noise * self.clean.std(axis=0) * rng.standard_normal(self.clean.shape)


def load(suite: str) -> list[Truth]:
    with (SUITES / f"{suite}.csv").open() as table:
        return [_read(row) for row in csv.DictReader(table)]


def _read(row: dict[str, str]) -> Truth:
    names = row["states"].split()
    known = dict(zip(names, symbols(len(names)), strict=True))
    equations = tuple(sympy.sympify(text, locals=known) for text in row["derivatives"].split(";"))
    start = tuple(map(float, row["start"].split()))
    return Truth(row["name"], equations, start, float(row["dt"]), int(row["samples"]))


def score(found: list[sympy.Expr], truth: Truth, observed: np.ndarray) -> dict:
    """Each R2 is a list by state, with None for a constant derivative."""
    smooth, numerical = (
        savgol_filter(observed, 21, 5, order, truth.step, axis=0) for order in (0, 1)
    )

    def r2(states: np.ndarray, against: np.ndarray | None = None) -> list[float | None]:
        wanted = _field(truth.equations, states) if against is None else against
        shares = _r2(wanted, _field(found, states))
        return [r if e.free_symbols else None for r, e in zip(shares, truth.equations, strict=True)]

    return {
        "r2": r2(truth.clean),
        "r2_numerical": r2(smooth, numerical),
        "r2_outside": r2(1.5 * truth.clean),
        "rollout": _rollout(found, truth),
        "right": [_has_terms_of(*pair, truth) for pair in zip(found, truth.equations, strict=True)],
        "equations": list(map(str, found)),
    }


def merit(found: list[sympy.Expr], truth: Truth) -> tuple[int, float]:
    """For giving a peer its best settings. Only a sum of plain terms is looked at."""

    def terms(total: sympy.Expr) -> set[sympy.Expr]:
        return set(sympy.expand(total).as_coefficients_dict())

    right = sum(
        a != 0 and terms(a) == terms(b) for a, b in zip(found, truth.equations, strict=True)
    )
    some = truth.clean[::10]
    return right, sum(_r2(_field(truth.equations, some), _field(found, some)))


def _field(equations, states: np.ndarray) -> np.ndarray:
    return np.column_stack([evaluate(equation, states) for equation in equations])


def _r2(wanted: np.ndarray, got: np.ndarray) -> list:
    """Along the first axis, floored at 0."""
    with np.errstate(all="ignore"):
        shares = 1 - np.mean((got - wanted) ** 2, axis=0) / wanted.var(axis=0)
    return np.nan_to_num(shares).clip(0).tolist()


def _rollout(found: list[sympy.Expr], truth: Truth) -> float:
    """The paper's Equation 24."""
    firsts = np.linspace(0, truth.samples - ROLLOUT - 1, ROLLOUTS).astype(int)
    wanted = truth.clean[np.arange(ROLLOUT + 1)[:, None] + firsts]
    function = sympy.lambdify(symbols(len(found)), found, ["scipy", "numpy"])
    return float(np.mean(_r2(wanted, stepped(function, wanted[0], truth.step, ROLLOUT, SUBSTEPS))))


def stepped(function, first: np.ndarray, step: float, steps: int, substeps: int) -> np.ndarray:
    """[steps + 1, ..., states] from `first` [..., states], all at once, by Runge-Kutta."""

    def field(x: np.ndarray) -> np.ndarray:
        return np.stack(np.broadcast_arrays(*function(*np.moveaxis(x, -1, 0)), x[..., 0])[:-1], -1)

    path, h = [first], step / substeps
    with np.errstate(all="ignore"):
        for _ in range(steps * substeps):
            a = field(x := path[-1])
            b = field(x + h / 2 * a)
            c = field(x + h / 2 * b)
            path.append(x + h / 6 * (a + 2 * b + 2 * c + field(x + h * c)))
    return np.array(path[::substeps])


def _has_terms_of(found: sympy.Expr, law: sympy.Expr, truth: Truth) -> bool:
    """A polynomial must have the same monomials. Any other law must be met once it is refitted."""
    names = symbols(len(truth.start))
    if law.is_polynomial(*names):
        monomials = [set(sympy.Poly(e, *names).monoms()) for e in (found, law) if e.is_polynomial()]
        return len(monomials) == 2 and monomials[0] == monomials[1] and found != 0
    rng = np.random.default_rng(0)
    X = np.column_stack([1.5 * rng.choice(column, 300) for column in truth.clean.T])
    y = evaluate(law, X)
    refitted, moved = judge.refit(found, X, y)
    return bool(judge.nmse(refitted, X, y) < 1e-9 and np.all(np.abs(moved - 1) < 0.25))
