"""The method file, treated as SRBench's harness treats it."""

import dataclasses
import runpy
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import gesr_jax

METHOD = runpy.run_path(Path(__file__).parents[1] / "search" / "srbench" / "regressor.py")


@pytest.mark.parametrize(
    ("params", "allowance", "expected"),
    [({}, 3600, 600), ({}, 60, 60), (METHOD["eval_kwargs"]["test_params"], 3600, 2)],
)
def test_the_harness_may_shorten_the_time_limit_but_not_lengthen_it(params, allowance, expected):
    est = clone(METHOD["est"]).set_params(**params)
    setattr(est, "max_time" if hasattr(est, "max_time") else "time_limit", allowance)
    assert clone(est).time_limit == expected


def test_a_row_without_a_finite_value_gets_the_training_mean():
    X = np.linspace(1, 5, 30)[:, None]
    y = 2 * np.log(X[:, 0])
    est = clone(METHOD["est"]).set_params(max_evaluations=1).fit(X, y)
    est.results_ = [dataclasses.replace(est.result_, best=gesr_jax.fit("a*log(x0)", X, y))]
    np.testing.assert_allclose(est.predict([[-1], [0], [np.e]]), [y.mean(), y.mean(), 2])
