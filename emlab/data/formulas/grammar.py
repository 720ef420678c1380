"""What a factor of a formula may say, such as `log(x + 1)` or `C(site, Treatment("b"))`.

A factor becomes a tree of `Column`, `Constant` and `Call`, which can name only the functions listed
here. Neither Python nor formulaic ever evaluates its text.
"""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

MAX_NESTING = 50

NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?![\w.])"
NAME = r"`[^`]+`|\.?\w[\w.]*"  # As in R, a dot may be part of a name.
TEXT = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_TOKEN = re.compile(rf"{NUMBER}|{NAME}|{TEXT}|\*\*|//|[<>=!]=|\S")

_OF_ONE = (
    "log log2 log10 log1p exp exp2 expm1 sqrt cbrt square abs absolute sign floor ceil round sin "
    "cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh radians degrees deg2rad "
    "rad2deg negative positive logical_not"
)
_OF_TWO = "add subtract multiply divide floor_divide mod power minimum maximum arctan2 hypot"
_OF_TWO += " less less_equal greater greater_equal equal not_equal logical_and logical_or"
# NumPy's functions that work on each row alone, and how many arguments they take.
ROW_WISE = dict.fromkeys(_OF_ONE.split(), 1) | dict.fromkeys(_OF_TWO.split(), 2)
ROW_WISE |= {"clip": 3, "where": 3}

# The functions that take a covariate and then options, with the options in formulaic's order.
_CUBIC = ("df", "knots", "lower_bound", "upper_bound", "constraints", "extrapolation")
_B_SPLINE = ("df", "knots", "degree", "include_intercept", "lower_bound", "upper_bound")
SCALINGS = {
    "scale": ("center", "scale", "ddof"),
    "standardize": ("center", "rescale", "ddof"),
    "center": (),
}
BASES = {"poly": ("degree", "raw"), "bs": (*_B_SPLINE, "extrapolation"), "cr": _CUBIC, "cc": _CUBIC}
_OPTIONS = SCALINGS | BASES | {"C": ("contrasts", "levels")}
_SYNONYMS = {"cs": "cr", "factor": "C", "as.factor": "C"}
_CONTRASTS = ("treatment", "sum", "helmert", "diff", "poly")
_CONSTANTS = {"pi": np.pi, "np.pi": np.pi, "numpy.pi": np.pi, "math.pi": np.pi, "np.e": np.e}
_TRUTHS = {"True": True, "False": False, "TRUE": True, "FALSE": False, "None": None}
_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "mod",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.BitAnd: "logical_and",
    ast.BitOr: "logical_or",
    ast.Invert: "logical_not",
}


class Column(NamedTuple):
    """A covariate."""

    name: str


class Constant(NamedTuple):
    """A number, or text to compare a column with."""

    value: float | str


class Call(NamedTuple):
    """A function or an operator."""

    function: str
    arguments: tuple["Column | Constant | Call", ...]
    options: dict[str, Any]  # Numbers, text and lists of them.
    text: str  # As it stands in the names of terms.


Node = Column | Constant | Call


class NotInGrammarError(ValueError):
    """A formula says something that formulas may not."""

    def __init__(self, text: str) -> None:
        super().__init__(
            f"{text[:80]!r} cannot stand in a formula, which runs no code. A formula joins the "
            "names of columns (in `back quotes` if they hold spaces or signs) with + - : * / and "
            "**, and may use C(), scale(), center(), poly(), bs(), cr(), cc(), arithmetic and "
            "comparisons inside I(), pi, and NumPy's log, exp, sqrt, sin, cos and the like. "
            "Compute anything else as a column of the data"
        )


def tokens_of(formula: str) -> list[str]:
    """The numbers, names, quoted texts and signs."""
    return _TOKEN.findall(formula)


def is_name(token: str) -> bool:
    """Whether the token names a column or a function."""
    return bool(re.fullmatch(NAME, token)) and not re.fullmatch(NUMBER, token)


def quoted(name: str) -> str:
    """A column's name as a formula must write it."""
    return name if is_name(name) and name not in _TRUTHS else f"`{name}`"


def nodes_in(node: Node) -> Iterator[Node]:
    """The node and all below it, from left to right."""
    yield node
    if isinstance(node, Call):
        for argument in node.arguments:
            yield from nodes_in(argument)


def columns_in(node: Node) -> list[str]:
    """The covariates that the node reads."""
    return list(dict.fromkeys(n.name for n in nodes_in(node) if isinstance(n, Column)))


def read_factor(tokens: Sequence[str], columns: Collection[str]) -> tuple[str, Node]:
    """The factor's name and its tree. `pi` is a column if it is among `columns`."""
    if len(tokens) == 1:
        return tokens[0].strip("`"), Column(tokens[0].strip("`"))
    try:
        tree = _syntax_tree(tokens)
        node = _node(tree, columns, depth=0)
    except (SyntaxError, RecursionError, MemoryError, OverflowError):
        raise NotInGrammarError("".join(tokens)) from None
    if not columns_in(node):
        raise ValueError(f"{ast.unparse(tree)} reads no column; for a constant term write 1")
    return ast.unparse(tree), node


def _syntax_tree(tokens: Sequence[str]) -> ast.expr:
    """Python's syntax tree. Python is shown stand-ins for the names, so any name will do."""
    names, words = {}, []
    for token in tokens:
        if token in _TRUTHS:
            words.append(str(_TRUTHS[token]))
        elif is_name(token):
            words.append(f"name{len(words)}")
            names[words[-1]] = token
        elif token in ("#", "\\"):  # They would hide the rest from Python.
            raise SyntaxError
        else:
            words.append("**" if token == "^" else token)
    tree = ast.parse(" ".join(words), mode="eval").body
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
        elif isinstance(node, ast.keyword) and node.arg:
            node.arg = names.get(node.arg, node.arg)
    return tree


def _node(tree: ast.expr, columns: Collection[str], depth: int) -> Node:
    if depth > MAX_NESTING:
        raise ValueError(f"a formula may nest at most {MAX_NESTING} operations in one another")

    def call(function: str, operands: Sequence[ast.expr], **options: Any) -> Call:
        arguments = tuple(_node(operand, columns, depth + 1) for operand in operands)
        return Call(function, arguments, options, ast.unparse(tree))

    match tree:
        case ast.Name(id=name) if name in _CONSTANTS and name not in columns:
            return Constant(_CONSTANTS[name])
        case ast.Name(id=name):
            return Column(name.strip("`"))
        case ast.Constant(value=int() | float() as number):
            return Constant(float(number))
        case ast.UnaryOp(op=operator) if type(operator) in _OPERATORS:
            return call(_OPERATORS[type(operator)], [tree.operand])
        case ast.BinOp(op=operator) if type(operator) in _OPERATORS:
            return call(_OPERATORS[type(operator)], [tree.left, tree.right])
        case ast.Compare(
            left=ast.Name(id=name),
            ops=[ast.Eq() | ast.NotEq() as comparison],
            comparators=[ast.Constant(value=str() as label)],
        ):
            arguments = (Column(name.strip("`")), Constant(label))
            return Call(_OPERATORS[type(comparison)], arguments, {}, ast.unparse(tree))
        case ast.Compare(ops=[comparison]) if type(comparison) in _OPERATORS:
            return call(_OPERATORS[type(comparison)], [tree.left, *tree.comparators])
        case ast.Call(func=ast.Name(id="I"), args=[inner], keywords=[]):
            return _node(inner, columns, depth + 1)
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str() as name)], keywords=[]):
            return Column(name)
        case ast.Call(func=ast.Name(id=name), args=[first, *_]):
            name = _SYNONYMS.get(name, name)
            if name in SCALINGS or (name in _OPTIONS and depth == 0):
                return call(name, [first], **_options(tree, name))
            if name in _OPTIONS:
                raise ValueError(
                    f"{ast.unparse(tree)} makes several columns, so it cannot stand inside a "
                    "function; to multiply it by something, join the two with :"
                )
            name = re.sub(r"^(np|numpy|math)\.", "", name)
            if ROW_WISE.get(name) == len(tree.args) and not tree.keywords:
                return call(name, tree.args)
    raise NotInGrammarError(ast.unparse(tree))


def _options(call: ast.Call, function: str) -> dict[str, Any]:
    """The arguments after the first, by name."""
    known = _OPTIONS[function]
    given = dict(zip(known, call.args[1:], strict=False))
    given |= {str(word.arg): word.value for word in call.keywords if word.arg in known}
    if len(given) != len(call.args) - 1 + len(call.keywords):
        takes = f"and then {', '.join(known)}, each once" if known else "and nothing else"
        raise ValueError(f"in {ast.unparse(call)}, {function} takes a column {takes}")
    return {
        name: _contrasts(value) if name == "contrasts" else _literal(value)
        for name, value in given.items()
    }


def _literal(tree: ast.expr, in_list: bool = False) -> Any:
    match tree:
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items) if not in_list:
            return [_literal(item, in_list=True) for item in items]
    raise NotInGrammarError(ast.unparse(tree))


def _contrasts(tree: ast.expr) -> tuple[str, Any]:
    """The kind and the reference level, from `Treatment("b")`, `contr.sum` and the like."""
    name, reference = "", None
    match tree:
        case ast.Name(id=name) | ast.Call(func=ast.Name(id=name), args=[], keywords=[]):
            pass
        case (
            ast.Call(func=ast.Name(id=name), args=[level], keywords=[])
            | ast.Call(
                func=ast.Name(id=name),
                args=[],
                keywords=[ast.keyword(arg="base" | "reference", value=level)],
            )
        ):
            reference = _literal(level, in_list=True)
    kind = name.removeprefix("contr.").lower()
    if kind not in _CONTRASTS or (reference is not None and kind != "treatment"):
        raise ValueError(
            f"{ast.unparse(tree)[:80]} is no way to code categories; choose the reference as in "
            "C(site, Treatment('b')), or give Sum, Helmert, Diff or Poly"
        )
    return kind, reference
