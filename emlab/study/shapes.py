"""The shape that a cell fits, which is the truth's wherever the config is silent."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emlab.backends.extensions import extensions_of, logits_of
from emlab.backends.native import keywords_of
from emlab.models import Model
from emlab.models.building import blank_model, data_for
from emlab.models.structure import with_structure
from emlab.study.config import FORMULA_AXES, FitTable
from emlab.study.covariates import REFERENCE_LENGTHS
from emlab.study.data import Dataset, Recording, Simulation
from emlab.study.errors import StudyError
from emlab.study.formulas import (
    apart,
    asked_keywords,
    fitted_keywords,
    formula_labels,
    is_within,
    refuse_dependent_terms,
    simplified,
    with_chain,
    with_learned_options,
)
from emlab.study.sources import Origin, Point, check_size
from emlab.study.validation import located


@dataclass(frozen=True)
class Shape:
    labels: dict[str, Any]  # fields of `Labels`
    keywords: dict[str, Any] = field(default_factory=dict)  # the family's options, and any designs
    well_specified: bool = True
    formulas: dict[str, Any] = field(default_factory=dict)  # further columns of the results
    lags: int = 0


def fitted_shape(origin: Origin, labels: dict[str, Any], point: Point, fit: FitTable) -> Shape:
    """Raises StudyError if no model of that shape can be fitted to the data."""
    truth: Model | None = origin.truth
    kind = fit.model or labels["model"] or "hmm"
    states = point["fit_states"] or labels["states"]
    emission = point["fit_emission"] or labels["emission"]
    if not (states and emission):
        raise StudyError("the generator gives no truth. Set `states` and `emission` under [fit].")
    check_size(labels["n_observations"], max(states, labels["features"]))

    asked = {key: point[f"fit_{key}"] for key in FORMULA_AXES if getattr(fit, key)}
    asked |= {} if fit.shared is None else {"shared": fit.shared}
    asked |= {"ends": True} if fit.ends else {}
    known = truth.designs if truth else ()
    with located("fit", "."):
        asked = asked_keywords(asked, kind, origin.covariates, known)
        options = with_learned_options(fit.options, origin.covariates, known)
    keywords = fitted_keywords(truth, kind, emission, asked) | options
    keywords = simplified(keywords) if asked else keywords
    if point["fit_covariance_type"]:
        keywords["covariance_type"] = point["fit_covariance_type"]

    true_keywords = keywords_of(truth) if truth else {}
    is_alike = (kind, states, emission) == (labels["model"], labels["states"], labels["emission"])
    if fit.structure and kind != "hmm":
        raise StudyError("fit.structure says which moves a chain may make. A mixture has none.")
    model = truth
    with located(f"fit: a {emission} model cannot fit this data"):
        if model is None or not is_alike or keywords != true_keywords:
            model = _blank(origin, kind, emission, states, keywords)
            keywords = keywords_of(model)
            # Formulas and shared terms can be asked for in more ways than one.
            is_alike &= bool(extensions_of(model)) and keywords == true_keywords
        elif origin.x is not None:
            model.prepare(*_specimen(origin).arguments)
        _check_sizes(labels, model)
        _check_variety(origin.source, model)
        if fit.structure:
            structured = with_structure(model, fit.structure)
            is_alike = is_alike and truth is not None and is_within(truth, structured)
    _check_ends(origin, model)
    if point["fit_method"] == "variational":
        from emlab.variational.priors import check_conjugate  # It loads scipy.special.

        with located("fit", "."):
            check_conjugate(model)
    if not is_alike and point["start"] in ("truth", "perturbed"):
        raise StudyError(
            f"fit.start {point['start']!r} needs a truth of the fitted shape. "
            'Use "data" or "random".'
        )
    if point["stationary"] and ("ends" in keywords or fit.structure == "left_to_right"):
        raise StudyError("fit.stationary needs a chain that goes on and can return. Remove it.")
    if point["stationary"] and model.dynamics.designs:
        raise StudyError(
            "fit.stationary ties the start to transitions that never change, so neither can depend "
            'on covariates. Remove it, or fit transition = "~ 1" and start_formula = "~ 1".'
        )
    own = {
        "model": kind,
        "fit_states": states,
        "fit_emission": emission,
        "fit_covariance_type": keywords.get("covariance_type"),
    }
    return Shape(own, keywords, is_alike, formula_labels(model), model.emission.lags)


def _blank(origin: Origin, kind: str, family: str, states: int, keywords: dict[str, Any]) -> Model:
    chain, options = apart(keywords)
    data = data_for(kind, family, *_specimen(origin).arguments).evolve(origin=origin.file)
    blank = with_chain(blank_model(kind, family, data, states, options), data, chain, None)
    blank.prepare(data)
    return blank


def _specimen(origin: Origin) -> Dataset:
    """Data of the scenario's kind. It has all of a file, since a symbol may be held out alone."""
    if isinstance(origin.source, Recording):
        return origin.source.whole
    x, frame = origin.x, origin.covariates
    if x is None and frame is None:
        x = origin.truth.sample(1000, 0)[0]
    elif x is None:
        return Dataset(
            origin.truth.sample(REFERENCE_LENGTHS, 0, frame)[0], REFERENCE_LENGTHS, covariates=frame
        )
    if frame is not None:  # `x` may be just a list of the symbols, so the shorter is repeated.
        size = max(len(x), len(frame))
        x, frame = x[np.arange(size) % len(x)], frame.iloc[np.arange(size) % len(frame)]
    return Dataset(x, np.array([len(x)]), covariates=frame)


def _check_ends(origin: Origin, model: Model) -> None:
    """A chain with ends also explains the lengths, so its likelihood is of other data."""
    has_ends = "ends" in extensions_of(model)
    if origin.truth and has_ends != ("ends" in extensions_of(origin.truth)):
        raise StudyError(
            "only one of the truth and the fit has ends, so their likelihoods cannot be compared. "
            "Fit an HMM, and give ends to both or to neither."
        )
    if has_ends and isinstance(origin.source, Recording) and origin.source.holds_rows_out:
        raise StudyError("fit.ends needs whole sequences. Set heldout = 0 under [scenario.data].")


def _check_sizes(labels: dict[str, Any], model: Model) -> None:
    """Refuse sizes of data from which no replicate could estimate the model."""
    widths = [len(design.terms) for design in model.designs]
    check_size(labels["n_observations"], max(widths, default=1) + model.emission.lags)
    start = keywords_of(model).get("start")
    if start and len(start.terms) > labels["sequences"]:
        raise ValueError(
            f"the start's formula has {len(start.terms)} terms, and each sequence has one start. "
            "Raise `sequences`."
        )


def _check_variety(source: Simulation | Recording, model: Model) -> None:
    """Refuse terms that the training rows cannot tell apart, for which backends would be blamed."""
    if isinstance(source, Recording):
        frame, lengths = source.train.covariates, source.train.lengths
        remedy = "lower data.heldout"
    elif source.generator or source.sequences > len(REFERENCE_LENGTHS):
        return  # The formulas were tried on such rows when they were learned.
    else:
        length = min(source.length, REFERENCE_LENGTHS.sum() // source.sequences)
        lengths, remedy = np.full(source.sequences, length), "raise `sequences` or `length`"
        frame = source.drawn_covariates(lengths, "training", 0)
    if frame is None:
        return
    try:
        for design in model.designs:
            refuse_dependent_terms(design, frame)
        if start := logits_of(model).get("start"):
            firsts = np.cumsum(lengths) - lengths + np.minimum(model.emission.lags, lengths - 1)
            refuse_dependent_terms(start.design, frame.take(firsts))
    except ValueError as error:
        raise ValueError(f"{error}, or {remedy}.") from None
