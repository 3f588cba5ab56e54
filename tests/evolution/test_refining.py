import jax
import numpy as np
import pytest

import gesr_jax
from gesr_jax.evolution import archive as archives, island_configs
from gesr_jax.evolution.draws import Draws


def test_a_price_moves_the_parents_to_the_sizes_that_pay_for_their_nodes():
    archive = archives.empty_archive(3, 32)
    archive.loss[:, 6, 0], archive.loss[:, 29, 0] = 0.5, 0.3
    # 23 more nodes buy log(0.5 / 0.3) = 0.51: worth it at 0.001 a node, and not at 0.2.
    prices = np.float32([0, 0.001, 0.2])

    @jax.jit
    def long_shares(prices):
        draws = Draws(np.uint32([1, 2]), np.uint32(0))
        parents = archives.choose_parents(draws, jax.device_put(archive), 1000, prices)
        return (parents.loss < 0.4).mean(axis=1)

    free, cheap, dear = long_shares(prices)
    assert free == long_shares(None)[0] and 0.02 < free < 0.15
    assert cheap > 0.99 and dear < 0.01


def test_a_noisy_table_is_refined_on_its_best_transforms_and_keeps_its_law(monkeypatch):
    made, make = [], island_configs.refining_configs
    monkeypatch.setattr(
        island_configs, "refining_configs", lambda *a: made.append(make(*a)) or made[-1]
    )
    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, (500, 2))
    y = X[:, 0] * X[:, 1] + rng.standard_normal(500)
    result = gesr_jax.search(X, y, max_evaluations=400_000, guidance="none")
    configs = made[0]
    assert len({config.transform for config in configs}) == len(configs) > 1
    assert {config.node_price for config in configs} == {6 / 500}
    assert str(result.best).endswith("x0*x1") and result.best.size <= 5
    assert result.best.constants == pytest.approx({"c0": 1}, abs=0.05)
