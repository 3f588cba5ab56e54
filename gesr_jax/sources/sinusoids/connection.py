"""Builds a phase a term at a time, by phase connection as in pulsar timing.

Each further term widens the subset of rows that the phase explains, until that is all of them.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gesr_jax.sources.sinusoids import periodogram
from gesr_jax.sources.sinusoids.phases import ALL_ROWS, Phase, PhaseFitter, PhaseGuess


class FrequencyScan(NamedTuple):
    """A periodogram in each choice of so many `dimensions` among the first `terms`."""

    dimensions: int
    terms: int | None  # None for all
    bins: int


EVERY_TERM = FrequencyScan(1, None, 512)
FIRST_SCANS = (
    FrequencyScan(1, 16, 1 << 15),
    FrequencyScan(2, 16, 128),
    FrequencyScan(2, 4, 512),
    FrequencyScan(3, 5, 64),
)
SMALL_SCANS = (FrequencyScan(1, 400, 512), FrequencyScan(2, 8, 128))
SMALL_ROWS = 128  # a larger subset would still hold cycles of the terms that are lacking
UNIT_TERMS, PAIRED_TERMS = 400, 64  # the first, that are tried with a frequency of 1 or -1
CONNECTED = 0.3  # the share of the signal that a phase of all rows may leave
LEAST_GAIN = 3  # nats, for the same terms to be extended again


class PhaseConnection:
    def __init__(self, fitter: PhaseFitter) -> None:
        self._fitter, self._subsets = fitter, fitter.subsets
        self._limits = periodogram.nyquist_frequencies(fitter.terms)
        rotations = np.exp(-1j * fitter.terms[:UNIT_TERMS]).astype(np.complex64)
        self._rotations = np.stack([rotations, rotations.conj()], axis=1)  # [T, 2, N]
        self._empty = fitter.judged(PhaseGuess((), np.zeros(0), ALL_ROWS))
        self._found: dict[frozenset[int], Phase] = {}
        self._waiting: dict[frozenset[int], Phase] = {}

    def phases(self, expansions: int) -> Iterator[Phase]:
        """The best so far, after each step of a best-first search."""
        self._add(self._extensions(self._empty))
        yield (best := self._add(self._scanned(self._empty, ALL_ROWS, FIRST_SCANS)))
        for costlier_guesses in (self._unit_pairs, self._scanned_near_zero):
            if best.unexplained > 2 * CONNECTED:
                yield (best := self._add(costlier_guesses()))
        for _ in range(expansions):
            phase = max(self._waiting.values(), key=lambda phase: phase.score, default=None)
            if not phase or phase.score < best.score / 2:
                return
            if phase is not best and best.unexplained < CONNECTED:
                return
            del self._waiting[frozenset(phase.terms)]
            yield (best := self._add(self._extensions(phase)))

    def _add(self, guesses: Iterable[PhaseGuess]) -> Phase:
        """Fits them, and returns the best of all."""
        for guess in guesses:
            if len(set(guess.terms)) == len(guess.terms):
                phase = self._fitter.fitted(guess)
                known = self._found.get(key := frozenset(phase.terms))
                if not known or phase.score > known.score + LEAST_GAIN:
                    self._found[key] = self._waiting[key] = phase
        return max(self._found.values(), key=lambda phase: phase.score)

    def _extensions(self, phase: Phase) -> Iterator[PhaseGuess]:
        yield from self._with_unit_terms(phase)
        wider = int(self._subsets.wider[phase.subset]) if phase.terms else ALL_ROWS
        for subset in sorted({phase.subset, wider}):
            yield from self._scanned(phase, subset, [EVERY_TERM])
        if phase.terms:
            yield from self._with_small_terms(phase)

    def _with_unit_terms(self, phase: Phase) -> Iterator[PhaseGuess]:
        """With a frequency of 1 or -1, which is cheap enough to try on every subset."""
        fitter, weights = self._fitter, self._subsets.weights
        products = np.concatenate(self._rotations * fitter.demodulated(phase))
        powers = (weights @ products.real.T) ** 2 + (weights @ products.imag.T) ** 2
        scores = np.nan_to_num(powers / fitter.squares[:, None]) - self._subsets.prices[:, None]
        prices = fitter.prices[: len(self._rotations)].repeat(2)
        for place in np.argsort(prices - scores.max(axis=0))[:6].tolist():
            yield phase.extended([place // 2], [(1, -1)[place % 2]], int(scores[:, place].argmax()))

    def _scanned(
        self, phase: Phase, subset: int, scans: Iterable[FrequencyScan]
    ) -> Iterator[PhaseGuess]:
        fitter, rows = self._fitter, self._subsets.has_row[subset]
        signal = fitter.demodulated(phase)[rows]
        for dimensions, count, bins in scans:
            terms = fitter.terms[:count, rows]
            if len(groups := np.array([*itertools.combinations(range(len(terms)), dimensions)])):
                powers, found = periodogram.peaks(signal, terms[groups], self._limits[groups], bins)
                costs = fitter.prices[groups].sum(axis=1) - powers / fitter.squares[subset]
                for place in np.argsort(costs)[:3]:
                    yield phase.extended(groups[place].tolist(), found[place], subset)

    def _with_small_terms(self, phase: Phase) -> Iterator[PhaseGuess]:
        """Those of too few cycles for a periodogram, by the score test."""
        errors, jacobian, slopes = self._fitter.linearised(phase)
        basis = np.linalg.qr(jacobian.T)[0]
        errors = errors - basis @ (basis.T @ errors)
        moves = self._fitter.terms[:, self._subsets.has_row[phase.subset]] * slopes
        squares = np.einsum("tn,tn->t", moves, moves)
        free = squares - ((moves @ basis) ** 2).sum(axis=1)
        gains = np.where(free > 1e-9 * squares, (moves @ errors) ** 2 / free, 0)
        costs = self._fitter.prices + len(errors) / 2 * np.log(1.001 - gains / (errors @ errors))
        for term in np.argsort(costs)[:2].tolist():
            yield phase.extended([term], [0], phase.subset)

    def _scanned_near_zero(self) -> list[PhaseGuess]:
        """Where one column is small, since any term that holds it then drops out."""
        is_small = self._subsets.is_by_column & (self._subsets.counts <= SMALL_ROWS)
        subsets = np.flatnonzero(is_small).tolist()
        guesses = (guess for s in subsets for guess in self._scanned(self._empty, s, SMALL_SCANS))
        return sorted(guesses, key=lambda guess: -self._fitter.judged(guess).score)[:10]

    def _unit_pairs(self) -> list[PhaseGuess]:
        """Two terms of which neither explains any subset alone."""
        fitter, subsets, rotations = self._fitter, self._subsets, self._rotations[:PAIRED_TERMS]
        prices = np.add.outer(*[fitter.prices[: len(rotations)]] * 2)
        prices = np.where(np.tri(len(prices), dtype=bool), np.inf, prices).repeat(2, axis=1)
        scored = []
        for subset in {ALL_ROWS, *np.flatnonzero(subsets.counts <= SMALL_ROWS).tolist()}:
            kept = rotations[..., rows := subsets.has_row[subset]]
            sums = (kept[:, 0] * fitter.signal[rows].astype(np.float32)) @ np.concatenate(kept).T
            scores = np.nan_to_num(np.abs(sums) ** 2 / fitter.squares[subset]) - prices
            first, second = divmod(int(scores.argmax()), scores.shape[1])
            guess = self._empty.extended([first, second // 2], [1, (1, -1)[second % 2]], subset)
            scored.append((subsets.prices[subset] - scores[first, second], guess))
        return [guess for _, guess in sorted(scored, key=lambda pair: pair[0])[:10]]
