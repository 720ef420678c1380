"""Answer the protocol's requests with a backend's own methods."""

import importlib
import importlib.util
import json
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import fields
from typing import Any

from . import environment

_NO_ENGINE = "install emlab itself in that environment, since this backend needs its engine"


def main() -> None:
    # What a library prints must not end up among the replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    server = Server()
    for line in sys.stdin:
        try:
            reply = json.dumps(server.answer(json.loads(line)), default=lambda v: v.tolist())
        except Exception as error:
            reply = json.dumps(_refusal(error))
        print(reply, file=replies, flush=True)


def _refusal(error: Exception) -> dict[str, str]:
    if type(error).__name__ == "Unsupported":  # whose class cannot always be imported yet
        return {"unsupported": str(error)}
    frames = traceback.extract_tb(error.__traceback__)
    place = [frame for frame in frames if not frame.filename.endswith("stand_ins.py")][-1]
    where = f"{os.path.basename(place.filename)}, line {place.lineno}"
    return {"error": f"{type(error).__name__}: {error} ({where})"}


class Server:
    def __init__(self) -> None:
        self._backend: Any = None
        self._limits = ExitStack()  # held for as long as the program runs
        self._data: dict[str, Any] = {}
        self._arrays: tuple[Any, Any] | None = None
        self._covariates: dict[str, Any] = {}  # the keyword, if the data came with any
        self._prepared: tuple[dict[str, Any], Any] | None = None  # the last request and its Call
        self._steps: Iterator[Any] = iter(())
        self._path: list[Any] = []  # the start of those steps, then each one's model

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        match request["request"]:
            case "describe":
                return self._describe(request["options"], request["threads"])
            case "data":
                self._data, self._arrays, self._prepared = request, None, None
                return {}
        from emlab.backends import FitSettings

        settings = FitSettings(**{field.name: request[field.name] for field in fields(FitSettings)})
        with self._backend.using(settings):
            match request["request"]:
                case "step":
                    return self._step(request)
                case "estimate":
                    estimate = self._backend.final_estimate(self._path)
                    return {"model": estimate.to_dict(), "seconds": 0}
            return self._operate(request)

    def _describe(self, job: dict[str, Any], threads: int) -> dict[str, Any]:
        if not importlib.util.find_spec("numpy"):
            return {"unavailable": "in that environment, pip install numpy and the library"}
        from . import stand_ins

        module, _, name = job["backend"].partition(":")
        is_native = module == "emlab.backends.native"
        # Other libraries get the study's own adapter, so that only the library differs.
        is_adapter = module.startswith("emlab.backends.") and not is_native
        if is_adapter or not importlib.util.find_spec("emlab"):
            if is_native:
                return {"unavailable": _NO_ENGINE}
            stand_ins.install(job["families"])
        sys.path += job["folders"]

        backend = getattr(importlib.import_module(module), name)(**job["options"])
        if not hasattr(backend, "using"):
            return {"unavailable": "upgrade the emlab in that environment, which is too old"}
        if not backend.installed():
            return {"unavailable": f"in that environment, {backend.remedy()}"}
        routes = backend.routes()
        self._backend = routes[job["route"]] if "route" in job else backend
        self._backend.load()
        self._limits.enter_context(self._backend.threads(threads))
        modes = ("matched", "default")
        same = ("name", "package", "operations", "models", "families", "missing_values", "is_em")
        return {
            "protocol": 1,
            **{attribute: getattr(backend, attribute) for attribute in same},
            "extensions": getattr(backend, "extensions", ()),  # An older emlab there has none.
            "version": backend.version(),
            "versions": environment.versions(),
            "fingerprint": environment.fingerprint(),
            "sources": environment.sources(),
            "precision": {mode: backend.precision(mode) for mode in modes},
            "adjustments": {mode: backend.adjustments(mode) for mode in modes},
            "device": backend.device(),
            "routes": list(routes),
            "takes_start": backend.fit_operation("matched") == "fit",
            "stationary": [name for name in ("em", "fit") if backend.fits_stationary(name)],
            "own_steps": True,
        }

    def _inputs(self, operation: str, request: dict[str, Any]) -> tuple[Any, ...]:
        """The model, x and lengths, as a backend gets them in emlab's own process."""
        import numpy as np

        from emlab.backends import Unsupported
        from emlab.models import model_from_dict

        if self._arrays is None:
            columns = np.array(self._data["columns"], dtype=self._data["dtype"])
            x = np.ascontiguousarray(columns.T).reshape(self._data["shape"])
            self._arrays = x, np.array(self._data["lengths"])
            self._covariates = _covariates_in(self._data)
        inputs = model_from_dict(request["model"]), *self._arrays
        if reason := self._backend.declines(operation, *inputs):
            raise Unsupported(reason)
        return inputs

    def _step(self, request: dict[str, Any]) -> dict[str, Any]:
        if request["first"]:
            start, x, lengths = self._inputs("em", request)
            self._steps = self._backend.steps(start, x, lengths, **self._covariates)
            self._path = [start]
        step = next(self._steps)
        self._path.append(step.model)
        converged = self._backend.has_converged(self._path)
        # Steps are never timed: a study times the same updates in one request.
        return vars(step) | {"model": step.model.to_dict(), "converged": converged, "seconds": 0}

    def _operate(self, request: dict[str, Any]) -> dict[str, Any]:
        operation = request["request"]
        # A benchmark repeats its request, and the library keeps whatever it has warmed up.
        if self._prepared is None or self._prepared[0] != request:
            inputs = self._inputs(operation, request)
            call = self._backend.prepare(
                operation, *inputs, request["n_iter"], request["seed"], **self._covariates
            )
            self._prepared = request, call
        call = self._prepared[1]
        seconds, raw = call.timed()
        return {"seconds": seconds, **_fields(operation, call.read(raw))}


def _covariates_in(data: dict[str, Any]) -> dict[str, Any]:
    if "designs" not in data:
        return {}
    import numpy as np

    from emlab.backends import Covariates

    designs = data["designs"].items()
    columns = {
        name: np.array([np.nan if v is None else v for v in values], _type_of(values))
        for name, values in data["covariates"].items()
    }
    matrices = {block: np.array(own["columns"], np.float64).T.copy() for block, own in designs}
    terms = {block: tuple(own["terms"]) for block, own in designs}
    return {"covariates": Covariates(columns, matrices, terms)}


def _type_of(values: list[Any]) -> type | None:
    return object if any(isinstance(value, str) for value in values) else None


def _fields(operation: str, answer: Any) -> dict[str, Any]:
    match operation:
        case "em":
            return {"model": answer.to_dict()}
        case "fit":
            models = [model.to_dict() for model in answer.models]
            return vars(answer) | {"model": answer.model.to_dict(), "models": models}
        case "sample":
            return {"columns": answer.reshape(len(answer), -1).T}
        case "viterbi":
            return {"path": answer}
    return {operation: answer}
