"""Puts trajectories in order of time, and cuts them into unbroken pieces."""

import math
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from gesr_jax.dynamics.record import Roles, Run

SHORTEST_PIECE, LEAST_SAMPLES = 10, 20
GAP, SPIKE = 10, 10  # times the steps around it: in time, and in a state
UNLIKE = 0.3  # of a state's deviation: samples of one time that differ more are not repeats
FINE = 0.03  # of a state's deviation: samples that move less than this in a step may be averaged
SEGMENT = 500  # samples in each part that is kept of a long record


class Pieces(NamedTuple):
    whole: Run  # all pieces, end to end
    slices: list[slice]
    notes: list[str]  # on whatever was left out or changed


def in_pieces(
    roles: Roles, runs: list[Run], most_samples: int, least: int = LEAST_SAMPLES
) -> Pieces:
    notes: list[str] = []
    runs = _complete(roles, runs, notes)
    parts = [part for run in runs for part in _unstacked(run)]
    if len(parts) > len(runs):
        notes.append(f"Time starts again, so the rows were taken as {len(parts)} trajectories.")
    runs = [_without_repeats(roles, part.at(np.argsort(part.t, kind="stable"))) for part in parts]
    if repeats := _samples(parts) - _samples(runs):
        notes.append(f"Samples of one time were averaged; {repeats} repeated an earlier time.")
    with_spikes = _samples(runs)
    runs = [run.at(~_are_spikes(run.values[: len(roles.states)])) for run in runs]
    if spikes := with_spikes - _samples(runs):
        notes.append(f"Left out {spikes} sample(s) far from both of their neighbours.")
    pieces = [piece for run in runs for piece in _between_gaps(run)]
    pieces = [piece for piece in pieces if len(piece.t) >= SHORTEST_PIECE]
    if _samples(pieces) < least:
        raise ValueError(
            f"Too few samples: {least} are needed, in unbroken runs of {SHORTEST_PIECE} "
            f"different times or more, and there are {_samples(pieces)} such of {_samples(runs)}. "
            f"{' '.join(notes)}".strip()
        )
    if short := _samples(runs) - _samples(pieces):
        notes.append(f"Left out {short} sample(s) in unbroken runs of under {SHORTEST_PIECE}.")
    pieces = _thinned(pieces, most_samples)
    ends = np.cumsum([0, *(len(piece.t) for piece in pieces)]).tolist()
    t, values, weights = (np.concatenate(arrays, axis=-1) for arrays in zip(*pieces, strict=True))
    return Pieces(Run(t, values, weights / weights.mean()), list(map(slice, ends, ends[1:])), notes)


def _samples(runs: list[Run]) -> int:
    return sum(len(run.t) for run in runs)


def _complete(roles: Roles, runs: list[Run], notes: list[str]) -> list[Run]:
    runs = [run.at(run.weights > 0) for run in runs]
    missing = [~np.isfinite(np.vstack([run.t, run.values])) for run in runs]
    kept = [run.at(~is_missing.any(axis=0)) for run, is_missing in zip(runs, missing, strict=True)]
    if lost := _samples(runs) - _samples(kept):
        derivatives = [f"derivative of {state}" for state in roles.measured]
        names = ["t", *roles.states, *roles.controls, *derivatives]
        where = [repr(n) for n, gaps in zip(names, np.hstack(missing), strict=True) if gaps.any()]
        notes.append(f"Left out {lost} sample(s) with NaN or infinity in {', '.join(where)}.")
    return [run for run in kept if len(run.t)]


def _unstacked(run: Run) -> list[Run]:
    """Runs that were written one under the other. Rows that are only out of order stay together."""
    parts = _split(run, np.diff(run.t) < 0)
    covered = sum(np.ptp(part.t) for part in parts)
    are_long = np.median([len(part.t) for part in parts]) >= SHORTEST_PIECE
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
    return Run(t, values, weights)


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
    steps = np.diff(run.t)
    if not steps.size:
        return [run]
    return _split(run, steps > GAP * median_filter(steps, 41, mode="mirror"))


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
