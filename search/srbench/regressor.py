"""gesr-jax as a method of SRBench. Copy this file to its algorithms/gesr-jax/ folder."""

import copy
import dataclasses

import sympy

from gesr_jax import GESRRegressor

est = GESRRegressor(time_limit=600)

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
