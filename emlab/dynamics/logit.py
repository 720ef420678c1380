"""Probabilities that depend on covariates, by a multinomial logit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from emlab.compute.arrays import Array, Floats, Ints, Numbers, log_or_never
from emlab.compute.cached import cached
from emlab.compute.products import full_bands, product
from emlab.data import Data
from emlab.data.design import Design
from emlab.display import Axis, BlockNames, Described, Description
from emlab.dynamics.inputs import Predictors
from emlab.glm import Quadratic, Regressors, logit_sums, newton_step, softmax, unbounded
from emlab.parameters.factor import Factor
from emlab.parameters.spaces import REAL, Space

_RAREST = 1e-3  # A logit begins no nearer to zero, where Q is flat and its slopes could not move.


@dataclass(frozen=True, eq=False, init=False)
class Logit(Factor, Described):
    """Log-odds that are linear in the terms of a formula, such as "~ depth + site".

    For a start or a membership, `coefficients` is (K, P), against state 0. For transitions it is
    (K, K, P), by origin, target and term, against staying. Only differences from that reference
    matter, so it is made zero. `allowed`, (K,) or (K, K), marks the outcomes that are possible; if
    it rules the reference out, the first possible outcome takes its place.
    """

    design: Design
    coefficients: Floats
    allowed: Array
    # The coefficients (P,) that give every row a linear predictor of one, if that is known.
    constant: Floats | None = field(compare=False)

    def __init__(self, formula: str | Design, coefficients: Numbers, allowed: Any = None) -> None:
        design = formula if isinstance(formula, Design) else Design.from_dict(formula)
        vars(self).update(design=design, coefficients=coefficients, allowed=allowed, constant=None)
        self.__post_init__()

    def __post_init__(self) -> None:
        terms, given = self.design.terms, np.array(self.coefficients, dtype=object)
        states = (max(len(given), 1),) * (2 if given.ndim > 2 else 1) if given.ndim else (1,)
        why = f", with an entry for each of the terms {', '.join(terms)}"
        coefficients = self.check_block("coefficients", *states, len(terms), why=why)
        vars(self)["allowed"] = allowed_outcomes("allowed", self.allowed, states)
        grouped = coefficients.reshape(self._fixed.shape)
        reference = grouped[np.arange(len(grouped)), self._references][:, None]
        coefficients = np.where(self._fixed, 0.0, grouped - reference).reshape(coefficients.shape)
        coefficients.setflags(write=False)
        vars(self)["coefficients"] = coefficients

    @classmethod
    def blank(cls, formula: str | Design, data: Data, needed: Array, allowed: Array) -> Self:
        """With equal probabilities, and what the formula has learned from the rows it needs."""
        design = formula if isinstance(formula, Design) else Design.of(formula, data, needed)
        blank = cls(design, np.zeros((*allowed.shape, len(design.terms))), allowed)
        rows, basis = Regressors.in_place(design.matrix(data, needed), design.terms)
        return blank.evolve(constant=basis.on_terms(rows.sum(axis=0) / max(needed.sum(), 1)))

    # In the GLM's terms, there is a group for each origin, or only one.

    @property
    def n_states(self) -> int:
        return len(self.coefficients)

    @property
    def _grouped(self) -> Floats:
        return self.coefficients.reshape(-1, *self.coefficients.shape[-2:])

    @cached
    def _references(self) -> Ints:
        allowed = np.atleast_2d(self.allowed)
        usual = np.arange(len(allowed))
        return np.where(allowed[usual, usual], usual, allowed.argmax(axis=1))

    @cached
    def _fixed(self) -> Array:
        """(G, K, P)."""
        fixed = ~np.atleast_2d(self.allowed)
        fixed[np.arange(len(fixed)), self._references] = True
        return np.repeat(fixed[:, :, None], len(self.design.terms), axis=2)

    @cached
    def _offsets(self) -> Floats:
        return np.where(np.atleast_2d(self.allowed), 0.0, -np.inf)

    def own_spaces(self) -> dict[str, Space]:
        return {"coefficients": REAL}

    def own_magnitudes(self) -> dict[str, Floats]:
        return {"coefficients": np.broadcast_to(1 / self.design.sizes, self.coefficients.shape)}

    def own_labels(self) -> dict[str, dict[int, tuple[Any, ...]]]:
        return {"coefficients": {self.coefficients.ndim - 1: self.design.terms}}

    def own_fixed(self) -> dict[str, Array]:
        return {"coefficients": self._fixed.reshape(self.coefficients.shape)}

    # The probabilities.

    def predictors(self, data: Data, needed: Array) -> Predictors:
        """The regressors of these data, in the rows that are marked."""
        regressors = Regressors.in_place(self.design.matrix(data, needed), self.design.terms)
        return Predictors(regressors, is_of_moves=self.coefficients.ndim == 3)

    def log_probabilities(self, predictors: Predictors, rows: Ints) -> Floats:
        """At these rows, (n, K) or (n, K, K). Unlike `fill`'s, none is rounded to zero."""
        from scipy.special import log_softmax

        on_rows = predictors.basis.on_rows(self._grouped)
        log_odds = on_rows @ predictors.regressors.rows[rows].T + self._offsets[:, :, None]
        logs = np.moveaxis(log_softmax(log_odds, axis=1), 2, 0)
        return logs.reshape(len(rows), *self.allowed.shape)

    def fill(self, predictors: Predictors, columns: Floats, out: Floats) -> Floats:
        """Fill `out`, (K, n) or (K K, n), with the probabilities at regressors (P, n)."""
        softmax(predictors.basis.on_rows(self._grouped), columns, out, self._offsets)
        return out

    def fill_with_logs(
        self, predictors: Predictors, columns: Floats, out: Floats, logs: Floats
    ) -> Floats:
        """`fill`, and fill `logs` likewise, in which no probability is rounded to zero."""
        on_rows = predictors.basis.on_rows(self._grouped)
        log_totals = softmax(on_rows, columns, out, self._offsets)
        matrix = on_rows.reshape(len(logs), -1)
        product(matrix, full_bands(*matrix.shape), columns, logs)
        by_group = logs.reshape(len(log_totals), self.n_states, -1)
        by_group -= log_totals[:, None]
        logs[~self.allowed.ravel()] = -np.inf
        return logs

    def typical(self) -> Floats:
        """The probabilities, (K,) or (K, K), where every term but the intercept is zero."""
        from scipy.special import softmax

        intercept = np.array(self.design.terms) == "Intercept"
        log_odds = self._grouped @ intercept + self._offsets
        return softmax(log_odds, axis=1).reshape(self.allowed.shape)

    def constant_at(self, probabilities: Floats) -> Self:
        """The logit of this form that gives every row about these probabilities."""
        constant = self.constant
        if constant is None:
            constant = (np.array(self.design.terms) == "Intercept") * 1.0
        log_odds = log_or_never(np.maximum(probabilities, _RAREST))
        return self.with_parameters({"coefficients": log_odds[..., None] * constant})

    def permute(self, order: Ints) -> Self:
        """With new numbers for the states: state i was order[i]."""
        index = np.ix_(*[order] * self.allowed.ndim)
        moved = self.evolve(allowed=self.allowed[index])
        return moved.with_parameters({"coefficients": self.coefficients[index]})

    # The M-step.

    def sums(
        self,
        predictors: Predictors,
        columns: Floats,
        products: Floats,
        probabilities: Floats,
        counts: Floats,
    ) -> Quadratic:
        """The statistics of some columns, given what `fill` made of them and their counts."""
        return logit_sums(self._grouped, predictors.basis, columns, products, probabilities, counts)

    def stepped(
        self, sums: Quadratic, retake: Callable[[Self], Quadratic] | None, held: Array | None = None
    ) -> Self:
        """After one safeguarded Newton step, in which the `held` coefficients stay."""

        def at(grouped: Floats) -> Any:
            return self.evolve(coefficients=grouped.reshape(self.coefficients.shape))

        look = None if retake is None else lambda grouped: retake(at(grouped))
        return at(
            newton_step(sums.about(self._grouped, sums.basis), self._staying(held), retake=look)
        )

    def separated(self, sums: Quadratic, held: Array | None = None) -> Array:
        """Which coefficients the data would push on without limit."""
        return unbounded(sums, self._staying(held)).reshape(self.coefficients.shape)

    def _staying(self, held: Array | None) -> Array:
        return self._fixed if held is None else self._fixed | held.reshape(self._fixed.shape)

    # As text.

    def describe(self) -> Description:
        axes = *[Axis("state")] * self.allowed.ndim, Axis("term", self.design.terms)
        title = f"Logit ({self.design.formula})"
        return Description(title, self.parameters(), names={"coefficients": BlockNames(axes)})

    def to_dict(self) -> dict[str, Any]:
        """The constructor's arguments, ready for JSON or TOML."""
        entries = {"formula": self.design.to_dict(), "coefficients": self.coefficients.tolist()}
        return entries if self.allowed.all() else entries | {"allowed": self.allowed.tolist()}


def allowed_outcomes(name: str, mask: Any, shape: tuple[int, ...]) -> Array:
    """A checked, read-only mask in which every row allows something. None allows everything."""
    given = np.ones(shape) if mask is None else np.array(mask, dtype=object)
    if given.shape != shape or not np.isin(given, (0, 1)).all():
        raise ValueError(
            f"{name} must be a mask of shape {shape}, holding True or False, or 1 or 0"
        )
    allowed = given.astype(bool)
    if not allowed.any(axis=-1).all():
        state = f" from state {allowed.any(axis=-1).argmin()}" if allowed.ndim == 2 else ""
        raise ValueError(f"{name} allows no move{state}; allow at least one, if only to stay")
    allowed.setflags(write=False)
    return allowed
