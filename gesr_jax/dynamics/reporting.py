"""Turns systems that were fitted by shooting into formulas with error bars."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gesr_jax.dynamics.estimate import Estimate, estimate_of
from gesr_jax.dynamics.posterior import Posterior, ScoredSystem, places
from gesr_jax.dynamics.weak_form import NOTHING, with_known_terms
from gesr_jax.language import operators as op
from gesr_jax.language.printing import with_printed_signs
from gesr_jax.language.tree import Node, call
from gesr_jax.problem.measures import probabilities
from gesr_jax.problem.options import Options
from gesr_jax.results.formula import Formula, make_formula
from gesr_jax.selection import error_bars
from gesr_jax.selection.polish import Polisher
from gesr_jax.selection.rivals import MOST_RIVALS, RIVAL_MARGIN, parts_from, twins
from gesr_jax.selection.snapping import round_constants

LISTED, NEGLIGIBLE = 10, 20.0  # candidates; nats behind the best, from where none is listed
FEWEST = 2  # even past the time limit, since a lone system would get a probability of 1


class Reported(NamedTuple):
    formulas: tuple[Formula, ...]  # of the equations that were searched for
    estimate: Estimate
    length: float
    patterned: list[bool]
    probability: float = 1.0


def ranked_systems(
    systems: Sequence[ScoredSystem],
    share: float,
    posterior: Posterior,
    options: Options,
    out_of_time: Callable[[], bool],
) -> list[Reported]:
    """The distinct ones among `systems`, which come likeliest first, with their probabilities."""
    if not systems:
        return []
    ceiling = systems[0].length(share) + NEGLIGIBLE
    near = [system for system in systems[: 3 * LISTED] if system.length(share) < ceiling]
    by_equation = zip(*(system.expanded for system in near), strict=True)
    columns = zip(by_equation, posterior.form.problems, strict=True)
    hypotheses = list(zip(*(twins(trees, problem) for trees, problem in columns), strict=True))
    found: dict[tuple[int, ...], Reported] = {}
    for system, hypothesis in zip(near, hypotheses, strict=True):
        if len(found) >= LISTED or (len(found) >= FEWEST and out_of_time()):
            break
        if hypothesis not in found and (reported := _reported(system, share, posterior, options)):
            found[hypothesis] = reported
    if not found:
        return []
    chances = probabilities([reported.length for reported in found.values()]).tolist()
    ranked = [r._replace(probability=p) for r, p in zip(found.values(), chances, strict=True)]
    return _with_rivals(ranked, list(found), [s.trees for s in near], posterior)


def _with_rivals(
    ranked: list[Reported],
    hypotheses: list[tuple[int, ...]],
    trees: list[tuple[Node, ...]],
    posterior: Posterior,
) -> list[Reported]:
    """A formula's probability is that of all the systems which have it."""
    table = [list(reported.formulas) for reported in ranked]
    for index, problem in enumerate(posterior.form.problems):
        kinds, rivals = [hypothesis[index] for hypothesis in hypotheses], []
        for place, (formulas, kind) in enumerate(zip(table, kinds, strict=True)):
            chance = sum(r.probability for r, k in zip(ranked, kinds, strict=True) if k == kind)
            formulas[index] = dataclasses.replace(formulas[index], probability=min(chance, 1))
            is_near = ranked[place].length < ranked[0].length + RIVAL_MARGIN
            is_new = is_near and place > 0 and kinds.index(kind) == place
            if is_new and parts_from(trees[kinds[0]][index], trees[kind][index], problem):
                rivals.append(formulas[index])
        table[0][index] = dataclasses.replace(table[0][index], rivals=tuple(rivals[:MOST_RIVALS]))
    return [r._replace(formulas=tuple(formulas)) for r, formulas in zip(ranked, table, strict=True)]


def _reported(
    system: ScoredSystem, share: float, posterior: Posterior, options: Options
) -> Reported | None:
    form, shooting, trees, rough = posterior.form, posterior.shooting, [], []
    for index, (tree, problem) in enumerate(zip(system.trees, form.problems, strict=True)):
        evidence = posterior.linearised(system, index)
        if not problem.group_labels:  # a constant by group is printed by name
            polisher = Polisher(evidence, options, lambda: False)
            fitted = polisher.plainly_written(polisher.fit(tree, steps=0))
            plain = round_constants(fitted, evidence)
            plain = with_printed_signs(plain if problem.knowledge.template else _unbracketed(plain))
        else:
            plain = round_constants(evidence.fit(tree, steps=0), evidence)
        trees.append(tree if problem.knowledge.violations(plain, True) else plain)
        # This decides which snapped numbers count as fitted, and what the data would make of them.
        if not (uncertainty := error_bars.of_found(trees[-1], evidence)):
            return None
        rough.append(with_known_terms(trees[-1], uncertainty, form.known[index], evidence))
    free = tuple(uncertainty.tree for _, uncertainty in rough)
    field = dataclasses.replace(form, known=(NOTHING,) * len(trees)).field(free, is_precise=True)
    (shot,) = shooting.run([shooting.fit(field, field.constants, system.shot.nodes, 0)])
    if not shot:
        return None
    estimate = estimate_of(shot._replace(has_converged=system.shot.has_converged), shooting)
    length, formulas = system.length(share), []
    for (whole, uncertainty), problem, span in zip(rough, form.problems, places(free), strict=True):
        joint = dataclasses.replace(uncertainty, **estimate.fields_for(span))
        formulas.append(make_formula(whole, problem, joint, length))
    return Reported(tuple(formulas), estimate, length, system.patterned.tolist())


def _unbracketed(node: Node) -> Node:
    """a*x*y for a*(x*y), which is how a sparse regression writes its terms."""
    if node.token == op.MUL.token and node.children[1].token in (op.MUL.token, op.DIV.token):
        factor, (token, (first, rest), _) = node.children
        if factor.is_number:
            return _unbracketed(Node(token, (call(op.MUL, factor, first), rest)))
    return node.map_children(_unbracketed)
