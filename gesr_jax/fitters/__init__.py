"""Constant optimisers. Each fits a whole population at once, under `jit`, on any backend."""

from typing import Any

from gesr_jax.fitters.base import Fitter, NoFit
from gesr_jax.fitters.bfgs import BFGS
from gesr_jax.fitters.conjugate_gradient import ConjugateGradient
from gesr_jax.fitters.differential_evolution import DifferentialEvolution
from gesr_jax.fitters.dual_annealing import DualAnnealing
from gesr_jax.fitters.lbfgs import LBFGS
from gesr_jax.fitters.levenberg_marquardt import LevenbergMarquardt
from gesr_jax.fitters.nelder_mead import NelderMead
from gesr_jax.fitters.particle_swarm import ParticleSwarm

__all__ = [
    "BFGS",
    "BY_NAME",
    "LBFGS",
    "ConjugateGradient",
    "DifferentialEvolution",
    "DualAnnealing",
    "Fitter",
    "LevenbergMarquardt",
    "NelderMead",
    "NoFit",
    "ParticleSwarm",
    "resolve",
]

BY_NAME: dict[str, Fitter] = {
    "lm": LevenbergMarquardt(),
    "lbfgs": LBFGS(),
    "bfgs": BFGS(),
    "cg": ConjugateGradient(),
    "nelder-mead": NelderMead(),
    "pso": ParticleSwarm(),
    "de": DifferentialEvolution(),
    "dual-annealing": DualAnnealing(),
    "none": NoFit(),
}


def resolve(fitter: Any) -> Fitter:
    """The fitter itself, or the one of that name with its default settings."""
    if isinstance(fitter, Fitter):
        return fitter
    if isinstance(fitter, str) and fitter in BY_NAME:
        return BY_NAME[fitter]
    raise ValueError(
        f"fitter must be one of {', '.join(map(repr, BY_NAME))}, or an object such as "
        f"gesr_jax.fitters.BFGS(steps=50); got {fitter!r}."
    )
