"""Find backends by name: the modules of this package, entry points, and `module:Class`."""

import functools
import importlib
import importlib.metadata
import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

from emlab.arguments import did_you_mean
from emlab.backends.base import Backend, Unsupported
from emlab.backends.values import Call, Covariates, FitSettings, Fitted, Step
from emlab.importing import import_class

__all__ = [
    "Backend",
    "Call",
    "Covariates",
    "FitSettings",
    "Fitted",
    "Step",
    "Unsupported",
    "backend_names",
    "get_backend",
]

ENTRY_POINT_GROUP = "emlab.backends"


@functools.cache
def _bundled() -> dict[str, type[Backend]]:
    found = {}
    for file in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{file.name}")
        for _, member in inspect.getmembers(module, inspect.isclass):
            if issubclass(member, Backend) and member is not Backend:
                found[member.name] = member
    return found


def _entry_points() -> dict[str, str]:
    return {e.name: e.value for e in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)}


def backend_names() -> list[str]:
    """Every backend that has a name, installed or not; the native engine comes first."""
    return sorted({*_bundled(), *_entry_points()}, key=lambda name: (name != "native", name))


def get_backend(name: str, options: Mapping[str, Any] | None = None) -> Backend:
    """The backend called `name` or found at `module:Class`, built with validated options.

    A backend whose library is missing is still returned: ask its `installed` and `remedy`.
    Raises ValueError for an unknown name and for an unknown or invalid option.
    """
    if name in _bundled():
        cls = _bundled()[name]
    else:
        cls = import_class(backend_path(name), Backend, "emlab.backends.Backend")
    return cls(**_validated(cls, options or {}))


def backend_path(name: str) -> str:
    """`module:Class` for the backend of that name. No module of the user's is imported."""
    if cls := _bundled().get(name):
        return f"{cls.__module__}:{cls.__name__}"
    if ":" in (path := name if ":" in name else _entry_points().get(name, "")):
        return path
    choices = f"Choose from {', '.join(backend_names())}, or write module:Class for your own."
    sentences = f"There is no backend {name!r}.", did_you_mean(name, backend_names()), choices
    raise ValueError(" ".join(filter(None, sentences)))


def _validated(cls: type[Backend], options: Mapping[str, Any]) -> dict[str, Any]:
    signature = inspect.signature(cls, eval_str=True).parameters
    for key, parameter in signature.items():
        named = parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if named and parameter.default is parameter.empty and key not in options:
            raise ValueError(f"{cls.name} needs the option {key!r}.")
    if not options:
        return {}
    from pydantic import ConfigDict, TypeAdapter, ValidationError

    valid = {}
    for key, value in options.items():
        if key not in signature:
            choices = f"Its options are {', '.join(signature)}." if signature else "It takes none."
            sentences = f"{cls.name} has no option {key!r}.", did_you_mean(key, signature), choices
            raise ValueError(" ".join(filter(None, sentences)))
        annotation = signature[key].annotation
        adapter: TypeAdapter[Any] = TypeAdapter(
            Any if annotation is inspect.Parameter.empty else annotation,
            config=ConfigDict(arbitrary_types_allowed=True),
        )
        try:
            valid[key] = adapter.validate_python(value)
        except ValidationError as error:
            reason = error.errors()[0]["msg"]
            raise ValueError(f"{cls.name}'s option {key} = {value!r}: {reason}.") from None
    return valid
