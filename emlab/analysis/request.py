"""The model that `emlab fit` is asked for: its options checked, and put as `fit_hmm` takes them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emlab.analysis.source import Source
from emlab.compute.arrays import Ints
from emlab.data.files import Symbols
from emlab.data.sheet import folded
from emlab.emissions.gaussian.family import COVARIANCE_TYPES
from emlab.family import families

MAX_STATES = 100


@dataclass(frozen=True)
class Request:
    """The model to fit."""

    emissions: tuple[str, ...]  # one family for all columns, or one for each
    states: tuple[int, ...] = ()  # the numbers to try; none for as many as are known
    model: str = "hmm"
    covariances: tuple[str, ...] = ()  # the types to try
    components: int = 1  # of the emission's family, in each state
    symbols: tuple[str, ...] = ()
    zero_mass: tuple[str, ...] = ()  # the columns that have one
    one_mass: tuple[str, ...] = ()
    stationary: bool = False
    structure: str | tuple[tuple[bool, ...], ...] | None = None  # "left_to_right", or a mask
    ends: bool = False
    # By their names in `fit_hmm` and `fit_mixture`: transition, start, membership and regression.
    formulas: Mapping[str, str] = field(default_factory=dict)
    lags: int = 0
    shared: tuple[str, ...] = ()
    exposure: str | None = None  # the column to which mean counts are proportional
    criterion: str = "bic"
    seed: int = 0
    starts: int | None = None  # None leaves their number to the search

    def __post_init__(self) -> None:
        _check_options(self)

    @property
    def never_returns(self) -> bool:
        """Whether the structure lets no state come again once it has been left."""
        if not isinstance(self.structure, tuple):
            return self.structure == "left_to_right"
        size = len(self.structure)
        changes = np.array(self.structure) & ~np.eye(size, dtype=bool)
        return size > 1 and not np.linalg.matrix_power(changes, size).any()


def _check_options(request: Request) -> None:
    """Refuse options that do not go together."""
    if request.model == "hmm" and "membership" in request.formulas:
        raise ValueError("--membership applies to --model mixture; for a chain, give --transition")
    for name in filter(request.formulas.__contains__, ("transition", "start")):
        if request.model != "hmm":
            raise ValueError(f"--{name} applies to a chain; for a mixture, give --membership")
        if request.stationary:
            raise ValueError(
                f"--stationary needs a start and transitions that never change; leave it out, or "
                f"else --{name}"
            )
    if request.shared and not (request.lags or "regression" in request.formulas):
        raise ValueError("--shared names terms of --regression or --lags; give one of those")
    if request.components > 1 and (request.lags or "regression" in request.formulas):
        given = "--lags" if request.lags else "--regression"
        raise ValueError(
            f"{given} gives each state one regression, so a state cannot also be a mixture; leave "
            "out --components, and give more --states in its place"
        )
    for name in "stationary", "structure", "ends":
        if getattr(request, name) and request.model != "hmm":
            raise ValueError(f"--{name} applies to a chain, not to --model mixture; leave it out")
    if request.symbols and "categorical" not in request.emissions:
        raise ValueError("--symbols applies to --emission categorical; leave it out")
    if unknown := [kind for kind in request.covariances if kind not in COVARIANCE_TYPES]:
        raise ValueError(
            f"--covariance is {unknown[0]!r}; choose among {', '.join(COVARIANCE_TYPES)}, or all"
        )
    if request.covariances and set(request.emissions) != {"gaussian"}:
        raise ValueError("--covariance applies to --emission gaussian; leave it out")


def family_by_column(source: Source, request: Request) -> tuple[str, ...]:
    """The name of each observed column's family."""
    choices = [name for name in families() if name not in ("mixture", "independent", "inflated")]
    if unknown := [name for name in request.emissions if name not in choices]:
        raise ValueError(
            f"--emission is {unknown[0]!r}; choose among {', '.join(choices)}. For a mixture in "
            "each state add --components, and for columns of different families name one for each"
        )
    if len(request.emissions) not in (1, len(source.columns)):
        raise ValueError(
            f"--emission names {len(request.emissions)} families and --columns "
            f"{len(source.columns)}; give one family for all columns, or one for each"
        )
    if set(request.covariances) - {"diag"} and request.zero_mass and len(source.columns) > 1:
        raise ValueError("--zero-mass makes the columns independent; leave out --covariance")
    return request.emissions * (len(source.columns) // len(request.emissions))


def symbols_by_column(source: Source, request: Request) -> list[Symbols]:
    """How each observed column is to be read."""
    symbols = request.symbols or True
    return [
        symbols if name == "categorical" else False for name in family_by_column(source, request)
    ]


def state_counts(source: Source, request: Request, lengths: Ints, n_known: int) -> list[int]:
    """The numbers of states to try."""
    counts = list(request.states)
    if isinstance(request.structure, tuple):
        size = len(request.structure)
        if counts not in ([], [size]):
            raise ValueError(f"--structure has a row for each of {size} states; leave out --states")
        counts = [size]
    if not (counts := counts or [n_known] * (n_known > 0)):
        raise ValueError("--states is missing; give a number such as 2, or a range such as 1-5")
    if n_known > min(MAX_STATES, *counts):
        raise ValueError(
            f"column {source.known!r} names {n_known:,} different states; "
            f"--states must be at least that, and at most {MAX_STATES}"
        )
    if max(counts) > lengths.sum():
        raise ValueError(f"--states asks for {max(counts)}, more than the {lengths.sum()} row(s)")
    if request.model == "hmm" and source.sequence and lengths.max() == 1:
        raise ValueError(
            f"every row has its own value in column {source.sequence!r}, so there are no "
            "transitions to fit; choose another --sequence, or --model mixture"
        )
    return counts


def _masses(source: Source, request: Request) -> list[dict[str, bool]]:
    """For each column, the options that give it point masses."""
    columns = [folded(name) for name in source.columns]
    masses: list[dict[str, bool]] = [{} for _ in columns]
    for option, names in (("zero_mass", request.zero_mass), ("one_mass", request.one_mass)):
        for name in names:
            if folded(name) not in columns:
                raise ValueError(
                    f"--{option.replace('_', '-')} names {name!r}, which is not in --columns; "
                    f"choose among {', '.join(source.columns)}"
                )
            masses[columns.index(folded(name))][option] = True
    return masses


def _emission(
    emissions: tuple[str, ...], masses: list[dict[str, bool]], request: Request
) -> tuple[str, dict[str, Any]]:
    """The family's name and options, as `fit_hmm` takes them."""
    name = emissions[0]
    options: dict[str, Any] = {}
    if kinds := request.covariances:
        options["covariance_type"] = kinds[0] if len(kinds) == 1 else list(kinds)
    if len(emissions) == 1:
        options |= masses[0]
    elif len(set(emissions)) > 1 or any(masses):
        parts = [{"emission": own} | mass for own, mass in zip(emissions, masses, strict=True)]
        name, options = "independent", {"parts": parts}
    if request.components > 1:
        name, options = (
            "mixture",
            {"n_components": request.components, "components": name, **options},
        )
    return name, options


def fit_arguments(source: Source, request: Request) -> tuple[str, dict[str, Any]]:
    """The family's name, and the options of the fit."""
    by_column = _masses(source, request)
    emission, options = _emission(family_by_column(source, request), by_column, request)
    options |= {"seed": request.seed, "n_starts": request.starts, **request.formulas}
    for name in "stationary", "structure", "ends", "lags", "shared", "exposure":
        if value := getattr(request, name):
            options[name] = value
    return emission, options
