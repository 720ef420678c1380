"""Where a scenario's data comes from at each point of its grid, and what is known about it."""

import hashlib
import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from emlab.backends.extensions import plain_name
from emlab.diagnostics.own.vector import parameters_of
from emlab.models import Model
from emlab.study.axes import shown
from emlab.study.config import FORMULA_AXES, Scenario
from emlab.study.covariates import Drawn, reference_covariates
from emlab.study.data import (
    OUTLIER_SIDES,
    Dataset,
    Recording,
    Simulation,
    read_data_file,
    recording_of,
    shape_of,
)
from emlab.study.errors import StudyError
from emlab.study.formulas import (
    asked_keywords,
    simplified,
    with_learned_designs,
    with_learned_options,
)
from emlab.study.own.generators import is_own_model, plain_model
from emlab.study.own.processes import Process
from emlab.study.seeds import digest
from emlab.study.truths import RandomTruth
from emlab.study.validation import located

MAX_OBSERVATIONS = 100_000_000  # in one trial
MAX_VALUES = 1_000_000_000  # observations times states or features, whichever is more

RANDOM_AXES = ("emission", "covariance_type", "states", "features", "separation", "stay", "band")
DESIGN_AXES = ("sequences", "length", "ragged", "missing", "outliers")

_SYMBOL_ROWS, _SYMBOL_DRAWS = 10_000, 50  # How far a generator is sampled to learn its alphabet.

Point = dict[str, Any]  # a value for each axis; None where it is unset or does not apply


def formula_axes(scenario: Scenario) -> dict[str, list[Any]]:
    """A random truth's further axes, if it sets any. Unset ones leave their names free."""
    keys = (*FORMULA_AXES, "effect", "ends")
    return {key: values for key in keys if (values := getattr(scenario.random, key, None))}


@dataclass(frozen=True)
class Origin:
    """A source of data, and what a look at it has shown."""

    source: Simulation | Recording
    truth: Any  # that of the first replicate, or None
    recipe: Any  # all that decides the data, apart from the replicate and the user's code
    x: Any = None  # data of its kind; None where the truth can give some
    covariates: Any = None  # likewise, a DataFrame from which the fit's formulas learn
    file: Any = None  # the `DataFile` of a recording, by which messages name a line

    @property
    def facts(self) -> dict[str, Any]:
        """Fields of `Labels`."""
        source, truth = self.source, self.truth
        facts = dict.fromkeys(("model", "emission", "covariance_type", "states"))
        if isinstance(truth, Model):
            facts |= _shape(truth)
        else:
            facts["model"] = None if truth is None else type(truth).__name__
            facts["features"] = math.prod(getattr(self.x, "shape", ())[1:])
        if isinstance(source, Simulation):
            return facts | {
                "length": source.length,
                "n_observations": source.sequences * source.length,
            }
        x, lengths = source.train.x, source.train.lengths
        return facts | {
            "sequences": len(lengths),
            "length": round(lengths.mean()),
            "ragged": bool(np.ptp(lengths)),
            "n_observations": len(x),
            "missing": float(np.isnan(x).mean()),
        }


def _shape(truth: Model) -> dict[str, Any]:
    emission = truth.emission
    return {
        "model": truth.kind,
        "emission": plain_name(emission.name),
        "covariance_type": emission.options.get("covariance_type"),
        "states": emission.n_states,
        "features": emission.n_features,
    }


@dataclass
class Sources:
    """Makes a scenario's origins. Each file is read once, and each truth drawn once."""

    scenario: Scenario
    process: Process | None
    seed: int
    folder: Path  # where a data file's relative path starts
    formulas: list[str]  # all that the scenario fits, whose columns are read from a file
    ordered: bool  # whether the order of the rows matters to any of its fits
    _bases: dict[str, Any] = field(default_factory=dict)
    _looked_at: dict[Any, Origin] = field(default_factory=dict)

    @property
    def _covariates(self) -> Drawn:
        return tuple(self.scenario.covariates.items())

    def at(self, point: Point) -> Origin:
        scenario = self.scenario
        symbols = scenario.data is not None and point["fit_emission"] == "categorical"
        axes = [point[axis] for axis in (*RANDOM_AXES, *formula_axes(scenario))]
        drawn = digest(self.seed, scenario.name, axes, symbols)
        if drawn not in self._bases:
            self._bases[drawn] = self._base(point, symbols)
        base = self._bases[drawn]
        if isinstance(base, Origin):
            return base

        design = {axis: point[axis] for axis in DESIGN_AXES}
        if scenario.ends_by_itself:
            design["length"] = _mean_length(base)
        check_size(design["sequences"] * design["length"], base.n_states if base else 1)
        design["outlier_size"] = scenario.outlier_size
        name = digest(drawn, point["sequences"], point["length"], point["ragged"])
        family = base and plain_name(base.emission.name)
        source = Simulation(name, base, **design, family=family, covariates=self._covariates)
        recipe = design | {"name": name, "truth": base and base.to_dict()}
        if scenario.covariates:
            # The truth counts as it was written, since what formulas learn is rounded by machine.
            recipe |= scenario.model_dump(include={"covariates", "truth"})
        if random := scenario.random:
            # A drawn truth's last digits depend on the machine, so it counts by how it was drawn.
            recipe["truth"] = random.model_dump(include={"model", "options"})
            if formula_axes(scenario):
                recipe["formulas"] = [list(formula_axes(scenario)), random.shared]
            if random.redraw:
                source, recipe["redraw"] = replace(source, redraw=self._random(point)), True
        origin = Origin(source, base, recipe, None, reference_covariates(self._covariates))
        if self.process:
            origin = self._generated(source, recipe, self.process, point)
        _check_damage(origin, point)
        return origin

    def _base(self, point: Point, symbols: bool) -> Model | Origin | None:
        """The scenario's truth, if it has one; or a file, which no other axis changes."""
        scenario = self.scenario
        if scenario.data:
            with located("data"):
                file = read_data_file(scenario.data, self.folder, symbols)
                heldout = scenario.data.heldout
                read = recording_of(file, heldout, symbols, self.formulas, self.ordered)
            return Origin(read, None, read.name, read.whole.x, read.whole.covariates, file)
        if scenario.random:
            recipe = self._random(point)
            try:
                return recipe.draw(0 if scenario.random.redraw else None)
            except ValueError as error:
                emission = point["emission"]
                raise StudyError(f"random: cannot draw a {emission} model: {error}") from None
        if scenario.truth is None or scenario.has_own_model:
            return None
        with located("truth"):
            frame = reference_covariates(self._covariates)
            if scenario.generator and frame is None:  # It may return the covariates itself.
                return plain_model(scenario.truth)
            truth = plain_model(with_learned_designs(scenario.truth, frame))
            # This raises if the truth reads a covariate that the scenario does not draw.
            truth.sample(1, 0, None if frame is None else frame[:1])
            return truth

    def _random(self, point: Point) -> RandomTruth:
        random = self.scenario.random
        assert random
        settings = {axis: point[axis] for axis in RANDOM_AXES}
        frame = reference_covariates(self._covariates)
        with located("random", "."):
            options = with_learned_options(random.options, frame)
        if covariance_type := settings.pop("covariance_type"):
            options["covariance_type"] = covariance_type
        asked = {axis: point[axis] for axis in formula_axes(self.scenario)}
        settings |= {"effect": asked.pop("effect", 1.0), "covariates": self._covariates}
        settings["ends"] = asked.pop("ends", None)
        asked |= {"shared": random.shared} if random.shared else {}
        with located("random", "."):
            asked = asked_keywords(asked, random.model, frame)
        options = simplified(options | asked) if asked else options
        settings |= {"model": random.model, "options": options}
        return RandomTruth((self.seed, self.scenario.name, "truth"), settings)

    def _generated(self, source: Simulation, recipe: Any, process: Process, point: Point) -> Origin:
        """Only a draw shows a generator's columns and its truth. It also shows a mistake early."""
        generator = process.at(point)
        name = digest(source.name, {column: shown(point[column]) for column in process.axes})
        source = replace(source, name=name, generator=generator, family=point["fit_emission"])
        if (name, source.family) not in self._looked_at:
            self._looked_at[name, source.family] = _look_at(source)
        seen = self._looked_at[name, source.family]
        source = replace(source, true_shape=shape_of(seen.truth))
        if isinstance(seen.truth, Model):
            source = replace(source, family=plain_name(seen.truth.emission.name))
        return replace(seen, source=source, recipe=recipe | {"name": name, "data": seen.recipe})


def _mean_length(truth: Any) -> int:
    """Of the sequences of a chain that has ends."""
    if not math.isfinite(length := truth.dynamics.mean_visits().sum()):
        raise StudyError("truth: some of its sequences never end. Let every state lead to an end.")
    return round(length)


def _look_at(source: Simulation) -> Origin:
    """The recipe is a checksum of the first data set."""
    assert source.generator
    first = source.draw("training", 0)
    x, checksum = first.x, _checksum(first)
    if _checksum(source.draw("training", 0)) != checksum:
        raise source.generator.function.mistake(
            "gave different data for the same seed, so backends would not get the same data. "
            "Draw only from `rng`, and pass it on, as in model.sample(lengths, rng)"
        )
    if is_own_model(first.truth):
        parameters_of(first.truth)  # This raises if the model cannot list its parameters.
    if first.truth is None and source.family == "categorical":
        count = min(_SYMBOL_DRAWS, math.ceil(_SYMBOL_ROWS / len(x)))
        x = np.concatenate([x, *(source.draw("training", r).x for r in range(1, count))])
        x = np.unique(x, axis=0)
    elif isinstance(x, np.ndarray):
        x = x[:_SYMBOL_ROWS].copy()  # A large grid must not keep each cell's data.
    frame = reference_covariates(source.covariates)
    if first.covariates is not None and not first.covariates.equals(
        source.drawn_covariates(first.lengths, "training", 0)
    ):
        frame = first.covariates  # The generator has made its own.
    return Origin(source, first.truth, checksum, x, frame)


def _checksum(data: Dataset) -> str | None:
    """In a precision that machines agree on. An own model's data need not be an array."""
    with suppress(TypeError, ValueError):
        content = np.asarray(data.x, np.float32).tobytes()
        if data.covariates is not None:
            content += data.covariates.to_csv(float_format="%.6g").encode()
        return hashlib.sha256(content).hexdigest()
    return None


def _check_damage(origin: Origin, point: Point) -> None:
    assert isinstance(origin.source, Simulation)
    if is_own_model(origin.truth) and (point["missing"] or point["outliers"]):
        raise StudyError(
            "missing and outliers are for HMMs and mixtures. For a model of your own, write a "
            "generator that damages the data."
        )
    family = origin.source.family
    if point["outliers"] and family and family not in OUTLIER_SIDES:
        raise StudyError(
            f"outliers are not defined for {family} data. "
            f"Remove the key, or use one of {', '.join(OUTLIER_SIDES)}."
        )


def check_size(observations: int, width: int) -> None:
    if observations > MAX_OBSERVATIONS or observations * width > MAX_VALUES:
        raise StudyError(
            f"a trial would have {observations:,} observations with {width:,} states or features. "
            f"The limits are {MAX_OBSERVATIONS:,} observations and {MAX_VALUES:,} for the product. "
            "Lower `sequences` or `length`."
        )
