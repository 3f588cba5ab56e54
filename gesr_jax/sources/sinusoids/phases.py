"""Fits and judges a phase, a sum of terms, on subsets of the rows.

While a term of many cycles is lacking, the others explain nothing of the table. But they do explain
the rows on which that term is small. Axes: T terms, D columns, S subsets, N rows.
"""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gesr_jax.selection.refit import linear_fit
from gesr_jax.sources.pursuit.dictionaries import monomial_exponents
from gesr_jax.sources.sinusoids.periodogram import spreads

ALL_ROWS = 0  # the place of that subset
LEAST_ROWS = 24  # of a subset
RIDGE = 0.02  # of each row; it also bounds what a phase may explain, as the baseline is rough
FREQUENCY_PRICE, NEARLY_ONE = 3.0, 0.03  # nats, for a frequency that is not so near to 1 or -1
WIDENINGS = 5


class PhaseGuess(NamedTuple):
    terms: tuple[int, ...]
    frequencies: np.ndarray
    subset: int  # on which it is first fitted


class Phase(NamedTuple):
    terms: tuple[int, ...]
    frequencies: np.ndarray
    subset: int  # that it suits best
    score: float  # the log-likelihood that it gains there, less the price of its choices
    unexplained: float  # the share of the signal's square, on all rows

    def extended(self, terms: list[int], frequencies: ArrayLike, subset: int) -> PhaseGuess:
        return PhaseGuess((*self.terms, *terms), np.append(self.frequencies, frequencies), subset)


class Subsets:
    """All rows, then the half on which each monomial is smallest, then the quarter, and so on."""

    def __init__(self, columns: np.ndarray, monomials: int) -> None:
        """By so many of the simplest monomials in `columns` [D, N]."""
        width, rows = columns.shape
        exponents = itertools.islice(monomial_exponents(width, (1, -1)), 20 * monomials)
        primitive = (powers for powers in exponents if np.gcd.reduce(powers) == 1)
        # A divisor makes a monomial less simple, so the columns themselves come first.
        simplest = sorted(primitive, key=lambda powers: sum(abs(p) + 0.6 * (p < 0) for p in powers))
        logarithms = np.reshape(simplest[:monomials], (-1, width)) @ np.log(abs(columns) + 1e-300)
        ranks = logarithms.argsort(kind="stable").argsort()
        counts = [rows >> halvings for halvings in range(1, (rows // LEAST_ROWS).bit_length())]
        self.has_row = np.vstack([np.ones(rows, bool), *(ranks < count for count in counts)])
        self.weights = self.has_row.astype(np.float32)  # [S, N]
        self.counts = self.has_row.sum(axis=1)
        self.prices = np.log(len(self.counts)) * (self.counts < rows)
        self.is_by_column = np.append(False, np.tile(np.arange(len(ranks)) < width, len(counts)))
        self.wider = np.maximum(np.arange(len(self.counts)) - len(ranks), ALL_ROWS)


class PhaseFitter:
    def __init__(self, signal: np.ndarray, terms: np.ndarray, subsets: Subsets) -> None:
        """`terms` [T, N] have the simplest first."""
        signal = signal / np.abs(signal).max()  # or its squares might overflow
        self.signal, self.terms = signal / np.sqrt(np.mean(signal**2)), terms
        self.subsets, self.squares = subsets, subsets.weights @ self.signal**2
        self.prices = np.log(np.arange(len(terms)) + 4.0)

    def angles(self, phase: Phase | PhaseGuess) -> np.ndarray:
        return np.asarray(phase.frequencies @ self.terms[[*phase.terms]])

    def demodulated(self, phase: Phase) -> np.ndarray:
        """The signal, turned back by that phase, so that it turns only with what is lacking."""
        return np.asarray(self.signal * np.exp(-1j * self.angles(phase)), np.complex64)

    def judged(self, guess: PhaseGuess) -> Phase:
        """By a least-squares fit of a sine and a cosine on every subset."""
        angles, counts = self.angles(guess), self.subsets.counts
        cos, sin = np.cos(angles), np.sin(angles)
        moments = np.array([cos * self.signal, sin * self.signal, cos**2, cos * sin], np.float32)
        a, b, cc, cs = (moments @ self.subsets.weights.T).astype(float)
        cc, ss = cc + RIDGE * counts, counts - cc + RIDGE * counts
        explained = (ss * a * a - 2 * cs * a * b + cc * b * b) / (cc * ss - cs * cs)
        unexplained = np.nan_to_num(1 - explained / self.squares, nan=1)
        gains = -counts / 2 * np.log(unexplained) - self.subsets.prices
        tuned = np.sum(np.abs(np.abs(guess.frequencies) - 1) > NEARLY_ONE)
        score = gains.max() - self.prices[[*guess.terms]].sum() - FREQUENCY_PRICE * tuned
        subset, left = int(gains.argmax()), float(unexplained[ALL_ROWS])
        return Phase(guess.terms, guess.frequencies, subset, float(score), left)

    def fitted(self, guess: PhaseGuess) -> Phase:
        """Gauss-Newton steps, on ever wider subsets as the frequencies sharpen."""
        best = self.judged(guess)
        for _ in range(WIDENINGS):
            for _ in range(2):
                errors, jacobian, _ = self.linearised(guess)
                step = linear_fit(jacobian, errors)[:-2]
                guess = guess._replace(frequencies=guess.frequencies + step)
            last, best = best, max(best, self.judged(guess), key=lambda phase: phase.score)
            if best.subset == guess.subset and best.score < last.score + 0.5:
                break
            guess = PhaseGuess(best.terms, best.frequencies, best.subset)
        if len(best.terms) > 1 and best.score > 0 and (shorter := self._without_weakest(best)):
            return max(best, self.fitted(shorter), key=lambda phase: phase.score)
        return best

    def linearised(self, phase: Phase | PhaseGuess) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """On its subset: the errors, their Jacobian, and their derivative in the phase itself.

        The Jacobian is in the frequencies and two amplitudes. A row where a term is huge is
        likely to be whole cycles out, so it weighs little.
        """
        rows = self.subsets.has_row[phase.subset]
        terms = self.terms[[*phase.terms]][:, rows]
        distances = (terms - np.median(terms, axis=1, keepdims=True)) / spreads(terms)[:, None]
        weights = (1 + np.nan_to_num(distances**2, posinf=0).sum(axis=0)) ** -0.5
        angles, signal = phase.frequencies @ terms, self.signal[rows] * weights
        cos, sin = waves = np.array([np.cos(angles), np.sin(angles)]) * weights
        a, b = amplitudes = linear_fit(waves, signal)
        slopes = b * cos - a * sin
        return signal - amplitudes @ waves, np.vstack([terms * slopes, waves]), slopes

    def _without_weakest(self, phase: Phase) -> PhaseGuess | None:
        """If by Wald's test a term does not pay its price. The others make up for it."""
        errors, jacobian, _ = self.linearised(phase)
        norms = np.linalg.norm(jacobian, axis=1) + 1e-300
        inverse = np.linalg.pinv(jacobian.T / norms)[:-2] / norms[:-2, None]
        covariance = inverse @ inverse.T * (np.mean(errors**2) + RIDGE / 2)
        gains = phase.frequencies**2 / covariance.diagonal() / 2 - self.prices[[*phase.terms]]
        if not gains[place := int(gains.argmin())] < FREQUENCY_PRICE:
            return None
        shift = phase.frequencies[place] * covariance[place] / covariance[place, place]
        terms = phase.terms[:place] + phase.terms[place + 1 :]
        return PhaseGuess(terms, np.delete(phase.frequencies - shift, place), phase.subset)
