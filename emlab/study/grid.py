"""Expand a scenario's axes into cells, refusing any that make no sense before work begins."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from emlab.backends import FitSettings
from emlab.models import Model
from emlab.study.axes import named, shown
from emlab.study.config import FORMULA_AXES, SHAPE_AXES, FitTable, Random, Scenario, Study, Timing
from emlab.study.conflicts import check_keys, check_own_fit
from emlab.study.data import Recording, Simulation
from emlab.study.errors import StudyError
from emlab.study.families import with_imported
from emlab.study.own.generators import is_own_model
from emlab.study.own.processes import Process, process_of
from emlab.study.shapes import Shape, fitted_shape
from emlab.study.sources import (
    DESIGN_AXES,
    RANDOM_AXES,
    Origin,
    Point,
    Sources,
    formula_axes,
)
from emlab.study.validation import validate


@dataclass(frozen=True)
class Cell:
    """A point of a scenario's grid. Each backend runs it once per replicate."""

    origin: Origin
    labels: dict[str, Any]  # the fields of Labels that no backend or replicate changes
    fit: FitTable
    fit_options: dict[str, Any]
    well_specified: bool
    timing: Timing | None
    settings: FitSettings  # but for the seed, which each replicate has its own
    lags: int  # of the fitted model
    most_lags: int  # of the truth and of any model that the scenario fits

    @property
    def is_variational(self) -> bool:
        return self.labels["axes"].get("fit_method") == "variational"

    @property
    def source(self) -> Simulation | Recording:
        return self.origin.source


@dataclass(frozen=True)
class Grid:
    """A scenario with the study's settings merged in."""

    scenario: Scenario
    fit: FitTable
    timing: Timing | None
    axes: dict[str, list[Any]]
    process: Process | None

    @property
    def size(self) -> int:
        """An upper bound on its cells, since points that differ only in an idle axis are merged."""
        return math.prod(map(len, self.axes.values()))


def grid_of(study: Study, scenario: Scenario) -> Grid:
    fit = validate(FitTable, with_imported(study.fit.model_dump() | scenario.fit), "fit")
    random = scenario.random and validate(Random, with_imported(dict(scenario.random)), "random")
    truth = scenario.truth if scenario.has_own_model else with_imported(scenario.truth)
    scenario = scenario.model_copy(update={"random": random, "truth": truth})
    timing = study.timing
    if scenario.timing is not None:
        timing = validate(Timing, dict(timing or {}) | scenario.timing, "timing")
    check_keys(scenario, fit, timing)

    axes = {axis: getattr(scenario.random, axis, None) for axis in RANDOM_AXES}
    axes |= {axis: getattr(scenario, axis) for axis in DESIGN_AXES}
    of_truth, of_fit = formula_axes(scenario), _fitted_formula_axes(fit)
    taken = [*of_truth, *of_fit]
    if random:  # Otherwise `stay` is free to be the name of a generator's option.
        taken.append("stay")
    process = process_of(scenario, taken)
    axes |= of_truth
    axes |= process.axes if process else {}
    axes |= {f"fit_{axis}": getattr(fit, axis) for axis in SHAPE_AXES}
    axes |= of_fit
    axes["stationary"] = fit.stationary
    axes["fit_method"] = fit.method if "variational" in fit.method else None
    axes["mode"] = fit.mode
    axes["start"] = fit.start
    axes["tol"] = [False if tol is None else tol for tol in fit.tol]
    axes["operation"] = timing.operations if timing else ["fit"]
    axes["threads"] = scenario.threads or study.threads
    filled = {axis: values or [None] for axis, values in axes.items()}
    return Grid(scenario, fit, timing, filled, process)


def cells_of(grid: Grid, seed: int, folder: Path) -> Iterator[Cell]:
    """`folder` is where a data file's relative path starts."""
    scenario = grid.scenario
    # A cell's name has the axes that vary, and the method wherever it is not always EM.
    varied = [a for a, values in grid.axes.items() if len(values) > 1 or a == "fit_method"]
    further = ["stay", *(grid.process.axes if grid.process else ()), "stationary", "tol"]
    further += ["fit_method", *formula_axes(scenario), *_fitted_formula_axes(grid.fit)]
    formulas, ordered = _fitted_formulas(grid.fit), _order_matters(grid.fit)
    sources = Sources(scenario, grid.process, seed, folder, formulas, ordered)
    seen = set()
    for values in itertools.product(*grid.axes.values()):
        point = _with_random_truth(dict(zip(grid.axes, values, strict=True)), scenario)
        origin = sources.at(point)
        facts = origin.facts
        point = _with_fit(point, facts, grid, origin)
        in_full, point = point, {axis: shown(value) for axis, value in point.items()}
        if (identity := repr(point)) in seen:
            continue
        seen.add(identity)

        applies = {axis: value for axis, value in point.items() if value is not None}
        if point["mode"] == "default":
            del applies["start"]
        labels = {
            "scenario": scenario.name,
            "cell": ", ".join(
                [scenario.name, *named({a: applies[a] for a in varied if a in applies})]
            ),
            "thread_setting": str(point["threads"]),
            **{axis: point[axis] for axis in ("operation", "mode", "start", "separation", "band")},
            **{axis: point[axis] for axis in DESIGN_AXES},
            **facts,
            "axes": {axis: applies[axis] for axis in further if axis in applies},
        }
        if not scenario.random and type(own := applies.get("generator_separation")) in (int, float):
            labels["separation"] = own  # The built-in column is free, and users look there.
        yield _cell(origin, labels, in_full, grid)


def _fitted_formula_axes(fit: FitTable) -> dict[str, list[Any]]:
    return {f"fit_{axis}": values for axis in FORMULA_AXES if (values := getattr(fit, axis))}


def _fitted_formulas(fit: FitTable) -> list[str]:
    """All that a table names, in its keys and in the options of its family."""
    formulas = [f for axis in FORMULA_AXES if axis != "lags" for f in getattr(fit, axis) or []]
    for options in _family_options(fit):
        formulas += [options["regression"]] if options.get("regression") else []
        formulas += [f"~ `{options['exposure']}`"] if options.get("exposure") else []
    return formulas


def _order_matters(fit: FitTable) -> bool:
    """It does to a chain, and to a mixture that has lags."""
    lags = [*(fit.lags or []), *(options.get("lags") for options in _family_options(fit))]
    return fit.model != "mixture" or any(lags)


def _family_options(fit: FitTable) -> list[dict[str, Any]]:
    """The table of the fitted family, and that of each of its parts."""
    parts = fit.options.get("parts")
    tables = [fit.options, *(parts if isinstance(parts, list) else [])]
    return [table for table in tables if isinstance(table, dict)]


def _with_random_truth(point: Point, scenario: Scenario) -> Point:
    """Blank a random truth's axes that have no effect here, so that no trial runs twice."""
    if point["emission"] not in ("gaussian", "mixture"):
        point["covariance_type"] = None
    if scenario.random and scenario.random.model == "mixture":
        point["stay"] = point["band"] = None
    return point


def _with_fit(point: Point, facts: dict[str, Any], grid: Grid, origin: Origin) -> Point:
    """Likewise for the axes of the fit, and give the start its default."""
    fit = grid.fit
    if point["mode"] == "default":
        point["start"] = "own"
    elif point["start"] is None:
        reshaped = fit.model or fit.has_formulas or any(getattr(fit, axis) for axis in SHAPE_AXES)
        point["start"] = "data" if reshaped or origin.truth is None else "perturbed"
    if point["mode"] == "default" or grid.timing:
        point["tol"] = None
    if (point["fit_emission"] or facts["emission"]) not in ("gaussian", "mixture"):
        point["fit_covariance_type"] = None
    if (fit.model or facts["model"] or "hmm") != "hmm" or grid.timing:
        point["stationary"] = None
    return point


def _cell(origin: Origin, labels: dict[str, Any], point: Point, grid: Grid) -> Cell:
    if is_own_model(origin.truth):
        check_own_fit(origin.truth, point, grid.fit)
        shape = Shape(dict.fromkeys(("fit_states", "fit_emission", "fit_covariance_type")))
    else:
        shape = fitted_shape(origin, labels, point, grid.fit)
    settings = FitSettings(
        stationary=bool(point["stationary"]),
        shared_start=point["mode"] == "matched",
        tol=None if point["tol"] is False else point["tol"],
        max_iter=grid.fit.max_iter,
        structure=grid.fit.structure,
    )
    true_lags = origin.truth.emission.lags if isinstance(origin.truth, Model) else 0
    most_lags = max(true_lags, shape.lags, *(grid.fit.lags or []))
    if most_lags >= labels["length"]:
        raise StudyError(
            f"{most_lags} lags leave nothing of a sequence of length {labels['length']}."
        )
    formulas = {column: shown(value) for column, value in shape.formulas.items()}
    labels = labels | shape.labels | {"axes": formulas | labels["axes"]}
    fitted = shape.keywords, shape.well_specified
    return Cell(origin, labels, grid.fit, *fitted, grid.timing, settings, shape.lags, most_lags)
