"""What the axes of each block run over, so that tables can name an entry in the user's words."""

from collections.abc import Sequence
from typing import Any

from emlab.compute.arrays import Floats
from emlab.display import Axis, BlockNames
from emlab.parameters.factor import Factor
from emlab.parameters.spaces import SIMPLEX


def has_terms(name: str) -> bool:
    """Whether the block of this name holds coefficients, with a term at each place of its rows."""
    return name.endswith("coefficients")


def dynamics_names(dynamics: Factor) -> dict[str, BlockNames]:
    """For each block of a chain, whose axes run over the states, or else over a logit's terms."""
    names: dict[str, BlockNames] = {}
    for prefix, inner in dynamics.factors():
        names |= {prefix + name: own for name, own in dynamics_names(inner).items()}
    for name in dynamics.own_spaces():
        labelled = _labelled_axes(dynamics, name, block := getattr(dynamics, name), "state")
        names[name] = BlockNames(tuple(labelled.get(i, Axis("state")) for i in range(block.ndim)))
    return names


def emission_names(
    emission: Any, columns: Sequence[str] | None = None, states: Sequence[str] | None = None
) -> dict[str, BlockNames]:
    """For each block of an emission, and each that it implies. None leaves an axis numbered."""
    names: dict[str, BlockNames] = {}
    first, inners = 0, emission.factors()
    for prefix, inner in inners:
        own_columns = None if columns is None else columns[first : first + inner.n_features]
        first += inner.n_features
        of_inner = emission_names(inner, own_columns, _inner_states(emission, inner, states))
        names |= {prefix + name: own for name, own in of_inner.items()}
    blocks = {name: getattr(emission, name) for name in emission.own_spaces()}
    for name, block in (blocks if inners else blocks | emission.implied()).items():
        axes = [_axis(emission, name, block, i, columns, states) for i in range(block.ndim)]
        has_columns = any(axis.role == "column" for axis in axes)
        names[name] = BlockNames(tuple(axes), "" if has_columns else ", ".join(columns or ()))
    return names


def _inner_states(outer: Any, inner: Any, states: Sequence[str] | None) -> Sequence[str] | None:
    """The components of a mixture in each state are the states of an inner emission."""
    count = inner.n_states // outer.n_states
    if count == 1:
        return states
    return [f"{k}, component {m}" for k in states or range(outer.n_states) for m in range(count)]


def _labelled_axes(factor: Factor, name: str, block: Floats, role: str) -> dict[int, Axis]:
    """The axes that the factor names. Any but that of the terms has this role."""
    axes = {}
    for axis, labels in factor.own_labels().get(name, {}).items():
        is_terms = has_terms(name) and axis % block.ndim == block.ndim - 1
        axes[axis % block.ndim] = Axis("term" if is_terms else role, labels)
    return axes


def _axis(
    emission: Any,
    name: str,
    block: Floats,
    axis: int,
    columns: Sequence[str] | None,
    states: Sequence[str] | None,
) -> Axis:
    if labelled := _labelled_axes(emission, name, block, "label").get(axis):
        is_terms = labelled.role == "term"
        return _with_lagged_columns(labelled, emission.lags, columns) if is_terms else labelled
    if axis == 0 and name not in emission.shared():
        return Axis("state", states)
    is_simplex = emission.own_spaces().get(name) is SIMPLEX
    if block.shape[axis] == emission.n_features and not (is_simplex and emission.factors()):
        return Axis("column", columns)
    if columns is not None and not emission.factors():  # Beside a name, a code is a label too.
        return Axis("label", emission.labels_of(0))
    return Axis("label", getattr(emission, "labels", None))


def _with_lagged_columns(terms: Axis, lags: int, columns: Sequence[str] | None) -> Axis:
    """'lag1[gdp]' for 'lag1[0]'. The lags are the last terms, the nearest row's first."""
    if not lags or columns is None or len(columns) == 1 or terms.names is None:
        return terms
    lagged = [f"lag{lag}[{column}]" for lag in range(1, lags + 1) for column in columns]
    return Axis("term", (*terms.names[: -len(lagged)], *lagged))
