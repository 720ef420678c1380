"""The cases of features.py that use a model or a fit, or read data."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from feature_inputs import (
    FIT,
    UPDATES,
    Call,
    Case,
    after_updates,
    hmmlearn_at_truth,
    pieces,
    with_covariates,
)
from matplotlib.figure import Figure
from problems import Problem, plain

import emlab as em
from emlab.diagnostics.entries import Entries
from emlab.diagnostics.profile import Profiles


def inference(n_rows: int) -> Iterator[Case]:
    """What is asked of a plain model."""
    problem, lengths = plain("gaussian", n_rows), pieces(n_rows)
    x, model, peer = problem.x, problem.truth, hmmlearn_at_truth(problem)
    sequences = np.split(x, np.cumsum(lengths)[:-1])
    pairs: dict[str, tuple[Call, Call]] = {
        "`sample`": (partial(model.sample, n_rows, 0), partial(peer.sample, n_rows)),
        "`log_density`": (partial(model.log_density, x), partial(peer._compute_log_likelihood, x)),
        "`log_likelihood`, per sequence": (
            partial(model.log_likelihood, x, lengths, per_sequence=True),
            lambda: [peer.score(sequence) for sequence in sequences],
        ),
        "`decode`, by posterior": (
            partial(model.decode, x, method="posterior"),
            partial(peer.decode, x, algorithm="map"),
        ),
    }
    yield from (Case(name, problem, *pair) for name, pair in pairs.items())
    ending = em.HMM(model.start, 0.95 * model.transition, model.emission, ends=[0.05] * 3)
    calls: dict[str, Call] = {
        "`filter`": partial(model.filter, x),
        "`forward_backward`, γ": lambda: model.forward_backward(x).gamma,
        "`forward_backward`, ξ": lambda: model.forward_backward(x).xi,
        "`forward_backward`, log α": lambda: model.forward_backward(x).log_alpha,
        "`forecast`, 23 means": lambda: model.forecast(x, 23).mean,
        "`forecast`, 23 quantiles": lambda: model.forecast(x, 23).quantile(0.9),
        "`sample_posterior`, 3 paths": partial(model.sample_posterior, x, n_paths=3, seed=0),
        "`sample_sequences`": partial(ending.sample_sequences, n_rows // 20, 0),
        "`save` and `load_model`": partial(_round_trip, model, em.load_model),
        "`to_hmmlearn` and back": lambda: em.from_hmmlearn(em.to_hmmlearn(model)),
        "`to_pomegranate` and back": lambda: em.from_pomegranate(em.to_pomegranate(model)),
    }
    yield from (Case(name, problem, call) for name, call in calls.items())
    mixture = plain("gaussian", n_rows, "none")
    elbo = partial(mixture.truth.elbo, mixture.x, mixture.truth.posterior(mixture.x))
    yield Case("`Mixture.elbo`", mixture, elbo)


def _round_trip(model: Any, load: Callable[[Path], object]) -> None:
    with TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.json"))
        load(path)


def inference_with_covariates(n_rows: int) -> Iterator[Case]:
    """What is asked of a model with a formula, or with lags."""
    problems = with_covariates(n_rows)
    frame = pd.DataFrame(np.random.default_rng(5001).normal(size=(n_rows, 2)), columns=["u", "v"])
    for name in "transition", "regression", "lags":
        problem = problems[name]
        model, data = problem.truth, problem.x
        calls: dict[str, Call] = {
            "`decode`": partial(model.decode, data),
            "`sample`": partial(model.sample, n_rows, 0, frame),
            "`forecast`, 23 quantiles": partial(_quantiles_ahead, problem, frame[:23]),
            "`pseudo_residuals`": partial(em.pseudo_residuals, model, data),
        }
        yield from (Case(f"{what}, {name}", problem, call) for what, call in calls.items())
    for name, method in (
        ("transition", "transition_at"),
        ("transition", "long_run_at"),
        ("membership", "start_at"),
    ):
        problem = problems[name]
        yield Case(
            f"`{method}`, every row", problem, partial(getattr(problem.truth, method), frame)
        )


def _quantiles_ahead(problem: Problem, future: pd.DataFrame) -> object:
    return problem.truth.forecast(problem.x, len(future), covariates=future).quantile(0.9)


def diagnostics(n_rows: int) -> Iterator[Case]:
    """What is asked of a fit. It keeps what it has worked out, so each call gets a fresh copy."""
    problem = plain("gaussian", n_rows)
    fit = after_updates(problem, keep_models=True)

    def of_fit(name: str, ask: Callable[[em.Fit], object], needs: int = 1) -> Case:
        return Case(name, problem, lambda: ask(replace(fit)), needs=needs)

    size = fit.n_parameters
    yield of_fit("`summary`", lambda fit: fit.summary(), size)
    yield of_fit("`cov`", lambda fit: fit.cov(), size)
    yield of_fit("`interval`, dwell times", lambda fit: fit.interval(_dwell_times), size)
    yield of_fit(
        "`summary`, 7 bootstrap fits",
        lambda fit: fit.summary(method="bootstrap", n_boot=7),
        size + 7 * FIT,
    )
    yield of_fit("`residuals`, forecast", lambda fit: fit.residuals())
    yield of_fit("`residuals`, ordinary", lambda fit: fit.residuals("ordinary"))
    yield of_fit("`icl`", lambda fit: fit.icl)
    yield of_fit("A fit as text", repr)
    yield of_fit(f"`audit`, {UPDATES} steps", lambda fit: em.audit(fit.models, problem.x), UPDATES)

    for name in "transition", "regression":
        own = with_covariates(n_rows)[name]
        fitted = after_updates(own)
        summarize = partial(em.summarize, fitted.model, own.x)
        yield Case(f"`summarize`, {name}", own, summarize, needs=fitted.n_parameters)

    # Which entries of a summary need a profile is a matter of chance, so here one is asked for.
    entries = Entries(fit.solution)
    entry, fixed = entries.names().index("transition[0,1]"), entries.fixed(fit.problem, None)
    profiles = Profiles(fit.problem, entries, fixed, z=1.96)
    profile = partial(profiles.interval, entry, error=np.sqrt(0.1 / n_rows))
    yield Case("One profile interval", problem, profile, needs=2 * FIT)


def _dwell_times(model: Any) -> Any:
    return model.mean_dwell_times


def posteriors(n_rows: int) -> Iterator[Case]:
    """What is asked of a variational fit. None of it reads the data."""
    problem = plain("gaussian", n_rows)
    fit: Any = _variational_fit()
    calls: dict[str, Call] = {
        "Variational `summary`": fit.summary,
        "Variational `interval`, 2,000 draws": partial(fit.interval, _dwell_times),
        "`save` and `load_posterior`": partial(_round_trip, fit.posterior, em.load_posterior),
    }
    yield from (Case(name, problem, call) for name, call in calls.items())


@cache
def _variational_fit() -> em.Fit:
    return plain("gaussian", 317).fit(method="variational", n_starts=1)


def plots(n_rows: int) -> Iterator[Case]:
    """Each is saved as a PNG. The peer is Matplotlib by itself, with one line of 317 points."""
    problem, problems = plain("gaussian", n_rows), with_covariates(n_rows)
    fit, x = after_updates(problem), problem.x
    fits = {
        name: after_updates(problems[name]) for name in ("transition", "membership", "regression")
    }
    arguments = {
        "states": (fit.model, x),
        "posterior": (fit.model, x),
        "densities": (fit.model, x),
        "transitions": (fit.model,),
        "trace": (fit,),
        "residuals": (fit.residuals(),),
        "selection": (_selection(),),
        "transition_curves": (fits["transition"],),
        "long_run_curves": (fits["transition"],),
        "membership_curves": (fits["membership"],),
        "regression_curves": (fits["regression"],),
    }
    line = partial(_as_png, lambda ax: ax.plot(x[:317, 0]))
    for name, own in arguments.items():
        draw = partial(_plot, name, *own)
        yield Case(f"`plot.{name}`", problem, partial(_as_png, draw), line)


def _plot(name: str, subject: Any, *rest: Any, ax: Any) -> None:
    """A fit is copied, so that the standard errors behind a curve's band are timed too."""
    fresh = replace(subject) if isinstance(subject, em.Fit) else subject
    getattr(em.plot, name)(fresh, *rest, ax=ax)


@cache
def _selection() -> Any:
    return em.select_states(plain("gaussian", 317).x, 3, folds=0)


def _as_png(draw: Callable[..., object]) -> None:
    figure = Figure()
    draw(ax=figure.subplots())
    figure.savefig(BytesIO())


def reading(n_rows: int) -> Iterator[Case]:
    """A table of interleaved sequences with times, from a frame and from a file."""
    problem, rows = plain("gaussian", n_rows), np.arange(n_rows)
    frame = pd.DataFrame(problem.x.round(4), columns=list("abc"))
    frame["id"], frame["step"] = np.array([f"unit {i}" for i in range(13)])[rows % 13], rows // 13
    columns = list("abc")

    def grouped(table: pd.DataFrame) -> object:
        ordered = table.sort_values(["id", "step"])
        return ordered[columns].to_numpy(), ordered.groupby("id").size()

    build = partial(em.Data, frame, columns=columns, sequence="id", time="step")
    yield Case("`Data`, from a frame", problem, build, partial(grouped, frame))
    with TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "table.csv"), index=False)
        read = partial(em.read_data, path, columns, "id", "step")
        yield Case("`read_data`", problem, read, lambda: grouped(pd.read_csv(path)))


GROUPS = inference, inference_with_covariates, diagnostics, posteriors, plots, reading
