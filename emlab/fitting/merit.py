"""Comparing optima without being fooled by an unbounded likelihood.

A state that shrinks onto a point or two, or onto values that are equal only because they were
rounded, gains as much likelihood as the floors allow. The search takes that gain back. What a real
outlier or a stuck sensor earns does not come from the spike, and survives.
"""

import numpy as np

from emlab.compute.arrays import Floats
from emlab.emissions.parameters import Kind
from emlab.fitting.problem import ModelProblem, Point


def merit(problem: ModelProblem, point: Point) -> float:
    """The objective, less what spikes in the density contribute to it."""
    model, data = point.model, problem.data
    emission, visits = model.emission, point.statistics.visits
    # A covariance matrix of its own lets a state lie flat along a few more points.
    flat = any(
        kind is Kind.COVARIANCE and name not in emission.shared()
        for name, kind in emission.kinds().items()
    )
    few = 5 + 2 * (emission.n_features - 1) * flat
    if not emission.floored and visits.min() >= few:
        return point.objective
    handful = min(max(few, round(visits[visits < few].sum()) + 1), len(data) // 4)
    gamma, values = model.smooth(data), data.encoded.values
    height = (gamma * np.maximum(data.log_density(model.emission), -1e100)).sum(axis=1)
    rounding = gamma @ _finer_than_recorded(problem, point)
    height = (height - rounding)[(values == values).all(axis=1)]
    if len(height) <= handful:
        return point.objective - float(rounding.sum())
    ceiling = np.partition(height, -handful - 1)[-handful - 1] + 1.0
    return point.objective - float(rounding.sum() + np.maximum(height - ceiling, 0.0).sum())


def _finer_than_recorded(problem: ModelProblem, point: Point) -> Floats:
    """For each floored state, by how much its peak exceeds one over the data's resolution."""
    emission, excess = point.model.emission, np.zeros(point.model.n_states)
    if emission.floored:
        gaps = np.diff(problem.setting.sample, axis=0)
        step = np.where(gaps > 0, gaps, np.inf).min(axis=0, initial=np.inf)
        floored, varies = list(emission.floored), step < np.inf
        widths = np.sqrt(2 * np.pi * emission.variance()[floored][:, varies])
        excess[floored] = np.log(np.maximum(step[varies] / np.maximum(widths, 1e-300), 1.0)).sum(1)
    return excess
