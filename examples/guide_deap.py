"""Genetic programming in DEAP, with and without the editors. It needs `pip install deap`."""

import itertools
import random

import numpy as np
from deap import base, gp, tools

from gesr_jax.editors import Editor

FUNCTIONS = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide},
    **{
        "square": np.square,
        "sqrt": np.sqrt,
        "exp": np.exp,
        "log": np.log,
        "sin": np.sin,
        "cos": np.cos,
    },
}
POPULATION, BROOD, MAX_SIZE, EXACT = 192, 4, 24, 1e-12
GUIDED_SHARE, CROSSOVER_SHARE = 0.75, 0.25


class Error(base.Fitness):
    weights = (-1.0, -1.0)  # 1 - R², then size


class Individual(gp.PrimitiveTree):
    def __init__(self, nodes):
        super().__init__(nodes)
        self.fitness = Error()


def random_number():
    return random.choice([0.5, 1.0, 2.0, 3.0])


class Evolution:
    def __init__(self, X, y, guided, seed=0):
        random.seed(seed)
        self.X, self.y = X, y
        self.primitives = gp.PrimitiveSet("law", X.shape[1], prefix="x")
        for name, function in FUNCTIONS.items():
            self.primitives.addPrimitive(function, function.nin, name)
        self.primitives.addEphemeralConstant("number", random_number)
        self.editor = (
            Editor(X, y, operators=list(FUNCTIONS), max_size=MAX_SIZE, seed=seed)
            if guided
            else None
        )

    def run(self, evaluations):
        """The best individual, and the evaluations that it took."""
        guided = int(GUIDED_SHARE * POPULATION) if self.editor else 0
        children = (
            [self.tree(program) for program in self.editor.propose(guided, BROOD)] if guided else []
        )
        children += [Individual(self.random_nodes(1, 3)) for _ in range(POPULATION - guided)]
        best, errors = [], {}  # a repeat is not evaluated, or counted, again
        while True:
            for child in children:
                if (key := tuple(words(child))) not in errors:
                    errors[key] = self.error(child)
                child.fitness.values = (errors[key], len(child))
            population = children + best
            best = tools.selBest(population, 4)
            if len(errors) >= evaluations or best[0].fitness.values[0] <= EXACT:
                return best[0], len(errors)
            children = self.guided_children(population, guided // BROOD) if guided else []
            parents = tools.selTournament(population, POPULATION - len(children), 4)
            children += [self.random_child(parent, random.choice(parents)) for parent in parents]

    def guided_children(self, population, count):
        parents = [words(winner) for winner in tools.selTournament(population, count, 4)]
        crossed = int(CROSSOVER_SHARE * count)
        broods = self.editor.crossover(parents[:crossed], parents[-crossed:], BROOD)
        broods += self.editor.mutate(parents[crossed:], BROOD)
        return [self.tree(child) for brood in broods for child in brood]

    def random_child(self, parent, mate):
        child = Individual(parent)
        if random.random() < 0.5:
            gp.cxOnePoint(child, Individual(mate))
        elif random.random() < 0.5:
            gp.mutUniform(child, lambda pset, type_: self.random_nodes(0, 2), self.primitives)
        else:
            gp.mutInsert(child, self.primitives)
        return child if len(child) <= MAX_SIZE else Individual(parent)

    def random_nodes(self, shallowest, deepest):
        return gp.genHalfAndHalf(self.primitives, shallowest, deepest)

    def tree(self, program):
        named = self.primitives.mapping
        return Individual(
            named[word] if isinstance(word, str) else gp.Terminal(word, False, object)
            for word in program
        )

    def error(self, individual):
        """1 - R² after the best scale and offset, which the editors take for granted."""
        stack = []
        with np.errstate(all="ignore"):
            for word in reversed(words(individual)):
                if word in FUNCTIONS:
                    stack.append(
                        FUNCTIONS[word](*(stack.pop() for _ in range(FUNCTIONS[word].nin)))
                    )
                else:
                    stack.append(
                        self.X[:, int(word[1:])]
                        if isinstance(word, str)
                        else np.full(len(self.y), word)
                    )
            error = 1 - np.corrcoef(stack[0], self.y)[0, 1] ** 2
        return max(error, EXACT) if np.isfinite(error) else 2.0


def words(individual):
    """A DEAP tree is already a list in preorder."""
    return [node.name if node.arity else node.value for node in individual]


if __name__ == "__main__":
    X = np.random.default_rng(0).uniform(1, 3, (100, 5))
    y = X[:, 0] ** 2 * np.sin(X[:, 1]) / (X[:, 2] * np.sqrt(X[:, 3]))
    for guided, seed in itertools.product((False, True), range(3)):
        best, spent = Evolution(X, y, guided, seed).run(4000)
        print(
            f"guided={guided}: 1 - R² = {best.fitness.values[0]:.1e} after {spent:,} evaluations",
            words(best),
        )
