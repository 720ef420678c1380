"""The columns of one factor of a formula: numbers, a basis of curves, or coded categories."""

import functools
from typing import Any

import numpy as np

from emlab.compute.arrays import Floats
from emlab.data.dataset import Data
from emlab.data.formulas.arithmetic import (
    MAX_DEGREE,
    Learned,
    check_options,
    needs_data,
    value_of,
    width_of,
)
from emlab.data.formulas.covariates import Covariates, Label, places_among
from emlab.data.formulas.grammar import (
    BASES,
    SCALINGS,
    Call,
    Column,
    Constant,
    Node,
    columns_in,
    nodes_in,
)

MAX_COLUMNS = 1000


class Numbers:
    """One column of numbers, or the several of a polynomial or a spline."""

    def __init__(self, name: str, node: Node, learned: Learned) -> None:
        self.name, self.node, self.learned = name, node, learned
        self._suffixes = [""]
        self.spans_intercept = False  # Whether its columns sum to one.
        if isinstance(node, Call) and node.function in BASES:
            width = width_of(node, learned)
            is_whole = bool(node.options.get("include_intercept"))
            first = 0 if is_whole or node.options.get("raw") else 1  # As formulaic numbers them.
            self._suffixes = [f"[{first + column}]" for column in range(width)]
            is_free_cubic = node.function in ("cr", "cc") and not node.options.get("constraints")
            self.spans_intercept = is_whole or is_free_cubic

    def names(self, reduced: bool) -> list[str]:
        """The columns' names. `reduced` leaves out one, to make room for an intercept."""
        return [self.name + suffix for suffix in self._suffixes[reduced:]]

    def columns(self, rows: Covariates, reduced: bool) -> Floats:
        """(columns, n)."""
        return np.atleast_2d(value_of(self.node, rows, self.learned).T)[reduced:]


class Categories:
    """A column for each level, or contrasts between them."""

    spans_intercept = True

    def __init__(self, name: str, node: Node, learned: Learned) -> None:
        self.name, self.learned = name, learned
        self.levels: list[Label] = learned[name]["levels"]
        self.node = _coded(node)
        options = node.options if isinstance(node, Call) else {}
        self._kind, reference = options.get("contrasts", ("treatment", None))
        _check_levels(name, self.levels)
        if self._kind == "poly" and len(self.levels) > MAX_DEGREE + 1:
            raise ValueError(f"in {name}, Poly takes at most {MAX_DEGREE + 1} categories")
        self._reference = 0 if reference is None else places_among([reference], self.levels)[0]
        if self._reference < 0:
            raise ValueError(
                f"in {name}, the reference {reference!r} is not among the categories, which are "
                + ", ".join(map(repr, self.levels[:20]))
            )

    @functools.cached_property
    def _contrasts(self) -> tuple[list[str], Floats]:
        """The names of the reduced columns, and their values at each level (columns, levels)."""
        from formulaic.transforms import ContrastsRegistry

        options = {"base": self.levels[self._reference]} if self._kind == "treatment" else {}
        contrasts = getattr(ContrastsRegistry, self._kind)(**options)
        pattern = contrasts.get_factor_format(self.levels, reduced_rank=True)
        fields = contrasts.get_coding_column_names(self.levels, reduced_rank=True)
        coding = np.asarray(contrasts.get_coding_matrix(self.levels, reduced_rank=True), np.float64)
        return [pattern.format(name=self.name, field=field) for field in fields], coding.T

    def names(self, reduced: bool) -> list[str]:
        """The columns' names. `reduced` leaves out one, to make room for an intercept."""
        return self._contrasts[0] if reduced else [f"{self.name}[{level}]" for level in self.levels]

    def columns(self, rows: Covariates, reduced: bool) -> Floats:
        """(columns, n)."""
        column, rows = _as_column(self.node, rows, self.learned)
        coding = self._contrasts[1] if reduced else np.eye(len(self.levels))
        return coding.take(rows.codes(column, self.levels), axis=1)


def _is_marked_categorical(node: Node) -> bool:
    return isinstance(node, Call) and node.function == "C"


def _coded(node: Any) -> Node:
    """What C() encloses, or else the node itself."""
    return node.arguments[0] if _is_marked_categorical(node) else node


def _as_column(node: Any, rows: Covariates, learned: Learned) -> tuple[str, Covariates]:
    """A name, and rows in which the node's values are the column of that name."""
    if isinstance(node, Column):
        return node.name, rows
    return node.text, rows.with_column(node.text, value_of(node, rows, learned))


def _check_levels(name: str, levels: Any) -> None:
    if not isinstance(levels, list) or not all(isinstance(level, Label) for level in levels):
        raise ValueError(f"the levels of {name} must be a list of labels")
    if len(levels) > MAX_COLUMNS:
        raise ValueError(f"{name} has {len(levels):,} categories, and the limit is {MAX_COLUMNS:,}")
    if len(set(levels)) < len(levels) or len(set(map(str, levels))) < len(levels):
        raise ValueError(f"{name} has a category twice, perhaps as a number and as text")
    if len(levels) < 2:
        found = f"only the category {levels[0]!r}" if levels else "no categories"
        raise ValueError(f"{name} has {found} in the rows that the model uses; leave it out")


def learning_calls(node: Node) -> list[Call]:
    """The scalings and bases in a factor."""
    calls = [inner for inner in nodes_in(node) if isinstance(inner, Call)]
    return [call for call in calls if call.function in SCALINGS or call.function in BASES]


def learn(name: str, node: Node, rows: Covariates | None, learned: Learned) -> None:
    """Add to `learned` the factor's categories, means, scales and knots."""
    for call in learning_calls(node):
        check_options(call)
    if isinstance(node, Call) and node.options.get("levels") is not None:
        learned[name] = {"levels": node.options["levels"]}
    lacks_levels = _is_marked_categorical(node) and name not in learned
    if rows is None:
        if lacks_levels or any(map(needs_data, learning_calls(node))):
            raise ValueError(
                f"{name} learns its categories, scale or knots from data, and there are none "
                "here; fit the model, or build the formula with Design.of(formula, data)"
            )
        if learning_calls(node):
            value_of(_coded(node), _no_rows(columns_in(node)), learned)
    elif lacks_levels or (isinstance(node, Column) and rows.is_categorical(node.name)):
        column, rows = _as_column(_coded(node), rows, learned)
        learned[name] = {"levels": rows.levels(column)}
    elif not isinstance(_coded(node), Column):
        _check_compared_labels(node, rows)
        value_of(_coded(node), rows, learned)


def _no_rows(names: list[str]) -> Covariates:
    return Covariates(Data([0.0], covariates={name: [0.0] for name in names}), np.arange(0))


def _check_compared_labels(node: Node, rows: Covariates) -> None:
    """A misspelt label would quietly give a column of zeros."""
    for inner in nodes_in(node):
        match inner:
            case Call(_, (Column(name), Constant(str() as label)), _, text):
                if not rows.equals(name, label).any():
                    known = ", ".join(map(repr, rows.levels(name)[:20]))
                    raise ValueError(f"in {text}, no row has {label!r}; {name!r} holds {known}")


def factor_of(name: str, node: Node, learned: Learned) -> Numbers | Categories:
    """The factor, given what it has learned."""
    for call in learning_calls(node):
        check_options(call)
        width_of(call, learned)
    if _is_marked_categorical(node) or (isinstance(node, Column) and name in learned):
        return Categories(name, node, learned)
    return Numbers(name, node, learned)
