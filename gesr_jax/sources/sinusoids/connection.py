"""Builds a phase a term at a time, by phase connection as in pulsar timing.

Each further term widens the subset of rows that the phase explains, until that is all of them.
"""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from gesr_jax.sources.sinusoids import periodogram
from gesr_jax.sources.sinusoids.phases import ALL_ROWS, Phase, PhaseFitter, Start

UNIT_TERMS, PAIRED_TERMS = 400, 64  # the first, that are tried with a frequency of 1 or -1
PLANE_TERMS = {2: 16, 3: 5}  # the first, of which so many have their frequencies scanned at once
SMALL_ROWS = 128  # a larger subset would still hold cycles of the terms that are lacking
CONNECTED = 0.3  # the share of the signal that a phase of all rows may leave


class PhaseConnection:
    def __init__(self, fitter: PhaseFitter) -> None:
        self._fitter, self._subsets = fitter, fitter.subsets
        self._limits = periodogram.nyquist_frequencies(fitter.terms)
        rotations = np.exp(-1j * fitter.terms[:UNIT_TERMS]).astype(np.complex64)
        self._rotations = np.stack([rotations, rotations.conj()], axis=1)  # [T, 2, N]
        self._found: dict[frozenset[int], Phase] = {}
        self._waiting: dict[frozenset[int], Phase] = {}

    def phases(self, expansions: int) -> Iterator[Phase]:
        """The best so far, after each step of a best-first search."""
        empty = self._fitter.judged(Start((), np.zeros(0), ALL_ROWS))
        yield (
            best := self._add([*self._extensions(empty), *self._plane_waves(ALL_ROWS, PLANE_TERMS)])
        )
        if best.unexplained > 2 * CONNECTED:
            yield (best := self._add(self._unit_pairs()))
        if best.unexplained > 2 * CONNECTED:
            yield (best := self._add(self._scans_near_zero()))
        for _ in range(expansions):
            phase = max(self._waiting.values(), key=lambda phase: phase.score, default=None)
            if not phase or phase.score < best.score / 2:
                return
            if phase is not best and best.unexplained < CONNECTED:
                return
            del self._waiting[frozenset(phase.terms)]
            yield (best := self._add(self._extensions(phase)))

    def _add(self, starts: Iterable[Start]) -> Phase:
        for start in starts:
            if len(set(start.terms)) == len(start.terms):
                phase = self._fitter.fitted(start)
                known = self._found.get(key := frozenset(phase.terms))
                if not known or phase.score > known.score + 3:
                    self._found[key] = self._waiting[key] = phase
        return max(self._found.values(), key=lambda phase: phase.score)

    def _extensions(self, phase: Phase) -> Iterator[Start]:
        demodulated = self._fitter.signal * np.exp(-1j * self._fitter.angles(phase))
        subsets = {phase.subset, int(self._subsets.wider[phase.subset]) * bool(phase.terms)}
        additions = itertools.chain(
            self._unit_terms(demodulated),
            *(self._scanned_terms(demodulated, subset) for subset in sorted(subsets)),
            self._small_terms(phase) if phase.terms else (),
        )
        for term, frequency, subset in additions:
            yield Start((*phase.terms, term), np.append(phase.frequencies, frequency), subset)

    def _unit_terms(self, demodulated: np.ndarray) -> Iterator[tuple[int, float, int]]:
        """With a frequency of 1 or -1, which is cheap enough to try on every subset."""
        fitter, weights = self._fitter, self._subsets.weights
        products = np.concatenate(self._rotations * demodulated.astype(np.complex64))
        powers = (weights @ products.real.T) ** 2 + (weights @ products.imag.T) ** 2
        scores = powers / fitter.squares[:, None] - self._subsets.prices[:, None]
        prices = fitter.prices[: len(self._rotations)].repeat(2)
        for place in np.argsort(prices - np.nanmax(scores, axis=0))[:6].tolist():
            yield place // 2, (1, -1)[place % 2], int(np.nanargmax(scores[:, place]))

    def _scanned_terms(
        self, demodulated: np.ndarray, subset: int
    ) -> Iterator[tuple[int, float, int]]:
        fitter, rows = self._fitter, self._subsets.has_row[subset]
        coordinates, limits = fitter.terms[:, None, rows], self._limits[:, None]
        powers, frequencies = periodogram.peaks(demodulated[rows], coordinates, limits)
        for term in np.argsort(fitter.prices - powers / fitter.squares[subset])[:3].tolist():
            yield term, frequencies[term, 0], subset

    def _small_terms(self, phase: Phase) -> Iterator[tuple[int, float, int]]:
        """Those of too few cycles for a periodogram, by the score test."""
        errors, jacobian, slopes = self._fitter.linearised(phase)
        basis = np.linalg.qr(jacobian.T)[0]
        errors = errors - basis @ (basis.T @ errors)
        moves = self._fitter.terms[:, self._subsets.has_row[phase.subset]] * slopes
        squares = np.einsum("tn,tn->t", moves, moves)
        free = squares - ((moves @ basis) ** 2).sum(axis=1)
        shares = np.where(free > 1e-9 * squares, (moves @ errors) ** 2 / free, 0) / (
            errors @ errors
        )
        costs = self._fitter.prices + len(errors) / 2 * np.log(1.001 - shares)
        return ((term, 0.0, phase.subset) for term in np.argsort(costs)[:2].tolist())

    def _scans_near_zero(self) -> list[Start]:
        """Where one column is small, since any term that holds it then drops out."""
        fitter, subsets, starts = self._fitter, self._subsets, list[Start]()
        for subset in np.flatnonzero(subsets.is_by_column & (subsets.counts <= SMALL_ROWS)):
            starts += self._plane_waves(int(subset), {1: UNIT_TERMS, 2: 8})
        return sorted(starts, key=lambda start: -fitter.judged(start).score)[:10]

    def _plane_waves(self, subset: int, counts: dict[int, int]) -> Iterator[Start]:
        fitter, rows = self._fitter, self._subsets.has_row[subset]
        for dimensions, count in counts.items():
            places = range(min(count, len(fitter.terms)))
            if not len(groups := np.array(list(itertools.combinations(places, dimensions)))):
                continue
            coordinates, limits = fitter.terms[:count, rows][groups], self._limits[groups]
            powers, frequencies = periodogram.peaks(fitter.signal[rows], coordinates, limits)
            costs = fitter.prices[groups].sum(axis=1) - powers / fitter.squares[subset]
            for place in np.argsort(costs)[:3]:
                yield Start(tuple(groups[place].tolist()), frequencies[place], subset)

    def _unit_pairs(self) -> list[Start]:
        """Two terms of which neither explains any subset alone."""
        fitter, subsets, rotations = self._fitter, self._subsets, self._rotations[:PAIRED_TERMS]
        prices = np.add.outer(*[fitter.prices[: len(rotations)]] * 2)
        prices = np.where(np.tri(len(prices), dtype=bool), np.inf, prices).repeat(2, axis=1)
        scored = []
        for subset in {ALL_ROWS, *np.flatnonzero(subsets.counts <= SMALL_ROWS).tolist()}:
            kept = rotations[..., rows := subsets.has_row[subset]]
            sums = (kept[:, 0] * fitter.signal[rows].astype(np.float32)) @ np.concatenate(kept).T
            scores = np.abs(sums) ** 2 / fitter.squares[subset] - subsets.prices[subset] - prices
            first, second = divmod(int(scores.argmax()), scores.shape[1])
            start = Start((first, second // 2), np.array([1.0, (1, -1)[second % 2]]), subset)
            scored.append((np.nan_to_num(-scores[first, second], nan=np.inf), start))
        return [start for _, start in sorted(scored, key=lambda pair: pair[0])[:10]]
