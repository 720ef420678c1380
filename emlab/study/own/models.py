"""The problem of fitting a user's own latent-variable model.

The referee does not know such a model, so the model's own E-step scores every backend's estimate.
"""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np

import emlab as em
from emlab.diagnostics.own.audit import audit_rows
from emlab.diagnostics.own.errors import summary_table
from emlab.diagnostics.own.vector import NoParameters, Vector, free_directions, parameters_of
from emlab.study import recovery
from emlab.study.data import Simulation
from emlab.study.errors import UserCodeError, blamed_on
from emlab.study.intervals import coverage_of
from emlab.study.problem import Problem, Trajectory, criteria
from emlab.study.trial import Trial

PERTURBING_UPDATES = 10
_SEARCH_TOL = 1e-6  # nats


class OwnTrajectory(Trajectory):
    def __init__(self, problem: "OwnProblem", audited: bool) -> None:
        super().__init__(problem, audited and hasattr(problem.truth, "q"))
        self._own = problem

    def follow(self, model: Any) -> None:
        self.models.append(model)
        self.trace.append(self._own.log_likelihood(model))
        self.audited &= math.isfinite(self.trace[-1])

    def audit(self) -> list[dict[str, float]]:
        with self._own.blamed():
            return audit_rows(self.models, self._own.data.x) if self.audited else []


class OwnProblem(Problem):
    truth: Any

    def blamed(self) -> AbstractContextManager[None]:
        return blamed_on(f"The model {self._labels.model}")

    def log_likelihood(self, model: Any) -> float:
        return float(model.e_step(self.data.x)[1])

    def trajectory(self, audited: bool) -> Trajectory:
        return OwnTrajectory(self, audited)

    def _start(self, kind: str, rng: np.random.Generator) -> Any:
        if kind == "truth":
            return self.truth
        with self.blamed():
            if kind != "perturbed" and hasattr(self.truth, "initial"):
                return self.truth.initial(self.data.x, rng)
            # Only the model knows its constraints, so its own updates move it, on other data.
            assert isinstance(self._source, Simulation)
            other, model = self._source.draw("start", self._labels.replicate).x, self.truth
            for _ in range(PERTURBING_UPDATES):
                model = model.m_step(model.e_step(other)[0])
            return model

    def _search(self) -> float | None:
        """The height that EM reaches from the truth."""
        accelerate = all(hasattr(self.truth, name) for name in ("parameters", "with_parameters"))
        with suppress(ValueError, ArithmeticError), np.errstate(all="ignore"):
            fit = em.run_em(self.truth, self.data.x, tol=_SEARCH_TOL, accelerate=accelerate)
            return fit.log_likelihood if math.isfinite(fit.log_likelihood) else None
        return None

    def search(self) -> float | None:
        with self.blamed():
            return super().search()

    def scores(self, model: Any) -> dict[str, float | None]:
        with self.blamed():
            scores: dict[str, float | None] = {"log_likelihood": self.log_likelihood(model)}
            if self.heldout:
                scores["heldout_log_likelihood"] = float(model.e_step(self.heldout.x)[1])
        return scores

    @property
    def n_values(self) -> int:
        return int(getattr(self.data.x, "size", len(self.data.x)))

    def judge(self, model: Any, trial: Trial) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        with self.blamed():
            true, found = Vector(self.truth), parameters_of(model)
            count = self.remember("n_parameters", lambda: self._count_parameters(true))
            measures = criteria(self.log_likelihood(model), count, len(self.data.x))
        if _shapes(found) != _shapes(true.blocks):
            raise UserCodeError(
                f"{trial.labels.backend} gave parameters of the shapes {_shapes(found)}, where "
                f"the truth has {_shapes(true.blocks)}."
            )
        measures["collapsed"] = False  # The test for a collapse knows only HMMs and mixtures.
        measures["parameter_error"], measures["block_errors"] = recovery.errors(found, true.blocks)
        estimates = recovery.estimates(true.names(), true.values, _joined(list(found.values())))
        if trial.fit.intervals:
            # A fit that has no intervals, as at a bound, is left out of the coverage.
            with self.blamed(), suppress(ValueError):
                table = summary_table(model, self.data.x, 0.95, "information", 2, 0)
                covered, columns = coverage_of(table, true.values)
                measures, estimates = measures | covered, estimates | columns
        stored = {name: block.tolist() for name, block in found.items()}
        return model, measures, {"estimates": estimates, "model": stored}

    def _count_parameters(self, vector: Vector) -> int | None:
        with suppress(NoParameters):  # There are too many to tell the free ones from the others.
            return len(free_directions(vector, self.data.x))
        return None


def _shapes(blocks: dict[str, np.ndarray]) -> list[tuple[str, tuple[int, ...]]]:
    return [(name, block.shape) for name, block in blocks.items()]


def _joined(blocks: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([block.ravel() for block in blocks])
