"""`Design`: a formula, with what it needs to build the same columns from any rows."""

import functools
import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from sys import float_info
from typing import Any

import numpy as np

from emlab.compute.arrays import Array, Floats
from emlab.data.arrays import Observed
from emlab.data.dataset import Data
from emlab.data.formulas.covariates import Covariates, Label, covariate_names
from emlab.data.formulas.factors import (
    MAX_COLUMNS,
    Categories,
    Numbers,
    factor_of,
    learn,
)
from emlab.data.formulas.grammar import Column
from emlab.data.formulas.terms import Formula, Product, full_rank_products, read_formula
from emlab.data.sheet import folded, shortened


@dataclass(frozen=True)
class Design:
    """The columns that a formula makes of covariates. Make one with `Design.of`."""

    formula: str
    variables: tuple[str, ...]  # The covariates that it reads.
    terms: tuple[str, ...]  # The names of its columns.
    # As JSON text, which can be hashed: the categories, means, scales and knots.
    _learned: str = field(repr=False)
    _sizes: tuple[float, ...] = field(repr=False, compare=False)

    @classmethod
    def of(cls, formula: str, data: Any = None, needed: Array | None = None) -> "Design":
        """Learn categories, scales and knots from the rows of `data` that `needed` marks.

        `data` is a `Data` or a DataFrame. Without it, every covariate is taken to be a number.
        """
        data = None if data is None else _as_data(data)
        parsed = read_formula(formula, covariate_names(data))
        rows = None
        if data is not None:
            _check_left_side(formula, parsed, data)
            rows = _rows_to_learn_from(data, needed)
            for name in parsed.named:  # Or a column called temp-max would quietly be read as temp.
                if name not in (data.columns or ()):
                    rows.whole(name)
        learned: dict[str, Any] = {}
        for name, node in parsed.factors:
            learn(name, node, rows, learned)
        text = json.dumps(learned, sort_keys=True)
        columns = _columns_of(parsed.text, parsed.variables, text)
        design = cls(
            parsed.text, parsed.variables, columns.names, text, (1.0,) * len(columns.names)
        )
        if rows is None or not len(rows):
            return design
        return replace(design, _sizes=tuple(map(_root_mean_square, columns.at(rows))))

    @property
    def sizes(self) -> Floats:
        """(P,): each column's root mean square in the data that it learned from, or else one."""
        return np.array(self._sizes)

    @property
    def categories(self) -> dict[str, tuple[Label, ...]]:
        """The levels of each covariate that the formula takes as categories."""
        return {
            factor.node.name: tuple(factor.levels)
            for factor in self._columns.factors
            if isinstance(factor, Categories) and isinstance(factor.node, Column)
        }

    @property
    def _columns(self) -> "_Columns":
        return _columns_of(self.formula, self.variables, self._learned)

    def matrix(self, data: Any, needed: Array | None = None) -> Floats:
        """(N, P), with zeros in the rows that are not `needed`, whose covariates go unread."""
        data = _as_data(data)
        matrix = np.empty((len(data), len(self.terms)), order="F")
        self.fill(matrix, data, needed)
        return matrix

    def fill(self, out: Floats, data: Data, needed: Array | None) -> None:
        """Write `matrix` into the first P columns of `out`."""
        rows: Any = slice(None)
        if needed is None or needed.all():
            covariates = Covariates(data)
        else:
            covariates, rows = Covariates(data, np.flatnonzero(needed)), needed
            out[:, : len(self.terms)] = 0.0
        for column, values in zip(out.T, self._columns.at(covariates), strict=False):
            column[rows] = values

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, from which `from_dict` makes an equal design."""
        return {
            "formula": self.formula,
            "variables": list(self.variables),
            "terms": list(self.terms),
            "learned": json.loads(self._learned),
            "sizes": list(self._sizes),
        }

    @classmethod
    def from_dict(cls, entries: dict[str, Any] | str) -> "Design":
        """The inverse of `to_dict`. A formula alone is taken as `Design.of(formula)`."""
        if isinstance(entries, str):
            return cls.of(entries)
        damaged = "a formula's entries are damaged: {}; save the model again"
        try:
            formula, variables = entries["formula"], tuple(entries["variables"])
            learned = json.dumps(entries["learned"], sort_keys=True)
            terms, sizes = tuple(entries["terms"]), tuple(entries["sizes"])
            columns = _columns_of(formula, variables, learned)
        except (LookupError, TypeError, AttributeError, ArithmeticError) as error:
            raise ValueError(damaged.format(f"{error!r} in reading them")) from None
        if (terms, variables) != (columns.names, columns.variables):
            found = shortened(", ".join(columns.names))
            raise ValueError(damaged.format(f"{shortened(formula)!r} has the terms {found}"))
        are_sizes = (isinstance(size, int | float) and 0 < size <= float_info.max for size in sizes)
        if len(sizes) != len(terms) or not all(are_sizes):
            raise ValueError(damaged.format("each term needs a positive size"))
        return cls(formula, variables, terms, learned, tuple(map(float, sizes)))


class _Columns:
    """A formula's factors, and the products of them that are the design's columns."""

    def __init__(self, formula: Formula, learned: dict[str, Any]) -> None:
        self.variables = formula.variables
        self.factors: list[Numbers | Categories] = [
            factor_of(name, node, learned) for name, node in formula.factors
        ]
        spanning = tuple(factor.spans_intercept for factor in self.factors)
        self.products = full_rank_products(formula.terms, spanning)
        names = [
            [self.factors[factor].names(reduced) for factor, reduced in product]
            for product in self.products
        ]
        if (count := sum(math.prod(map(len, parts)) for parts in names)) > MAX_COLUMNS:
            raise ValueError(
                f"{formula.text[:200]!r} makes {count:,} columns, and the limit is {MAX_COLUMNS:,}"
            )
        self.names = tuple(
            ":".join(combination) or "Intercept"
            for parts in names
            for combination in _combinations(parts)
        )
        if len(set(self.names)) < len(self.names):
            twice = max(self.names, key=self.names.count)
            raise ValueError(f"two terms would be named {twice!r}; rename the column")

    def at(self, rows: Covariates) -> Iterator[Floats]:
        """Each column's values (n,)."""
        used = dict.fromkeys(itertools.chain(*self.products))
        blocks = {(f, reduced): self.factors[f].columns(rows, reduced) for f, reduced in used}
        for product in self.products:
            for combination in _combinations([blocks[part] for part in product]):
                yield self._multiplied(combination, product, rows)

    def _multiplied(self, parts: tuple[Floats, ...], product: Product, rows: Covariates) -> Floats:
        if len(parts) <= 1:
            return parts[0] if parts else np.ones(len(rows))
        with np.errstate(all="ignore"):
            column = functools.reduce(np.multiply, parts)
        if not (finite := np.isfinite(column)).all():
            term = ":".join(self.factors[factor].name for factor, _ in product)
            place = rows.data.place(int(rows.rows[finite.argmin()]))
            raise ValueError(f"{term} is too large at {place}; rescale its covariates")
        return column


def _as_data(data: Any) -> Data:
    """A frame of covariates becomes one sequence that has no observed columns."""
    if isinstance(data, Data):
        return data
    if not hasattr(data, "columns"):
        raise ValueError("covariates need names; give a DataFrame, or a Data that has them")
    observed = Observed(np.empty((len(data), 0)), np.array([0, len(data)]), data.index, None)
    return Data(observed, covariates=data)


def _combinations(parts: list[Any]) -> Iterator[tuple[Any, ...]]:
    """One item from each part, in every way. The first part changes fastest, as in R."""
    return (chosen[::-1] for chosen in itertools.product(*parts[::-1]))


@functools.lru_cache(256)
def _columns_of(formula: str, variables: tuple[str, ...], learned: str) -> _Columns:
    return _Columns(read_formula(formula, variables), json.loads(learned))


def _root_mean_square(column: Floats) -> float:
    """One for a column of zeros."""
    largest = float(abs(column).max())
    return largest * math.sqrt(np.mean(np.square(column / largest))) if largest else 1.0


def _rows_to_learn_from(data: Data, needed: Array | None) -> Covariates:
    """The needed rows. An absent step counts as the row whose covariates it repeats."""
    rows = None if needed is None else np.flatnonzero(needed)
    if data.absent is None:
        return Covariates(data, rows)
    given = np.flatnonzero(~data.absent)
    return Covariates(data, given if rows is None else given[np.unique(given.searchsorted(rows))])


def _check_left_side(formula: str, parsed: Formula, data: Data) -> None:
    """A left side changes nothing, so it must not name anything but the observed columns."""
    if data.columns is None:
        suits = not set(parsed.left) & set(covariate_names(data))
    else:
        suits = set(map(folded, parsed.left)) == set(map(folded, data.columns))
    if parsed.left and not suits:
        observed = ", ".join(data.columns) if data.columns else "those of x"
        raise ValueError(
            f"{formula!r} has {' + '.join(parsed.left)} on its left, but the observed columns are "
            f"{observed}; make the two agree, or write {parsed.text!r}"
        )
