"""What the protocol's messages hold: data on the way out, and answers on the way back."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from emlab.backends.answers import WrongAnswer, as_floats, checked, checked_model
from emlab.backends.base import Mode
from emlab.backends.plain import METHODS
from emlab.backends.values import Covariates, Fitted
from emlab.models import Model, model_from_dict

PROTOCOL = 1
_QUOTED = 300  # characters of a message that may repeat what a program wrote

Precision = Literal["float64", "float32"]


class Description(BaseModel):
    """The reply to "describe". Here and in every other reply, unknown keys are ignored."""

    protocol: Literal[1]
    operations: list[Literal[*METHODS]]  # type: ignore[valid-type]
    models: list[str] = ["hmm", "mixture"]
    families: list[str] | None = None
    missing_values: bool = False
    extensions: list[str] = []
    version: str = "unversioned"
    versions: dict[str, str] = {}
    sources: list[str] = []
    fingerprint: str = ""
    precision: dict[Mode, Precision] = {}
    adjustments: dict[Mode, list[str]] = {}
    device: str = "cpu"
    is_em: bool = True
    takes_start: bool = False
    stationary: list[str] = []
    own_steps: bool = False
    # Only emlab's own program for another Python gives these.
    name: str | None = None
    package: str | None = None
    routes: list[str] = []


class Timed(BaseModel):
    seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Score(Timed):
    log_likelihood: float


class Posterior(Timed):
    posterior: list[Any]


class Path(Timed):
    path: list[Any]


class Sample(Timed):
    columns: list[Any]


class Update(Timed):
    model: dict[str, Any]
    reported: float | None = None
    converged: bool | None = None
    extras: dict[str, float] = {}


class Fit(Timed):
    model: dict[str, Any]
    n_iter: Annotated[int, Field(ge=0, le=2**53)] | None = None
    converged: bool | None = None
    models: list[dict[str, Any]] = []
    reported: list[float] = []
    extras: dict[str, float] = {}


REPLIES: dict[str, type[BaseModel]] = {
    "describe": Description,
    "log_likelihood": Score,
    "posterior": Posterior,
    "viterbi": Path,
    "sample": Sample,
    "em": Update,
    "step": Update,
    "estimate": Update,
    "fit": Fit,
}


def parse(request: str, reply: dict[str, Any]) -> Any:
    """The reply as its class in `REPLIES`. Raises ValueError, naming the key that is wrong."""
    try:
        return REPLIES[request].model_validate(reply) if request in REPLIES else None
    except ValidationError as invalid:
        error = invalid.errors()[0]
        key = ".".join(map(str, error["loc"]))[:_QUOTED]
        raise ValueError(f"{key}: {error['msg']}") from None


def data_request(
    x: np.ndarray, lengths: np.ndarray, covariates: Covariates | None = None
) -> dict[str, Any]:
    form = {"shape": x.shape, "dtype": x.dtype.name}  # by which a Python program rebuilds x
    columns = with_nulls(x.reshape(len(x), -1).T)
    request = {"request": "data", "columns": columns, "lengths": lengths.tolist(), **form}
    if covariates is None:
        return request
    designs = {
        block: {"terms": covariates.terms[block], "columns": with_nulls(matrix.T)}
        for block, matrix in covariates.matrices.items()
    }
    named = {name: with_nulls(column) for name, column in covariates.columns.items()}
    return request | {"designs": designs, "covariates": named}


def with_nulls(values: np.ndarray) -> list[Any]:
    """An array as lists for JSON, with None for NaN."""
    if (missing := values != values).any():
        values = np.where(missing, None, values)  # type: ignore[call-overload]
    return values.tolist()


def read_answer(reply: Any, given: Model, x: np.ndarray) -> Any:
    """A parsed reply in emlab's terms. Raises ValueError if it is no answer, such as NaN rates."""
    match reply:
        case Score():
            return reply.log_likelihood
        case Posterior():
            return checked("posterior", reply.posterior, given, x)
        case Path():
            return checked("viterbi", reply.path, given, x)
        case Sample():
            columns = as_floats(reply.columns, "columns should be lists of equally many numbers")
            return columns.T.ravel() if x.ndim == 1 and columns.shape[:1] == (1,) else columns.T
        case Update():
            return _read_model(reply.model, given)
    final, *models = (_read_model(entries, given) for entries in [reply.model, *reply.models])
    return Fitted(final, reply.n_iter, reply.converged, models, reply.reported, reply.extras)


def _read_model(entries: dict[str, Any], given: Model) -> Model:
    """A program may leave out what no fit changes, such as the family's name."""
    blocks = {*given.parameters(), "ends"}  # The ends are part of the block `transition`.
    try:
        found = model_from_dict(_completed(entries, given.to_dict(), blocks, ""))
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise WrongAnswer(f"the reply's model is not valid: {str(error)[:_QUOTED]}") from None
    return checked_model(found, given)


def _completed(entries: Any, given: Any, blocks: set[str], prefix: str) -> Any:
    """A part of a reply's model, with its missing settings filled in from the given model.

    The parameters, which `blocks` names, are never filled in: the reply must have them.
    """
    if isinstance(entries, dict) and isinstance(given, dict):
        return entries | {
            name: _completed(entries.get(name, _like(own)), own, blocks, f"{prefix}{name}.")
            for name, own in given.items()
            if prefix + name not in blocks
        }
    if _are_tables(given) and _are_tables(entries) and len(entries) == len(given):
        pairs = enumerate(zip(entries, given, strict=True))
        return [_completed(part, own, blocks, f"{prefix[:-1]}[{i}].") for i, (part, own) in pairs]
    return entries


def _are_tables(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _like(given: Any) -> Any:
    """What stands for an absent entry. Any parameters inside it are still missing."""
    if _are_tables(given):
        return [{} for _ in given]
    return {} if isinstance(given, dict) else given
