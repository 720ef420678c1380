"""Keys of a config that are each valid alone, and make no sense together."""

from typing import Any

from emlab.family import families
from emlab.study.config import FORMULA_KEYS, SHAPE_AXES, FitTable, Scenario, Timing
from emlab.study.errors import StudyError
from emlab.study.formulas import CHAIN_KEYS
from emlab.study.sources import DESIGN_AXES, Point, formula_axes
from emlab.study.validation import suggestion


def check_keys(scenario: Scenario, fit: FitTable, timing: Timing | None) -> None:
    """`fit` and `timing` are the study's tables with the scenario's own merged in."""
    _check_source(scenario)
    _check_families(scenario, fit)
    if timing:
        _check_timing(scenario, fit)
    if "variational" in fit.method:
        _check_variational(fit, timing)
    if scenario.random:
        _check_random(scenario)
    if scenario.data:
        _check_file(scenario, fit)
    else:
        _check_length(scenario)


def _check_source(scenario: Scenario) -> None:
    tables = sum(table is not None for table in (scenario.truth, scenario.random, scenario.data))
    if scenario.generator is None and tables != 1:
        raise StudyError(
            "give exactly one of [scenario.truth], [scenario.random], [scenario.data] and "
            "[scenario.generator]."
        )
    if scenario.generator is not None and (tables > 1 or scenario.data or scenario.has_own_model):
        raise StudyError(
            "a generator stands alone, or beside one HMM or mixture from [scenario.truth] or "
            "[scenario.random]. Remove the other table."
        )
    if scenario.covariates and (scenario.data or scenario.has_own_model):
        raise StudyError(
            "[scenario.covariates] draws them for an HMM or a mixture. Remove it; a data file's "
            "covariates are the columns that the fit's formulas name."
        )


def _check_families(scenario: Scenario, fit: FitTable) -> None:
    drawn = scenario.random.emission if scenario.random else None
    for key, names in {"fit.emission": fit.emission, "random.emission": drawn}.items():
        for name in names or []:
            if name not in families():
                raise StudyError(f"{key} {name!r} is no family. {suggestion(name, families())}")


def _check_timing(scenario: Scenario, fit: FitTable) -> None:
    if scenario.generator or scenario.has_own_model or any(fit.stationary):
        raise StudyError(
            "[timing] cannot go with a generator, a model of your own or fit.stationary. Remove "
            "it; every fit is timed anyway."
        )
    if scenario.data or fit.mode != ["matched"] or fit.states or fit.emission or fit.has_formulas:
        raise StudyError(
            "[timing] runs matched operations on the true model. Remove it, or remove "
            "[scenario.data] and fit.mode, fit.states, fit.emission and the fit's formulas."
        )


def _check_variational(fit: FitTable, timing: Timing | None) -> None:
    obstacles = {
        "fit.stationary": any(fit.stationary),
        "fit.structure": fit.structure,
        "fit.lags": any(fit.lags or []),
        "fit.intervals": fit.intervals,
        'timing.operations other than "em"': timing and timing.operations != ["em"],
    }
    for obstacle, is_there in obstacles.items():
        if is_there:
            raise StudyError(f'fit.method "variational" cannot go with {obstacle}. Remove one.')


def _check_random(scenario: Scenario) -> None:
    random = scenario.random
    assert random
    if random.ends and (random.model != "hmm" or formula_axes(scenario).keys() - {"ends"}):
        raise StudyError("random.ends is for an HMM with no covariates or lags. Remove one.")
    if random.effect and not any(getattr(random, key) for key in CHAIN_KEYS):
        raise StudyError(
            "random.effect is the size of a logit's slopes. Remove it, or add transition, "
            "start_formula or membership."
        )


def _check_file(scenario: Scenario, fit: FitTable) -> None:
    for axis in DESIGN_AXES:
        if getattr(scenario, axis) != Scenario.model_fields[axis].default:
            raise StudyError(f"{axis} describes simulated data. Remove it, or [scenario.data].")
    if not (fit.states and fit.emission):
        raise StudyError("a data file has no true shape. Set `states` and `emission` under [fit].")


def _check_length(scenario: Scenario) -> None:
    if scenario.ends_by_itself:
        if scenario.length or any(scenario.ragged) or scenario.covariates:
            raise StudyError(
                "this truth has ends, so it decides how long its sequences are. Remove length, "
                "ragged and covariates; `sequences` sets the size of the data."
            )
    elif scenario.length is None:
        raise StudyError("length is missing. Add `length = ...`, the steps in a sequence.")


def check_own_fit(truth: Any, point: Point, fit: FitTable) -> None:
    """For a truth that is a model of the user's, which only a generator's first draw may show."""
    name = type(truth).__name__
    if point["fit_method"] == "variational":
        raise StudyError(f"fit.method is for HMMs and mixtures, and the truth is a {name}.")
    for key in ("model", "options", *SHAPE_AXES, *FORMULA_KEYS):
        if getattr(fit, key):
            raise StudyError(f"fit.{key} is for HMMs and mixtures, and the truth is a {name}.")
    if point["start"] in ("data", "random") and not hasattr(truth, "initial"):
        raise StudyError(
            f"fit.start {point['start']!r} needs {name} to have a method initial(x, rng). Add "
            'one, or use "perturbed" or "truth".'
        )
