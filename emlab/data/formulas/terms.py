"""A formula's two sides, and the terms that its operators expand to.

formulaic does the algebra, on a skeleton in which each factor is a stand-in such as `f0`.
"""

import functools
import math
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from emlab.data.formulas.grammar import (
    Node,
    NotInGrammarError,
    columns_in,
    is_name,
    quoted,
    read_factor,
    tokens_of,
)

MAX_LENGTH = 10_000  # Characters.
MAX_TERMS = 500
MAX_ORDER = 6  # Factors in one interaction.
_MAX_PRODUCTS = 50_000  # formulaic expands a power of a sum through every ordered product.

# A product of factors, each with whether it leaves out a column that lower terms already span.
Product = tuple[tuple[int, bool], ...]


class Formula(NamedTuple):
    """A formula whose grammar has been checked."""

    text: str  # From the "~" on.
    left: tuple[str, ...]  # The columns named before the "~".
    factors: tuple[tuple[str, Node], ...]  # Their names and trees.
    terms: tuple[tuple[int, ...], ...]  # The factors of each, by number. The intercept has none.
    named: tuple[str, ...]  # Every column on the right, even one that a minus takes out.

    @property
    def variables(self) -> tuple[str, ...]:
        """The covariates that it reads."""
        return tuple(dict.fromkeys(name for _, node in self.factors for name in columns_in(node)))


def read_formula(formula: Any, columns: Collection[str] = ()) -> Formula:
    """Check and expand a formula. `columns` are the covariates at hand, which "." stands for."""
    if not isinstance(formula, str):
        raise ValueError(f"a formula is text, such as '~ x + z'; this is {type(formula).__name__}")
    if len(formula) > MAX_LENGTH:
        raise ValueError(f"a formula may have at most {MAX_LENGTH:,} characters")
    left, right = sides(formula)
    if "." in tokens_of(right):
        return read_formula(_without_dot(formula, [c for c in columns if c not in left]), columns)
    factors: dict[str, Node] = {}
    skeleton = []
    for piece in _pieces(tokens_of(right)):
        if isinstance(piece, str):
            skeleton.append(piece)
        else:
            name, node = read_factor(piece, columns)
            if columns_in(factors.setdefault(name, node)) != columns_in(node):
                raise ValueError(f"{name!r} is both a column and a function of one; rename it")
            skeleton.append(f"f{list(factors).index(name)}")
    try:
        terms = _expand(" ".join(skeleton))
    except SyntaxError:
        raise ValueError(
            f"the formula {formula[:200]!r} cannot be read; write it like '~ x + z + x:z', with "
            "arithmetic inside I() and `back quotes` round a name that holds spaces or signs"
        ) from None
    if not terms:
        raise ValueError(f"the formula {formula!r} has no terms; for a constant write '~ 1'")
    used = sorted({factor for term in terms for factor in term})  # "- x" may have removed some.
    named = list(factors.items())
    renumbered = tuple(tuple(map(used.index, term)) for term in terms)
    every = tuple(name for node in factors.values() for name in columns_in(node))
    return Formula(f"~ {right}", left, tuple(named[factor] for factor in used), renumbered, every)


def sides(formula: str) -> tuple[tuple[str, ...], str]:
    """The names on the left of the "~", if any, and the text on its right."""
    tokens = tokens_of(formula)
    outer = [piece for piece in _pieces(tokens) if isinstance(piece, str)]
    if "~" not in outer:
        return (), formula.strip()
    left = tokens[: tokens.index("~")]
    if not all(map(is_name, left[::2])) or set(left[1::2]) - {"+"} or left[-1:] == ["+"]:
        raise ValueError(
            f"the left side of {formula[:200]!r} may only name the observed columns; transform "
            "them in the data, and begin the formula with ~"
        )
    right = formula.split("~", "".join(left).count("~") + 1)[-1]
    return tuple(name.strip("`") for name in left[::2]), right.strip()


def _without_dot(formula: str, columns: Sequence[str]) -> str:
    """The formula with the names of the columns in place of each "."."""
    if not columns:
        raise ValueError(f"the '.' in {formula!r} stands for all covariates, but there are none")
    if odd := [name for name in columns if "`" in name or not name]:
        raise ValueError(f"a formula cannot name the column {odd[0]!r}; rename it")
    everything = f"({' + '.join(map(quoted, columns))})"
    rest, text = formula, ""
    for token in tokens_of(formula):
        spaces, _, rest = rest.partition(token)
        text += spaces + (everything if token == "." else token)
    return text


def _pieces(tokens: Sequence[str]) -> list[str | list[str]]:
    """The formula's own operators and numbers, and between them each factor's tokens as a list."""
    pieces: list[str | list[str]] = []
    at = 0
    while at < len(tokens):
        token, end = tokens[at], at + 1
        if token == "{":
            end = _closing(tokens, at)
            pieces.append(["(", *tokens[at + 1 : end - 1], ")"])
        elif is_name(token):
            if end < len(tokens) and tokens[end] == "(":
                end = _closing(tokens, end)
            pieces.append(list(tokens[at:end]))
        elif re.fullmatch(r"[-+:*/^()~.]|\*\*|[0-9]{1,9}", token):
            pieces.append(token)
        else:
            raise NotInGrammarError("".join(tokens[max(at - 1, 0) :]))
        at = end
    return pieces


def _closing(tokens: Sequence[str], opening: int) -> int:
    """The place just after the bracket that closes this one."""
    depth = 0
    for at in range(opening, len(tokens)):
        depth += (tokens[at] in ("(", "{")) - (tokens[at] in (")", "}"))
        if depth == 0:
            return at + 1
    raise ValueError(f"the formula never closes the bracket of {''.join(tokens[opening:])[:80]!r}")


@functools.lru_cache(256)
def _expand(skeleton: str) -> tuple[tuple[int, ...], ...]:
    """The terms, lowest order first. Raises SyntaxError for a skeleton that is no formula."""
    if skeleton == "1":
        return ((),)
    if not skeleton or "~" in skeleton:
        raise SyntaxError
    from formulaic import SimpleFormula
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    parser = DefaultFormulaParser()
    try:
        _most_terms(parser.get_ast(skeleton))
        expanded = SimpleFormula(parser.get_terms(skeleton).root)
    except (FormulaicError, TypeError):
        raise SyntaxError from None
    except RecursionError:
        raise _too_large() from None
    factors = [[factor.expr for factor in term.factors if factor.expr != "1"] for term in expanded]
    if max(map(len, factors), default=0) > MAX_ORDER:
        raise _too_large()
    return tuple(tuple(int(name[1:]) for name in term) for term in factors)


def _most_terms(tree: Any) -> int:
    """A bound on the terms of formulaic's tree, which refuses a huge formula before it expands."""
    if not hasattr(tree, "operator"):
        if tree.token.isdigit() and tree.token != "1":
            raise SyntaxError
        return 1
    symbol = tree.operator.symbol
    if symbol in ("**", "^"):
        power = getattr(tree.args[1], "token", "")
        if not power.isdigit():
            raise SyntaxError
        base, order = _most_terms(tree.args[0]), int(power)
        if base == 1:  # Its terms would be those of the base, which is never what was meant.
            raise ValueError(
                f"in a formula, ** makes interactions; for a power write I(x**{power})"
            )
        if order > MAX_ORDER or base**order > _MAX_PRODUCTS:
            raise _too_large()
        count = sum(math.comb(base, size) for size in range(1, order + 1))
    else:
        counts = list(map(_most_terms, tree.args))
        products = math.prod(counts)
        count = {":": products, "*": products + sum(counts)}.get(symbol, sum(counts))
    if count > MAX_TERMS:
        raise _too_large()
    return count


def _too_large() -> ValueError:
    return ValueError(
        f"a formula may have at most {MAX_TERMS} terms, and an interaction {MAX_ORDER} factors"
    )


@functools.lru_cache(256)
def full_rank_products(
    terms: tuple[tuple[int, ...], ...], spans_intercept: tuple[bool, ...]
) -> tuple[Product, ...]:
    """The terms as products that do not overlap, given which factors' columns sum to one."""
    if not any(spans_intercept):
        return tuple(tuple((factor, False) for factor in term) for term in terms)
    import pandas as pd
    from formulaic import Formula as Terms

    # The answer depends only on which factors are categories, so two rows of stand-ins will do.
    stand_ins = {
        f"f{factor}": pd.Categorical([0, 1]) if spans else [0.0, 1.0]
        for factor, spans in enumerate(spans_intercept)
    }
    skeleton = [":".join(f"f{factor}" for factor in term) or "1" for term in terms]
    matrix = Terms(skeleton).get_model_matrix(pd.DataFrame(stand_ins), output="numpy", context={})
    return tuple(
        tuple((int(scoped.factor.expr[1:]), scoped.reduced) for scoped in product.factors)
        for term in matrix.model_spec.structure
        for product in term.scoped_terms
    )
