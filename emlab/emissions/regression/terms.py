"""The terms of a regression: a formula's columns, and then the lags."""

import re
from typing import Any

from emlab.arguments import did_you_mean
from emlab.data.design import Design

INTERCEPT = "Intercept"


def as_design(design: Any) -> Design:
    """From a `Design`, a formula that needs no data, or what `Design.to_dict` gave."""
    if isinstance(design, Design):
        return design
    if not isinstance(design, str | dict):
        raise ValueError(f"design is {design!r}; give a formula, such as '~ x'")
    return Design.from_dict(design)


def lag_terms(lags: int, n_features: int) -> tuple[str, ...]:
    """'lag1', 'lag2' and so on; with several columns, 'lag1[0]' is the first of the row before."""
    columns = [f"[{d}]" for d in range(n_features)] if n_features > 1 else [""]
    return tuple(f"lag{lag}{column}" for lag in range(1, lags + 1) for column in columns)


def named_terms(names: Any, design: Design, lagged: tuple[str, ...]) -> tuple[str, ...]:
    """The terms that `shared` asks for, each by its name, by a covariate in it, or as "lags"."""
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"shared is {names!r}; give a list of terms, such as ['x', 'lags']")
    terms = design.terms + lagged
    chosen: set[str] = set()
    for name in names:
        found = [term for term in terms if name in (term, _without_levels(term))]
        if not found and name == "lags":
            found = list(lagged)
        if not found and name in design.variables:
            word = re.compile(rf"(?<![\w.]){re.escape(name)}(?![\w(])")
            found = [term for term in design.terms if word.search(_without_levels(term))]
        if not found:
            choices = [*terms, *["lags"] * bool(lagged)]
            advice = did_you_mean(name, choices) or f"Choose among {', '.join(choices)}."
            raise ValueError(f"shared holds {name!r}, which is no term of the regression. {advice}")
        chosen.update(found)
    return tuple(term for term in terms if term in chosen)


def _without_levels(term: str) -> str:
    """'site:x' for 'site[T.b]:x'."""
    return re.sub(r"\[[^\[\]]*\](?=:|$)", "", term)
