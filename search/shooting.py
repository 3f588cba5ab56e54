"""How often the intervals of `fit_ode` hold the truth, and its integrator beside diffrax."""

import argparse
import math
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import solve_ivp

import gesr_jax


class Study(NamedTuple):
    equations: dict[str, str]
    truth: dict[str, float]
    field: Callable[..., Any]  # of the states and then the constants
    start: list[float]
    t: np.ndarray
    is_proportional: bool = False
    measured: int = 2  # the first states; the others' first values are given


def predation(x: float, y: float, a: float, b: float, c: float, d: float) -> list[float]:
    return [a * x - b * x * y, c * x * y - d * y]


LOTKA_VOLTERRA = Study(
    {"x": "a*x - b*x*y", "y": "c*x*y - d*y"},
    {"a": 0.55, "b": 0.028, "c": 0.024, "d": 0.8},
    predation,
    [33, 6],
    np.arange(21.0),
)
STUDIES = {
    "Lotka-Volterra, 21 samples": LOTKA_VOLTERRA,
    "The same, with proportional noise": LOTKA_VOLTERRA._replace(is_proportional=True),
    "The same, with the predator never measured": LOTKA_VOLTERRA._replace(measured=1),
    "Logistic growth, 8 samples": Study(
        {"x": "r*x*(1 - x/K)"},
        {"r": 0.9, "K": 40},
        lambda x, r, k: [r * x * (1 - x / k)],
        [2],
        np.array([0, 1, 2, 3, 4, 5.5, 7, 9]),
    ),
}


def coverage(runs: int, noise: float) -> None:
    """Of the constants' 95% intervals, of 1.96 standard errors, and of the simulation's band."""
    print("| Equations | Intervals | The worst constant | 1.96 errors | Band | Seconds a fit |")
    for name, study in STUDIES.items():
        constants, t = study.truth.values(), study.t
        field = lambda _, state: study.field(*state, *constants)  # noqa: B023, E731
        clean = solve_ivp(field, t[[0, -1]], study.start, "DOP853", t, rtol=1e-10).y.T
        sizes = noise * (np.abs(clean) if study.is_proportional else clean.std(axis=0))
        fixed = dict(list(zip(study.equations, study.start, strict=True))[study.measured :])
        held, normal, banded, seconds = [], [], [], []
        for seed in range(runs):
            noisy = clean + sizes * np.random.default_rng(seed).standard_normal(clean.shape)
            system = gesr_jax.fit_ode(study.equations, t, noisy[:, : study.measured], fixed=fixed)
            found, errors = system.constants, system.standard_errors
            normal.append([abs(found[c] - v) <= 1.96 * errors[c] for c, v in study.truth.items()])
            ends = system.confidence_intervals()
            held.append([ends[c][0] <= v <= ends[c][1] for c, v in study.truth.items()])
            _, low, high = system.simulate(None, t, level=0.95)
            banded.append(((low <= clean) & (clean <= high))[:, : study.measured])
            seconds.append(system.seconds)
        shares = (np.mean(held), np.mean(held, axis=0).min(), np.mean(normal), np.mean(banded))
        cells = " | ".join(f"{share:.0%}" for share in shares)
        print(f"| {name} | {cells} | {np.mean(seconds):.1f} |", flush=True)


def integrators() -> None:
    """One call of the integrator: 32 variants of the Lorenz system, on 64 intervals each."""
    import diffrax
    import jax
    import jax.numpy as jnp

    from gesr_jax.dynamics.integrator import BLOCKS, POWERS, ROWS, SLOTS, Blocks, Integrator
    from gesr_jax.engine.clock import Clock
    from gesr_jax.kernels import cpu
    from gesr_jax.language.parsing import parse
    from gesr_jax.language.population import Population, host_arrays

    jax.config.update("jax_enable_x64", True)
    texts = ("10.1*(x1 - x0)", "x0*(28.1 - x2) - x1", "x0*x1 - 2.6*x2")
    programs = host_arrays([parse(text) for text in texts], SLOTS)
    tokens, numbers = (np.repeat(part[None], BLOCKS, axis=0) for part in programs)
    states, span, steps = np.random.default_rng(0).uniform(5, 25, (BLOCKS, 3, ROWS)), 0.05, 2
    rest = (
        np.zeros((BLOCKS, POWERS, 0, ROWS)),
        np.full((BLOCKS, ROWS), span),
        np.full(BLOCKS, steps),
    )
    ours = Integrator(Clock(math.inf))

    def on_kernel(_: Any, y: Any, programs: Any) -> Any:
        return cpu.evaluate(programs, y, np.repeat(np.arange(BLOCKS), 3)).reshape(y.shape)

    def traced(_: Any, y: Any, __: Any) -> Any:
        a, b, c = y[:, 0], y[:, 1], y[:, 2]
        return jnp.stack([10.1 * (b - a), a * (28.1 - c) - b, a * b - 2.6 * c], axis=1)

    def by_diffrax(field: Any) -> Callable[[], Any]:
        term, solver = diffrax.ODETerm(field), diffrax.Tsit5()
        how = {"adjoint": diffrax.ForwardMode(), "throw": False}
        solve = jax.jit(
            lambda y, p: diffrax.diffeqsolve(term, solver, 0, span, span / steps, y, p, **how).ys[0]
        )
        population = Population(tokens.reshape(-1, SLOTS), numbers.reshape(-1, SLOTS))
        return lambda: np.asarray(solve(states, population))

    methods = {
        "Cash-Karp steps on the kernel": lambda: (
            states + ours([Blocks(tokens, numbers, states, *rest)])[0].changes
        ),
        "diffrax's Tsit5 on the kernel": by_diffrax(on_kernel),
        "diffrax's Tsit5, compiled for this one system": by_diffrax(traced),
    }
    exact = solve_ivp(
        lambda _, y: np.ravel(traced(0, y[None], 0)),
        (0, span),
        states[0, :, 0],
        rtol=1e-12,
        atol=1e-12,
    )
    print("| Method | First call | Later calls | Error |")
    for name, method in methods.items():
        marks = []
        for _ in range(102):
            marks.append(time.perf_counter())
            ends = method()
        first, *later = np.diff(marks)
        error = np.abs(ends[0, :, 0] - exact.y[:, -1]).max()
        print(f"| {name} | {first:.2f} s | {1e3 * np.median(later):.2f} ms | {error:.0e} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["coverage", "integrators"], help="the last needs diffrax")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--noise", type=float, default=0.1)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    coverage(args.runs, args.noise) if args.study == "coverage" else integrators()


if __name__ == "__main__":
    main()
