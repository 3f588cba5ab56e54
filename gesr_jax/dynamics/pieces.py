"""Puts trajectories in order of time, and cuts them into unbroken pieces."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.ndimage import median_filter

from gesr_jax.dynamics.record import Roles, Run

SHORTEST_RUN = 6  # samples in a trajectory whose equations are to be found
SHORTEST_PIECE, LONG_RUN = 10, 30  # a long run is cut at its gaps, into pieces of at least so many
GAP, SPIKE = 10, 10  # times the steps around it: in time, and in a state
UNLIKE = 0.3  # of a state's deviation: samples of one time that differ more are not repeats
FINE = 0.03  # of a state's deviation: samples that move less than this in a step may be averaged
SEGMENT = 500  # samples in each part that is kept of a long record


class Pieces(NamedTuple):
    whole: Run  # all pieces, end to end
    slices: list[slice]

    @classmethod
    def of(cls, pieces: list[Run]) -> "Pieces":
        ends = np.cumsum([0, *(len(piece.t) for piece in pieces)]).tolist()
        whole = Run(*(np.concatenate(arrays, axis=-1) for arrays in zip(*pieces, strict=True)))
        whole = whole._replace(weights=whole.weights / whole.weights.mean())
        return cls(whole, list(map(slice, ends, ends[1:])))


def in_order(roles: Roles, runs: list[Run], shortest: int, notes: list[str]) -> list[Run]:
    """Each with rising times and one label. A missing value is interpolated, with precision 0.

    `notes` gets a line on whatever was left out or changed.
    """
    runs = _usable(roles, runs, notes)
    parts = [part for run in runs for part in _unstacked(run)]
    if len(parts) > len(runs):
        notes.append(f"Time starts again, so the rows were taken as {len(parts)} trajectories.")
    if len({str(part.trajectories[0]) for part in parts}) < len(parts):
        parts = [p._replace(trajectories=np.full(len(p.t), i, object)) for i, p in enumerate(parts)]
    runs = [_filled(part.at(np.argsort(part.t, kind="stable"))) for part in parts]
    runs = [_without_repeats(roles, run) for run in runs]
    if repeats := _samples(parts) - _samples(runs):
        notes.append(f"Samples of one time were averaged; {repeats} repeated an earlier time.")
    kept = [run for run in runs if len(run.t) >= shortest and run.precisions.any(axis=1).all()]
    if not kept:
        raise ValueError(
            f"Too few samples: a trajectory needs {shortest} different times, and a value of each "
            f"measured state. The longest has {max((len(run.t) for run in runs), default=0)} "
            f"times. {' '.join(notes)}".strip()
        )
    if len(kept) < len(runs):
        notes.append(
            f"Left out {len(runs) - len(kept)} of the trajectories, for having under {shortest} "
            f"samples or no value of some state."
        )
    return kept


def numbered(runs: list[Run]) -> tuple[list[Run], tuple[Any, ...]]:
    """With the places of their labels for the labels, and those labels."""
    labels = (run.trajectories[0] for run in runs)
    plain = tuple(label if isinstance(label, int | float) else str(label) for label in labels)
    return [run._replace(trajectories=np.full(len(run.t), i)) for i, run in enumerate(runs)], plain


def without_spikes(runs: list[Run], notes: list[str]) -> list[Run]:
    kept = [run.at(~_are_spikes(run.values[: len(run.precisions)])) for run in runs]
    if spikes := _samples(runs) - _samples(kept):
        notes.append(f"Left out {spikes} sample(s) far from both of their neighbours.")
    return kept


def mostly_complete(run: Run) -> Run:
    """Without its interpolated values, if it can spare their samples."""
    is_complete = run.precisions.all(axis=0)
    return run.at(is_complete) if is_complete.sum() >= max(LONG_RUN, len(run.t) / 2) else run


def in_pieces(runs: list[Run], most_samples: int, notes: list[str]) -> Pieces:
    pieces = [piece for run in runs for piece in _between_gaps(run)]
    if short := _samples(runs) - _samples(pieces):
        notes.append(f"Left out {short} sample(s) in unbroken runs of under {SHORTEST_PIECE}.")
    return Pieces.of(_thinned(pieces, most_samples))


def _samples(runs: list[Run]) -> int:
    return sum(len(run.t) for run in runs)


def _usable(roles: Roles, runs: list[Run], notes: list[str]) -> list[Run]:
    """A sample needs its time, its controls, any measured derivative, and one of the states."""
    count, runs = len(roles.states), [run.at(run.weights > 0) for run in runs]
    missing = np.hstack([~np.isfinite(np.vstack([run.t, run.values])) for run in runs])
    derivatives = (f"derivative of {state}" for state in roles.derivatives)
    names = ["t", *roles.states, *roles.controls, *derivatives]
    if where := [repr(name) for name, gaps in zip(names, missing, strict=True) if gaps.any()]:
        notes.append(
            f"Left out {missing.sum()} value(s) with NaN or infinity in {', '.join(where)}."
        )
    # Measured derivatives need no smooth trajectory, so nothing can be interpolated beside them.
    needed = (run.precisions.min(0) if roles.derivatives else run.precisions.max(0) for run in runs)
    kept = [
        run.at(np.isfinite(np.vstack([run.t, run.values[count:]])).all(axis=0) & (precision > 0))
        for run, precision in zip(runs, needed, strict=True)
    ]
    return [run for run in kept if len(run.t)]


def _filled(run: Run) -> Run:
    values = run.values.copy()
    for row, is_seen in zip(values, run.precisions > 0, strict=False):
        if is_seen.any() and not is_seen.all():
            t, firsts = np.unique(run.t[is_seen], return_index=True)
            seen, wanted = row[is_seen][firsts], run.t[~is_seen].clip(t[0], t[-1])
            row[~is_seen] = PchipInterpolator(t, seen)(wanted) if len(t) > 1 else seen[0]
    return run._replace(values=values)


def _unstacked(run: Run) -> list[Run]:
    """Runs that were written one under the other. Rows that are only out of order stay together."""
    parts = _split(run, np.diff(run.t) < 0)
    covered = sum(np.ptp(part.t) for part in parts)
    are_long = np.median([len(part.t) for part in parts]) >= SHORTEST_RUN
    return parts if are_long and covered > 1.2 * np.ptp(run.t) else [run]


def _without_repeats(roles: Roles, run: Run) -> Run:
    firsts = np.flatnonzero(np.diff(run.t, prepend=-np.inf) > 0)
    if len(firsts) == len(run.t):
        return run
    same, states = np.diff(run.t) == 0, run.values[: len(roles.states)]
    apart = np.sqrt(np.mean(np.diff(states)[:, same] ** 2, axis=1) / 2)
    if len(firsts) > 1 and (is_unlike := apart > UNLIKE * states.std(axis=1)).any():
        raise ValueError(
            f"Times such as {run.t[1:][same][0]:g} repeat with very different values of "
            f"{roles.states[np.argmax(is_unlike)]!r}. If these are several trajectories, label "
            f"each sample's with `trajectory`."
        )
    return _averaged(run, firsts)._replace(t=run.t[firsts])


def _averaged(run: Run, firsts: np.ndarray) -> Run:
    weights = np.add.reduceat(run.weights, firsts)
    t = np.add.reduceat(run.t * run.weights, firsts) / weights
    values = np.add.reduceat(run.values * run.weights, firsts, axis=-1) / weights
    precisions = np.add.reduceat(run.precisions, firsts, axis=-1)
    sums = np.add.reduceat(run.values[: len(precisions)] * run.precisions, firsts, axis=-1)
    np.divide(sums, precisions, out=values[: len(precisions)], where=precisions > 0)
    return Run(t, values, weights, precisions, run.trajectories[firsts])


def _are_spikes(states: np.ndarray) -> np.ndarray:
    """[N]: a leap away and back, far larger than the steps around it."""
    if states.shape[1] < SHORTEST_PIECE:
        return np.zeros(states.shape[1], bool)
    steps = np.diff(states)
    sizes = np.pad(np.abs(steps), ((0, 0), (1, 1)))
    usual = median_filter(np.abs(steps), (1, 41), mode="mirror")[:, 1:]
    around = np.max([usual, sizes[:, :-3], sizes[:, 3:]], axis=0)
    leap = np.minimum(sizes[:, 1:-2], sizes[:, 2:-1]) * (steps[:, :-1] * steps[:, 1:] < 0)
    is_spike = (leap > SPIKE * around) & (leap > UNLIKE * states.std(axis=1, keepdims=True))
    return np.pad(is_spike.any(axis=0), 1)


def _between_gaps(run: Run) -> list[Run]:
    """The long pieces. A run that would have none stays whole, as a short one does."""
    if len(run.t) < LONG_RUN:
        return [run]
    steps = np.diff(run.t)
    pieces = _split(run, steps > GAP * median_filter(steps, 41, mode="mirror"))
    return [piece for piece in pieces if len(piece.t) >= SHORTEST_PIECE] or [run]


def _split(run: Run, breaks: np.ndarray) -> list[Run]:
    ends = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(run.t)]
    return [run.at(span) for span in map(slice, ends, ends[1:])]


def _thinned(pieces: list[Run], most: int) -> list[Run]:
    """Averages neighbours while that loses nothing, and then keeps evenly spread segments."""
    while _samples(pieces) > most and _are_oversampled(pieces):
        pieces = [_averaged(piece, np.arange(0, len(piece.t), 2)) for piece in pieces]
    if _samples(pieces) <= most:
        return pieces
    segments = [
        piece.at(rows)
        for piece in pieces
        for rows in np.array_split(np.arange(len(piece.t)), math.ceil(len(piece.t) / SEGMENT))
    ]
    count = max(len(segments) * most // _samples(pieces), 1)
    return [segments[index * len(segments) // count] for index in range(count)]


def _are_oversampled(pieces: list[Run]) -> bool:
    if min(len(piece.t) for piece in pieces) < 4 * SHORTEST_PIECE:
        return False
    # Noise adds the same to the change over one step and over two.
    columns = [piece.values for piece in pieces]
    changes = (np.hstack([x[:, lag:] - x[:, :-lag] for x in columns]) for lag in (1, 2))
    one, two = (np.mean(change**2, axis=1) for change in changes)
    return bool(np.all((two - one) / 3 <= FINE**2 * np.hstack(columns).var(axis=1)))
