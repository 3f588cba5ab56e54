"""How often an edit improves, guided against random, on the same parents of unguided searches.

An edit improves if its child would enter the archive at no larger size than its parent. That
rewards any edit that shrinks, so a second count is of the children, of any size, that move the
front: their loss is a tenth lower than that of every formula in the archive that is no larger.
"""

import argparse
import itertools
import json
from collections import Counter
from collections.abc import Iterator

import jax
import numpy as np
from controls import untrained
from run import select

from gesr_jax.editors import Editors, Guidance, load_editors
from gesr_jax.editors.guide import EditorGuide
from gesr_jax.editors.insertion.guide import InsertionGuide
from gesr_jax.evolution import generation, hardware, island_data, variation
from gesr_jax.evolution.archive import empty_archive, would_enter
from gesr_jax.evolution.config import EvolutionConfig
from gesr_jax.evolution.crossover import grafted
from gesr_jax.evolution.generation import EDITORS, RANDOM, Generation, Offspring
from gesr_jax.evolution.island_configs import island_configs
from gesr_jax.fitters import LevenbergMarquardt
from gesr_jax.language.population import lengths
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.options import check_options

SIZES = hardware.sizes_of(hardware.SMALL, 40)
SAMPLED_GENERATIONS = (5, 20, 45, 90)  # the last is near 40,000 evaluations
EXACT, MARGIN = 1e-11, 0.9


@jax.jit
def cross_at_random(parents, offspring, counters, settings) -> Offspring:
    """The pairs that the crossover editor gets, at uniformly random places."""
    mates = jax.tree.map(lambda array: jax.numpy.roll(array, -1, axis=1), parents.programs)
    pair = jax.tree.map(lambda array: array.reshape(-1, SIZES.slots), (parents.programs, mates))
    key = jax.random.fold_in(jax.random.key(settings.salt[0]), counters.generation)
    luck = jax.random.uniform(key, (2, len(pair[0].tokens), SIZES.per_parent))
    places = [
        (share * lengths(side.tokens)[:, None]).astype(int)
        for share, side in zip(luck, pair, strict=True)
    ]
    genes = variation.pack(*grafted(*pair, *places)).reshape(offspring.genes.shape)
    return edit_at_random(parents, offspring._replace(genes=genes), counters, settings)


@jax.jit
def edit_at_random(parents, offspring, counters, settings) -> Offspring:
    """Marks the children as a guide's, since only those are counted."""
    return offspring._replace(authors=jax.numpy.full_like(offspring.authors, EDITORS))


@jax.jit
def tally_up(archive, offspring) -> dict:
    sizes = lengths(offspring.children.tokens)
    is_no_larger = sizes <= jax.numpy.repeat(offspring.parents.size, SIZES.per_parent, axis=1)
    enters = would_enter(archive, offspring.children.tokens, offspring.fitted, offspring.parents)
    fitted = (offspring.authors != RANDOM) & (sizes > 0)
    improved = fitted & enters & is_no_larger
    front = jax.lax.cummin(archive.loss.min(axis=-1), axis=1)
    held = jax.numpy.take_along_axis(front, jax.numpy.maximum(sizes - 1, 0), axis=1)
    moves = fitted & (
        offspring.fitted.loss.reshape(sizes.shape) < MARGIN * jax.numpy.minimum(held, 1)
    )
    return {"fitted": fitted.sum(), "improves": improved.sum(), "moves the front": moves.sum()}


def counts(X: np.ndarray, y: np.ndarray, editors: Editors, seed: int) -> Iterator[tuple[str, dict]]:
    rng, problem = np.random.default_rng(seed), check_problem(X, y)
    sample, device = problem.sample(hardware.FIRST_ROWS, rng), jax.devices("cpu")[0]
    chosen = itertools.islice(
        island_configs(sample, check_options(), EvolutionConfig()), SIZES.islands
    )
    seen = [island_data.make_island_data(config, sample, rng) for config in chosen]
    settings = island_data.settings_for(seen, rng.integers(2**32, size=2, dtype=np.uint32))
    settings = settings._replace(large_size=np.float32(EvolutionConfig().large_size(sample.rows)))
    first = (empty_archive(SIZES.islands, SIZES.slots), generation.first_counters(2**30))
    archive, counters, settings, data = state = jax.device_put(
        (*first, settings, island_data.padded_data(seen)), device
    )
    placement = hardware.place("cpu")
    stages = Generation(placement.backend, LevenbergMarquardt(), device, SIZES, *state)
    inserting = Guidance(mutation=0, crossover=0, insertion=1)
    guides = {"guided insertion": InsertionGuide(inserting, placement, SIZES)}
    for (arm, arm_editors), (kind, share) in itertools.product(
        (("guided", editors), ("untrained", untrained(editors))),
        (("mutation", 1), ("crossover", 0)),
    ):
        guidance = Guidance(mutation=share, crossover=1 - share)
        guides[f"{arm} {kind}"] = EditorGuide(arm_editors, guidance, placement, SIZES)
    for guide in guides.values():
        guide.look(seen)
        guide.prepare(stages, counters, settings)
    arms = {"random mutation": edit_at_random, "random crossover": cross_at_random} | guides
    for number in range(max(SAMPLED_GENERATIONS) + 1):
        if number in SAMPLED_GENERATIONS:
            if np.min(archive.loss) < EXACT:
                return  # a real search would be over
            for name, editing in arms.items():
                offspring = stages.breed(archive, counters, settings, data, [editing])
                yield name, jax.tree.map(int, tally_up(archive, offspring))
        archive, counters = stages.select(
            archive, counters, stages.breed(archive, counters, settings, data)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["feynman", "classic", "sciences"])
    parser.add_argument("--editors", help="a training run's folder")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    editors = load_editors(args.editors)
    total: Counter = Counter()
    for problem in (selected for spec in args.suites for selected in select(spec, args.seed, None)):
        for name, tallies in counts(*problem.train, editors, args.seed):
            total.update({(name, what): count for what, count in tallies.items()})
    controls = {"mutation": "mutation", "crossover": "crossover", "insertion": "mutation"}
    for kind, count in itertools.product(controls, ("improves", "moves the front")):
        names = {"random": f"random {controls[kind]}"}
        names |= {arm: f"{arm} {kind}" for arm in ("untrained", "guided")}
        chances = {
            arm: round(total[name, count] / total[name, "fitted"], 4)
            for arm, name in names.items()
            if (name, "fitted") in total  # insertion has no weights to leave untrained
        }
        ratio = round(chances["guided"] / chances["random"], 2)
        print(json.dumps({"edit": kind, "count": count, **chances, "ratio": ratio}))


if __name__ == "__main__":
    main()
