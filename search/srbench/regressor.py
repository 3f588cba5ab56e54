"""gesr-jax as a method of SRBench. Copy this folder to its algorithms/gesr-jax/."""

import copy
import dataclasses

import numpy as np
import sympy

from gesr_jax import GESRRegressor


class SRBenchRegressor(GESRRegressor):
    @property
    def max_time(self):
        """SRBench writes its allowance here, or else over `time_limit`, even that of a test run."""
        return self.time_limit

    @max_time.setter
    def max_time(self, seconds):
        self.time_limit = min(self.time_limit or seconds, seconds)

    def fit(self, X, y, sample_weight=None, groups=None):
        super().fit(X, y, sample_weight, groups)
        self.mean_ = np.average(np.ravel(y), weights=sample_weight)
        return self

    def predict(self, X, groups=None):
        """The training mean where the formula is undefined, since SRBench's scorers refuse NaN."""
        predictions = super().predict(X, groups)
        return np.where(np.isfinite(predictions), predictions, self.mean_)


est = SRBenchRegressor(time_limit=600)

# The search rescales what needs it, and standardised columns would hide most laws.
eval_kwargs = {"scale_x": False, "scale_y": False, "test_params": {"time_limit": 2}}


def model(est, X=None):
    """As text for SymPy, over the names of the columns of `X`."""
    formula = est.formula_
    pairs = zip(formula.names, getattr(X, "columns", formula.names), strict=True)
    return str(formula.sympy().xreplace({sympy.Symbol(a): sympy.Symbol(str(b)) for a, b in pairs}))


def complexity(est):
    return est.formula_.size


def get_population(est):
    """An estimator for each formula on the front."""
    members = [copy.copy(est) for _ in est.result_.front]
    for member, formula in zip(members, est.result_.front, strict=True):
        member.results_ = [dataclasses.replace(est.result_, best=formula)]
    return members


def get_best_solution(est):
    return est
