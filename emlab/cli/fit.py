"""`emlab fit`: from a user's file to a model, decoded states and a report."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from emlab.cli import data_options as shared
from emlab.importing import lasting_imports


def _covariates(metavar: str, text: str, *flags: str) -> Any:
    return shared.option(metavar, text, "Covariates, by formulas such as '~ depth + site'", *flags)


@shared.in_own_words
def fit(
    data: shared.DataPath,
    columns: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAMES",
            help="The observed columns, with commas between. Needed unless a formula is given.",
            show_default=False,
        ),
    ] = None,
    emission: Annotated[
        str,
        typer.Option(
            metavar="FAMILY",
            help="gaussian, poisson, categorical, gamma, student_t, ...; or one for each column.",
        ),
    ] = "gaussian",
    states: Annotated[
        str | None, typer.Option(metavar="N", help="How many, or a range such as 1-5 to choose.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Where results go.", show_default="results/<data>"),
    ] = None,
    criterion: Annotated[
        Literal["bic", "aic", "icl", "held_out"], typer.Option(help="Chooses within a range.")
    ] = "bic",
    model: Annotated[
        Literal["hmm", "mixture"], typer.Option(help="In a mixture the rows' order plays no part.")
    ] = "hmm",
    covariance: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TYPES",
            help="full, diag, spherical or tied; or several, or all, to choose.",
            show_default="full",
        ),
    ] = None,
    components: Annotated[
        int, typer.Option(min=1, max=100, help="Make each state a mixture of this many.")
    ] = 1,
    symbols: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="Every symbol of a categorical column."),
    ] = None,
    zero_mass: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="Columns in which exactly 0 has its own probability."),
    ] = None,
    one_mass: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="Likewise for exactly 1, in beta columns."),
    ] = None,
    stationary: shared.Stationary = False,
    structure: Annotated[
        str | None,
        typer.Option(
            metavar="MOVES",
            help="left_to_right, or the moves allowed from each state, such as 110,011,001.",
        ),
    ] = None,
    ends: Annotated[
        bool, typer.Option("--ends", help="Give each state a probability that the sequence ends.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, help="For the choice of starting points.")] = 0,
    starts: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=100_000,
            metavar="N",
            help="Try exactly this many starting points.",
            show_default="until the best can be trusted",
        ),
    ] = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Fit Parquet data on this Dask scheduler's workers."),
    ] = None,
    transition: Annotated[str | None, _covariates("FORMULA", "For the moves of a chain.")] = None,
    start: Annotated[str | None, _covariates("FORMULA", "For each sequence's first state.")] = None,
    membership: Annotated[str | None, _covariates("FORMULA", "For a mixture's weights.")] = None,
    regression: Annotated[str | None, _covariates("FORMULA", "For each state's mean.")] = None,
    lags: Annotated[int | None, _covariates("N", "The mean follows the N rows before.")] = None,
    shared_terms: Annotated[
        list[str] | None,
        _covariates("TERMS", "Terms, or lags, that all states have in common.", "--shared"),
    ] = None,
    exposure: Annotated[
        str | None, _covariates("NAME", "A column to which mean counts are proportional.")
    ] = None,
    sequence: shared.Sequence = None,
    time: shared.Time = None,
    step: shared.Step = None,
    known_states: shared.Known = None,
    encoding: shared.Encoding = None,
    separator: shared.Separator = None,
    decimal: shared.Decimal = None,
    missing: shared.Missing = None,
    blank_rows: shared.BlankRows = None,
    header: shared.Header = None,
    worksheet: shared.Worksheet = None,
) -> None:
    """Fit a model to your own file. Writes model.json, states.csv and report.html."""
    with lasting_imports():
        from emlab.analysis.fitting import fit_file
        from emlab.analysis.folder import check_destination
        from emlab.analysis.request import MAX_STATES, Request
        from emlab.analysis.source import Source
        from emlab.analysis.streaming import fit_stream
        from emlab.emissions.gaussian.family import COVARIANCE_TYPES

    style = shared.style(encoding, separator, decimal, missing, blank_rows, header, worksheet)
    source = Source(data, shared.names(columns), sequence, time, known_states, style, step)
    kinds = shared.names([text.lower() for text in covariance or ()])
    formulas = {
        "regression": regression,
        "transition": transition,
        "start": start,
        "membership": membership,
    }
    request = Request(
        emissions=shared.names([emission.lower().replace("-", "_")]),
        states=() if states is None else _counts(states, MAX_STATES),
        model=model,
        covariances=COVARIANCE_TYPES if kinds == ("all",) else tuple(dict.fromkeys(kinds)),
        components=components,
        symbols=shared.names(symbols),
        zero_mass=shared.names(zero_mass),
        one_mass=shared.names(one_mass),
        stationary=stationary,
        structure=None if structure is None else _structure(structure),
        ends=ends,
        formulas={name: text for name, text in formulas.items() if text is not None},
        lags=lags or 0,
        shared=_terms(shared_terms or []),
        exposure=exposure,
        criterion=criterion,
        seed=seed,
        starts=starts,
    )
    out = out or Path("results", data.stem)
    check_destination(out, ("model.json", "states.csv", "report.html"), [data])
    with _connected(scheduler):
        streamed = fit_stream(source, request, on_cluster=scheduler is not None)
        shared.finish(streamed or fit_file(source, request, meanwhile=shared.import_report), out)


@contextmanager
def _connected(scheduler: str | None) -> Iterator[None]:
    """Within this, Dask's work goes to the scheduler, if there is one."""
    if scheduler is None:
        yield
        return
    from emlab.study.executors import dask_client

    with dask_client(scheduler) as client, client.as_current():
        import dask

        with dask.config.set(scheduler=client):
            yield


def _structure(text: str) -> str | tuple[tuple[bool, ...], ...]:
    """The name left_to_right, or the mask in a text such as "110,011,001"."""
    if re.fullmatch(r"left.to.right", text.strip().lower()):
        return "left_to_right"
    rows = re.split(r"[\s,;]+", text.strip())
    if not all(re.fullmatch("[01]+", row) and len(row) == len(rows) for row in rows):
        raise ValueError(
            f"--structure is {text[:80]!r}; give left_to_right, or for each state a row with a 0 "
            "or a 1 for each state that it might move to, such as 110,011,001"
        )
    return tuple(tuple(digit == "1" for digit in row) for row in rows)


def _terms(values: list[str]) -> tuple[str, ...]:
    """Terms with commas between. A comma inside brackets, as in poly(x, 2), is part of a term."""
    terms = [""]
    for part in ",".join(values).split(","):
        terms[-1] += part
        if sum(map(terms[-1].count, "([")) > sum(map(terms[-1].count, ")]")):
            terms[-1] += ","
        else:
            terms.append("")
    return tuple(filter(None, map(str.strip, terms)))


def _counts(text: str, limit: int) -> tuple[int, ...]:
    """The numbers in "3", "1-5" or "2,4,8"."""
    counts: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[-–]\s*(\d{1,9})\s*)?", part)
        if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]) <= limit:
            raise ValueError(
                f"--states is {text!r}; give a number from 1 to {limit}, or a range such as 1-5"
            )
        counts.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return tuple(sorted(counts))
