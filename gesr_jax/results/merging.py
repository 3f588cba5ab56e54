"""Joins the results of independent searches of one table, such as those of a job array."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from gesr_jax.language.tree import skeleton
from gesr_jax.problem.measures import probabilities
from gesr_jax.results.formula import Formula
from gesr_jax.results.outcome import front_through
from gesr_jax.results.result import Result


def merge(results: Iterable[Result]) -> Result:
    """One front from several. `best` is the runs' best with the shortest description of the data.

    Evaluations and seconds add up. The rest is that of the run whose formula is `best`.

    Raises:
        ValueError: If the runs did not search the same rows, with the same names and weights.
    """
    runs = [results] if isinstance(results, Result) else list(results)
    if not runs or not all(isinstance(run, Result) for run in runs):
        raise ValueError("merge takes a list of one or more results of `search`.")
    for index, run in enumerate(runs):
        if run.origin == "rescored":
            raise ValueError(f"Result {index} has been rescored. Merge first, and then rescore.")
        if run.data_hash != runs[0].data_hash:
            raise ValueError(
                f"Result {index} comes from other data than result 0, so their losses do not "
                f"compare. The rows, column names and weights must all be the same."
            )
        for name in ("loss", "units", "constraints", "template"):
            if (run.options or {}).get(name) != (runs[0].options or {}).get(name):
                raise ValueError(f"Result {index} was searched with another {name} than result 0.")
    if len({(run.options or {}).get("prior") for run in runs} - {None}) > 1:
        raise ValueError("The results were searched with different priors.")
    winner = min(runs, key=_rank)
    best, *others = _pooled(runs, winner) or (winner.best,)
    shares = {skeleton(formula.tree): formula.probability for formula in (*others, best)}

    def updated(formula: Formula) -> Formula:
        share = shares.get(skeleton(formula.tree), formula.probability)
        return dataclasses.replace(formula, probability=share)

    best = dataclasses.replace(best, rivals=tuple(map(updated, best.rivals)))
    return dataclasses.replace(
        winner,
        origin="merged" if len(runs) > 1 else winner.origin,
        best=best,
        candidates=(best, *others),
        front=front_through(best, [updated(formula) for run in runs for formula in run.front]),
        evaluations=sum(run.evaluations for run in runs),
        guided_evaluations=sum(run.guided_evaluations for run in runs),
        seconds=sum(run.seconds for run in runs),
        compile_seconds=sum(run.compile_seconds for run in runs),
    )


def _pooled(runs: Sequence[Result], winner: Result) -> tuple[Formula, ...]:
    """One candidate of each skeleton, renormalised. Those of version 0.3.0 have no probability."""
    every = [formula for run in runs for formula in run.candidates]
    if len(runs) == 1 or not all(run.candidates and run.best.probability for run in runs):
        return winner.candidates
    firsts: dict[tuple[int, ...], Formula] = {}
    for formula in (winner.best, *sorted(every, key=lambda f: f.description_length or 0)):
        firsts.setdefault(skeleton(formula.tree), formula)
    lengths = [formula.description_length or 0 for formula in firsts.values()]
    chances = probabilities(np.maximum(lengths, lengths[0]), winner.best.r2)
    shares = zip(firsts.values(), chances.tolist(), strict=True)
    return tuple(dataclasses.replace(formula, probability=share) for formula, share in shares)


def _rank(run: Result) -> tuple[bool, int, float, str]:
    is_exact = run.stop_reason == "exact"
    return not is_exact, is_exact * run.best.size, run.best.description_length or 0, str(run.best)
