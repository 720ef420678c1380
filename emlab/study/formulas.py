"""A config's formulas: the designs that they stand for, and the truths and fits that have them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from emlab.backends.extensions import plain_name, regressions_of
from emlab.backends.native import keywords_of
from emlab.data import Data
from emlab.data.design import Design
from emlab.dynamics import Logit
from emlab.glm import Regressors
from emlab.models import HMM, Mixture, Model
from emlab.models.building import with_formulas
from emlab.models.structure import with_structure
from emlab.study.validation import located

# A config's keys for the hidden structure, each with its keyword in `fit_hmm` or `fit_mixture`.
CHAIN_KEYS = {"transition": "transition", "start_formula": "start", "membership": "membership"}

_LOGITS = tuple(CHAIN_KEYS.values())
_KINDS = {"transition": "hmm", "start": "hmm", "ends": "hmm", "membership": "mixture"}
_REGRESSION = ("regression", "lags", "shared", "exposure")
_PLAIN = ("Intercept",)


def complete_rows(frame: Any) -> np.ndarray:
    """A mask of the rows that formulas learn from. A file may have gaps that no fit reads."""
    return frame.notna().all(axis=1).to_numpy()


def refuse_dependent_terms(design: Design, frame: Any) -> None:
    """Raise if the complete rows cannot tell its terms apart."""
    if design.variables:
        matrix = design.matrix(frame, complete_rows(frame))
        Regressors.of(matrix, design.terms).basis.refuse_dependent(repr(design.formula))


def design_of(formula: str, frame: Any, known: Iterable[Design] = ()) -> Design:
    """A formula's design on these covariates, or the one of `known` that has the same terms."""
    if frame is None:
        design = Design.of(formula)
        if design.variables:
            raise ValueError(
                f"{formula!r} reads {design.variables[0]}, and the scenario has no covariates. Add "
                f'a table [scenario.covariates] with, say, {design.variables[0]} = "normal".'
            )
    else:
        design = Design.of(formula, frame, complete_rows(frame))
        refuse_dependent_terms(design, frame)
    return next((own for own in known if own.terms == design.terms), design)


def with_learned_designs(truth: Any, frame: Any) -> Any:
    """A given truth's table, in which each formula that is only text has learned from `frame`."""
    if isinstance(truth, list):
        return [with_learned_designs(part, frame) for part in truth]
    if not isinstance(truth, Mapping) or "learned" in truth:  # Only a finished design has that.
        return truth
    return {
        key: design_of(value, frame).to_dict()
        if key in ("formula", "design") and isinstance(value, str)
        else with_learned_designs(value, frame)
        for key, value in truth.items()
    }


def with_learned_options(options: Any, frame: Any, known: Iterable[Design] = ()) -> Any:
    """A family's options with a `Design` for each formula in them, such as one part's."""
    if not isinstance(options, Mapping):
        return options
    options = dict(options)
    if misplaced := options.keys() & _KINDS.keys():
        raise ValueError(f"options are the family's, and {min(misplaced)} is not. Move it out.")
    if isinstance(formula := options.get("regression"), str):
        with located("options"):
            options["regression"] = design_of(formula, frame, known)
    if isinstance(parts := options.get("parts"), list | tuple):
        options["parts"] = [with_learned_options(part, frame, known) for part in parts]
    return options


def asked_keywords(
    asked: Mapping[str, Any], kind: str, frame: Any, known: Iterable[Design] = ()
) -> dict[str, Any]:
    """The keys that a table sets, as a fit's keywords with a `Design` for each formula."""
    keywords = {}
    for key, value in asked.items():
        keyword = CHAIN_KEYS.get(key, key)
        with located(key):
            if _KINDS.get(keyword, kind) != kind:
                raise ValueError(
                    "an HMM takes transition, start_formula and ends, and a mixture membership."
                )
            keywords[keyword] = design_of(value, frame, known) if isinstance(value, str) else value
    return keywords


def simplified(keywords: dict[str, Any]) -> dict[str, Any]:
    """Without those that ask for nothing: "~ 1" is the model with no covariates."""
    kept = {
        key: value
        for key, value in keywords.items()
        if not (key in ("lags", "shared") and not value)
        and not (key in _LOGITS and value.terms == _PLAIN)
    }
    if not kept.keys() & {"lags", "shared", "exposure"}:
        if getattr(kept.get("regression"), "terms", None) == _PLAIN:
            del kept["regression"]
    elif "parts" not in kept:
        kept.setdefault("regression", Design.of("~ 1"))
    return kept


def fitted_keywords(
    truth: Model | None, kind: str, family: str, asked: dict[str, Any]
) -> dict[str, Any]:
    """The truth's, as far as they suit the fitted model and `asked` does not replace them."""
    if truth is None:
        return asked
    inherited = {
        key: value
        for key, value in keywords_of(truth).items()
        if (_KINDS[key] == kind if key in _KINDS else key in _REGRESSION)
        or (key not in _KINDS and family == plain_name(truth.emission.name))
    }
    if "parts" in inherited and asked:  # What is asked of all parts replaces what each had.
        inherited["parts"] = [
            simplified(_still_shared(part, asked) | _of_regression(asked))
            for part in inherited["parts"]
        ]
        return inherited | {key: asked[key] for key in asked if key in _KINDS}
    return _still_shared(inherited, asked) | asked


def _of_regression(keywords: dict[str, Any]) -> dict[str, Any]:
    return {key: keywords[key] for key in _REGRESSION if key in keywords}


def _still_shared(true: dict[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    """A true regression's options, sharing only those terms that the fitted one has too."""
    if "shared" not in true or not asked.keys() & {"regression", "lags"}:
        return true
    fitted = true | asked
    shared = [term for term in true["shared"] if term in fitted["regression"].terms]
    shares_lags = any(term not in true["regression"].terms for term in true["shared"])
    if shares_lags and fitted.get("lags"):
        shared.append("lags")
    return true | {"shared": shared}


def apart(keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of the hidden structure, and those of the family."""
    chain = {key: value for key, value in keywords.items() if key in _KINDS}
    return chain, {key: value for key, value in keywords.items() if key not in _KINDS}


def with_chain(model: Model, data: Data, chain: dict[str, Any], structure: Any) -> Model:
    """A plain model, with the logits and ends that `chain` names and the zeros of `structure`."""
    if not (chain or structure):
        return model
    designs = {key: value for key, value in chain.items() if key in _LOGITS}
    blank = with_formulas(with_structure(model, structure, "ends" in chain), data, **designs)
    return model.evolve(dynamics=blank.dynamics.constrain(model.dynamics))


def is_within(model: Model, other: Model) -> bool:
    """Whether a chain rules out every start and move that another with as many states does."""

    def allowed(block: Any) -> np.ndarray:
        return block.allowed if isinstance(block, Logit) else block > 0

    pairs = [(getattr(model, name), getattr(other, name)) for name in ("start", "transition")]
    return all((allowed(own) <= allowed(others)).all() for own, others in pairs)


def formula_labels(model: Model) -> dict[str, Any]:
    """A fitted shape's formulas and lags, under the names of their columns in the results."""
    keywords = keywords_of(model)
    labels = {key: keywords[word].formula for key, word in CHAIN_KEYS.items() if word in keywords}
    formulas = [regression.design.formula for _, regression, _ in regressions_of(model.emission)]
    labels |= {"regression": "; ".join(dict.fromkeys(formulas)), "lags": model.emission.lags}
    return {f"fit_{key}": value for key, value in labels.items() if value}


def with_random_logits(
    model: Model, designs: dict[str, Design], effect: float, frame: Any, rng: np.random.Generator
) -> Model:
    """The model with a logit for each design, which gives its probabilities at the mean covariates.

    From row to row, the covariates move a log-odds by a standard deviation of about `effect`.
    """
    if not designs:
        return model
    blocks: dict[str, Any] = model.dynamics.parameters()
    for (keyword, design), own in zip(designs.items(), rng.spawn(len(designs)), strict=True):
        name = "weights" if keyword == "membership" else keyword
        matrix, allowed = design.matrix(frame), blocks[name] > 0
        centred = matrix - matrix.mean(axis=0)
        slopes = own.standard_normal((len(design.terms), allowed.size))
        shifts = centred / np.where(np.ptp(matrix, axis=0), centred.std(axis=0), np.inf) @ slopes
        shifts = shifts.reshape(len(matrix), *allowed.shape)
        # A log-odds is a difference from the reference's, which is therefore left as it is.
        is_reference = np.eye(model.n_states, dtype=bool)[0 if allowed.ndim == 1 else slice(None)]
        shifts *= effect * ~is_reference / shifts.std(axis=0)
        log_odds = shifts + np.log(np.where(allowed, blocks[name], 1.0))
        fitted = np.linalg.lstsq(matrix, log_odds.reshape(len(matrix), -1))[0]
        blocks[name] = Logit(design, fitted.T.reshape(*allowed.shape, -1), allowed)
    kind: Any = HMM if model.is_chain else Mixture
    return kind(**blocks, emission=model.emission)
