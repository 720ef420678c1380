"""A trial that fits: the backend runs, then the referee judges what it returned."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emlab.backends import Backend
from emlab.backends.answers import checked, checked_model, checked_step
from emlab.models import Model
from emlab.models.structure import with_structure
from emlab.study.errors import failure
from emlab.study.formulas import is_within
from emlab.study.own.metrics import own_measures
from emlab.study.problem import Problem, Trajectory
from emlab.study.record import Details, Measures, Outcome
from emlab.study.stopping import StoppingRule, levelled_off
from emlab.study.trial import Trial

# A fall counts from this share of the likelihood's size; below it lies the arithmetic's noise.
FALL_TOLERANCE = {"float64": 1e-11, "float32": 1e-5}
MAX_STORED_ESTIMATES = 2000
_STATIONARY_WITHIN = 1e-5  # of each probability, which float32 can meet


@dataclass
class Attempt:
    """What a backend has produced so far. It is kept when the backend fails midway."""

    trajectory: Trajectory
    reported: list[float] = field(default_factory=list)
    measures: dict[str, Any] = field(default_factory=dict)
    extras: Mapping[str, Any] = field(default_factory=dict)


def run_fit(trial: Trial, backend: Backend, problem: Problem, warm: bool) -> Outcome:
    """`warm` says that the backend has already met this kind of work in this process."""
    # These call the user's generator and model, whose mistakes are no failure of the backend's.
    start, true_scores = problem.start(trial.labels.start, trial.seed), problem.true_scores
    attempt = Attempt(problem.trajectory(trial.fit.audit and backend.is_em))
    run = _stepwise if backend.fit_operation(trial.labels.mode) == "em" else _whole
    model = None
    verdict: dict[str, Any] = {"status": "ok"}
    try:
        with backend.using(trial.settings):
            fitted = run(trial, backend, problem, start, attempt, warm)
        _check_constraints(fitted, start, problem)
        model = fitted
    except Exception as error:
        verdict = failure(error)
    if verdict["status"] in ("unsupported", "out_of_memory"):
        return Outcome(Measures(**verdict))

    measures, trace = attempt.measures, attempt.trajectory.trace
    measures |= {f"true_{name}": score for name, score in true_scores.items()}
    measures[f"search_{problem.objective}"] = problem.search() if trial.fit.search else None
    details: dict[str, Any] = {"trace": trace, "reported_trace": attempt.reported}
    if np.isfinite(trace).sum() > 1:
        measures |= _judge_trace(attempt, backend, trial, problem)
        if audit := attempt.trajectory.audit():
            table = {name: [float(row[name]) for row in audit] for name in audit[0]}
            details["audit"] = table
            measures["min_q_gain"] = float(np.fmin.reduce(table["q_gain"]))  # fmin skips NaN
            measures["max_q_shortfall"] = float(np.fmax.reduce(table["q_shortfall"]))

    if model is not None:
        scores = problem.scores_of_fit(model)
        heights = [scores[name] or 0.0 for name in ("log_likelihood", problem.objective)]
        if not np.isfinite(heights).all():
            model = None
            verdict = {
                "status": "failed",
                "message": "The fitted model's likelihood is not finite.",
            }
    if model is None:
        if measures.get("monotone"):  # it never fell, but it did not finish either
            measures["monotone"] = None
        return Outcome(Measures(**measures | verdict), Details(**details))

    if reason := measures["stop_reason"]:
        noise = measures.get("fall_tolerance", 0.0)
        measures["capped"] = reason == "max_iter" and not levelled_off(trace, noise)
    measures["heldout_observations"] = problem.heldout_observations
    model, found, arrays = problem.judge(model, trial)
    measures |= scores | found
    if len(arrays.get("estimates", {}).get("parameter", ())) > MAX_STORED_ESTIMATES:
        del arrays["estimates"]
    blocks = found.get("block_errors", ())
    measures["metrics"] = own_measures(trial, model, problem.data, attempt.extras, blocks)
    return Outcome(Measures(**measures | verdict), Details(**details, **arrays))


def _stepwise(
    trial: Trial, backend: Backend, problem: Problem, start: Model, attempt: Attempt, warm: bool
) -> Model:
    """Step until a rule says to stop, then time the library's own loop for as many steps."""
    x, lengths, trajectory = problem.data.x, problem.data.lengths, attempt.trajectory
    more = problem.data.keywords(start)
    warmup = None if warm else backend.prepare("em", start, x, lengths, **more).timed()[0]
    trajectory.follow(start)
    noise = _fall_tolerance(trajectory.trace[0], backend.precision("matched"), problem)
    rule, reason = StoppingRule(trial.settings.tol, noise), "max_iter"
    for raw in itertools.islice(backend.steps(start, x, lengths, **more), trial.settings.max_iter):
        step = checked_step(raw, start)
        trajectory.follow(step.model)
        attempt.extras = step.extras
        if step.reported is not None:
            attempt.reported.append(step.reported)
        if not np.isfinite(trajectory.trace[-1]):
            return step.model
        converged = backend.has_converged(trajectory.models)
        if converged is None:
            converged = rule.converged(trajectory.trace[-1] - trajectory.trace[-2])
        if converged:
            reason = "converged"
            break

    n_iter = len(trajectory.trace) - 1
    seconds, _ = backend.prepare("em", start, x, lengths, n_iter=n_iter, **more).timed()
    attempt.measures |= _effort(n_iter, reason, seconds, warmup)
    attempt.measures["seconds_per_iteration"] = seconds / n_iter
    return checked_model(backend.final_estimate(trajectory.models), start)


def _whole(
    trial: Trial, backend: Backend, problem: Problem, start: Model, attempt: Attempt, warm: bool
) -> Model:
    """The library's own loop and stopping rule; in default mode also its own start and priors.

    There is no time per iteration: the time covers the initialisation and every start, and the
    count covers only the start that won.
    """
    x, lengths, trace = problem.data.x, problem.data.lengths, attempt.trajectory.trace
    call = backend.prepare(
        "fit", start, x, lengths, seed=trial.seed, **problem.data.keywords(start)
    )
    warmup = None if warm else call.timed()[0]
    seconds, raw = call.timed()
    fitted = checked("fit", call.read(raw), start, x)
    for model in fitted.models:
        attempt.trajectory.follow(model)
    attempt.reported += fitted.reported
    attempt.extras = fitted.extras

    reason = {True: "converged", False: "max_iter", None: None}[fitted.converged]
    if fitted.converged and len(trace) > 1 and backend.is_em:
        noise = _fall_tolerance(trace[0], backend.precision(trial.labels.mode), problem)
        if trace[-1] - trace[-2] < -noise:  # libraries take a fall for convergence
            reason = "decreased"
    attempt.measures |= _effort(fitted.n_iter, reason, seconds, warmup)
    return fitted.model


def _check_constraints(model: Any, start: Any, problem: Problem) -> None:
    """An estimate from a wider model than was asked for would win unfairly."""
    if problem.structure and not is_within(model, with_structure(start, problem.structure)):
        raise ValueError("its chain has starts or moves that fit.structure rules out")
    if problem.stationary:
        drift = abs(model.start @ model.transition - model.start).max()
        if drift > _STATIONARY_WITHIN:
            raise ValueError("its start is not the stationary distribution of its transitions")


def _effort(
    n_iter: int | None, reason: str | None, seconds: float, warmup: float | None
) -> dict[str, Any]:
    return {
        "n_iter": None if n_iter is None else int(n_iter),
        "stop_reason": reason,
        "converged": reason and reason == "converged",
        "seconds": seconds,
        "repeats": 1,
        "warmup_seconds": warmup,
    }


def _fall_tolerance(log_likelihood: float, precision: str, problem: Problem) -> float:
    # Terms of both signs can cancel in the total, and their rounding errors do not.
    return FALL_TOLERANCE[precision] * max(abs(log_likelihood), problem.n_values)


def _judge_trace(
    attempt: Attempt, backend: Backend, trial: Trial, problem: Problem
) -> dict[str, Any]:
    # A step to a likelihood that is not finite is a failure, which the status records.
    trace = np.array(attempt.trajectory.trace)
    finite = trace[np.isfinite(trace)]
    tolerance = _fall_tolerance(finite.max(), backend.precision(trial.labels.mode), problem)
    misreported = [abs(own - true) for own, true in zip(attempt.reported, trace, strict=False)]
    measures = {
        "fall_tolerance": float(tolerance),
        "score_error": float(np.max(misreported)) if misreported else None,
    }
    if not backend.is_em:  # It makes no promise to climb.
        return measures
    falls = -np.diff(finite)
    falls = falls[falls > tolerance]
    return measures | {
        "monotone": not len(falls),
        "n_falls": len(falls),
        "largest_fall": float(falls.max(initial=0.0)),
    }
