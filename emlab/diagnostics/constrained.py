"""EM with one entry held at a value, which is how a profile likelihood is found."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from emlab.compute.arrays import Floats
from emlab.driver.holding import log_slopes, shifted
from emlab.driver.problem import ModelProblem, Point
from emlab.dynamics import Counts, Dynamics
from emlab.models import Model
from emlab.parameters.context import Context
from emlab.parameters.spaces import SIMPLEX, Index
from emlab.parameters.statistics import normalised

_MAX_STEPS = 30  # Of each search within one M-step.


@dataclass
class Held(ModelProblem):
    """The same problem with one entry held at a value."""

    name: str
    index: Index
    value: float

    def m_step(self, point: Point) -> Model:
        model, updated = point.model, super().m_step(point)
        if model.dynamics.derived and self.name in model.dynamics.spaces():
            return updated.evolve(dynamics=self._tied(model.dynamics, point.statistics.dynamics))
        held = {self.name: self._with_value(updated, model)}
        if self.name in model.dynamics.spaces():
            return updated.with_parameters(held, check=False)
        # A family's other blocks may depend on this one, so they are updated again, given it.
        rest = replace(self.context, frozen=self.context.frozen | {self.name})
        given = point._replace(model=model.with_parameters(held, check=False))
        return ModelProblem(self.data, rest).m_step(given)

    def _with_value(self, updated: Model, before: Model) -> Floats:
        """The updated block with the entry set. The rest of a row of probabilities makes room."""
        block, row = updated.parameters()[self.name].copy(), self.index[:-1]
        if updated.spaces()[self.name] is SIMPLEX:
            others = np.arange(block.shape[-1]) != self.index[-1]
            others &= ~np.broadcast_to(self.context.held.get(self.name, False), block.shape)[row]
            left = max(block[row][others].sum() + block[self.index] - self.value, 0.0)
            shares = normalised(block[row][others], before.parameters()[self.name][row][others])
            block[row][others] = left * shares / shares.sum()
        block[self.index] = self.value
        return block

    def _tied(self, chain: Dynamics, counts: Counts) -> Dynamics:
        """The M-step of a chain with derived blocks, which has no closed form.

        Q is climbed in the logarithms of the moves, each scaled by about its standard error. After
        every step a *lever* puts the entry back: the move itself or, for a state's share of the
        start, all the moves into that state.
        """
        from scipy.optimize import minimize

        (moves,) = chain.by_origin
        frozen = self.context.held.get(moves, False)
        unit = 1 / np.sqrt(chain.counts_by_block(counts)[moves] + 1e-3)
        lever = np.zeros(unit.shape)
        origins = self.index[0] if self.name == moves else slice(None)
        lever[origins, self.index[-1]] = 1.0
        # With a count of one for the entry and no others, Q is the logarithm of the entry.
        single, no_prior = counts * 0.0, replace(self.context, prior={})
        chain.counts_by_block(single)[self.name][self.index] = 1.0

        def changed(origin: Dynamics, logs: Floats) -> Dynamics:
            block = shifted(origin.parameters()[moves], logs, frozen)
            return origin.with_parameters({moves: block}, False)

        def slopes(at: Dynamics, of: Counts, context: Context) -> Floats:
            """Of Q, in the logarithms of the moves."""
            return log_slopes(at.parameters()[moves], at.gradient(of, context)[moves], frozen)

        def put_back(at: Dynamics) -> tuple[Dynamics, Floats]:
            """By Newton steps in the entry's log-odds. Those slopes come too, for a unit lever."""
            for _ in range(_MAX_STEPS):
                entry = np.clip(at.parameters()[self.name][self.index], 1e-300, 1 - 1e-16)
                of_entry = slopes(at, single, no_prior) / (1 - entry)
                leverage = max(float(np.vdot(of_entry, lever)), 0.01)
                if abs(miss := logit(self.value) - logit(entry)) < 1e-7:
                    break
                at = changed(at, lever * np.clip(miss / leverage, -5, 5))
            return at, of_entry / leverage

        chain = put_back(chain)[0]

        def after(steps: Floats) -> tuple[Dynamics, Floats]:
            return put_back(changed(chain, unit * steps.reshape(unit.shape)))

        def loss(steps: Floats) -> tuple[float, Floats]:
            at, of_entry = after(steps)
            free = slopes(at, counts, self.context)
            held = free - np.vdot(free, lever) * of_entry
            return -at.q(counts) - at.log_prior(self.context), -(unit * held).ravel()

        options = {"maxiter": _MAX_STEPS, "gtol": 1e-3, "ftol": 0.0}
        found = minimize(loss, np.zeros(unit.size), jac=True, method="L-BFGS-B", options=options)
        return after(found.x)[0]
