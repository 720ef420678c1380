"""Leaving a local optimum by noise.

EM multiplies probabilities, so one that has fallen to nearly zero stays there. A model with large
tables has many optima that differ in little but which entries those are.
"""

import numpy as np

from emlab.compute.arrays import Floats
from emlab.driver.problem import ModelProblem, Point
from emlab.models import Model
from emlab.models.perturbing import perturbed
from emlab.parameters.spaces import SIMPLEX, UNIT
from emlab.search.regroup import posterior
from emlab.search.starts import Starter

# A temperature is the noise's variance in one step, as a share of that of the estimates. Momentum
# piles up the noise of about twenty steps.
HOT = 0.12  # Enough to forget most of the start.
WARM = 0.06  # Enough to rearrange a few states.
_COLD = 0.025
_MOMENTUM = 0.95
_STEPS_PER_STATE = 17
_PSEUDOCOUNT = 0.1


def shake(starter: Starter, point: Point) -> Model:
    """The model softened and with noise on every block, a little or a lot."""
    size = starter.rng.uniform(0.4, 1.2)
    soft = starter.from_posterior(*posterior(starter, point), point.model.emission, 0.3 * size**2)
    return perturbed(soft, starter.rng, size)


def is_tables(model: Model) -> bool:
    """Whether all the model's parameters are probabilities."""
    return all(space in (SIMPLEX, UNIT) for space in model.spaces().values())


def anneal(problem: ModelProblem, model: Model, rng: np.random.Generator, heat: float) -> Model:
    """Noisy EM on a model that `is_tables`, cooling from a temperature of `heat`.

    Like a Gibbs sampler, it crosses low ridges and lingers in broad basins. Where states overlap,
    EM's steps are too short to get far, so each step also repeats most of the one before.
    """
    spaces = model.spaces()
    earlier = present = model.parameters()
    for temperature in np.geomspace(heat, _COLD, _STEPS_PER_STATE * model.n_states):
        point = problem.e_step(model)
        visits = point.statistics.dynamics.visits
        blocks = problem.m_step(point).parameters()
        for name, block in blocks.items():
            has_state_rows = block.ndim == 2 and len(block) == len(visits)
            rows = visits[:, None] if has_state_rows else visits.mean()
            if spaces[name] is UNIT:
                yes_and_no = np.stack([block * rows, (1 - block) * rows], axis=-1)
                drawn = _dirichlet(yes_and_no, temperature, rng)[..., 0]
            else:
                drawn = _dirichlet(block * rows, temperature, rng)
            pushed = drawn + _MOMENTUM * (present[name] - earlier[name])
            blocks[name] = spaces[name].inside(pushed, drawn)
        model, earlier, present = model.with_parameters(blocks, check=False), present, blocks
    return model


def _dirichlet(counts: Floats, temperature: float, rng: np.random.Generator) -> Floats:
    """Random shares along the last axis, with `temperature` times their posterior variance."""
    draws = rng.standard_gamma((counts + _PSEUDOCOUNT) / temperature)
    return draws / draws.sum(axis=-1, keepdims=True)
