"""Axes that users name themselves: the options of a generator, of a model or of a backend."""

import inspect
import itertools
import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from emlab.backends import Backend, get_backend
from emlab.importing import import_class
from emlab.study.config import Entry, listed
from emlab.study.encoding import plain
from emlab.study.record import BUILT_IN_COLUMNS
from emlab.study.seeds import digest

FIT_AXES = ("tol", "stationary", "fit_method")  # The further axes that [fit] gives a trial.
_LONGEST = 60  # characters of a value in a table


def shown(value: Any) -> Any:
    """A value as a column holds it: a number, a switch, None or a short text."""
    value = plain(value)
    if isinstance(value, list | dict):
        value = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    if isinstance(value, str) and len(value) > _LONGEST:
        return f"{value[: _LONGEST - 10]}...{digest(value)[:7]}"
    return value


def named(axes: Mapping[str, Any]) -> list[str]:
    """Such as "length=400", for the name of a cell or a backend. A comma and a space part them."""
    return [f"{axis}={value}".replace(", ", ",") for axis, value in axes.items()]


def column_of(option: str, owner: str, taken: Collection[str] = ()) -> str:
    """An option's column has its name, or if that is taken a name such as `backend_tol`."""
    is_taken = option in BUILT_IN_COLUMNS or option in FIT_AXES or option in taken
    return f"{owner}_{option}" if is_taken else option


def axes_of(table: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The values of each key of a table whose lists are axes."""
    axes = {name: listed(values) for name, values in table.items()}
    for name, values in axes.items():
        if not values:
            raise ValueError(f"{name} is empty. List at least one value.")
        if len({repr(shown(value)) for value in values}) < len(values):
            raise ValueError(
                f"{name}: a value is listed twice. If the list is one value and not an axis, put "
                f"it in a list of its own: {name} = [[...]]."
            )
    return axes


def backend_axes(entry: Entry) -> dict[str, list[Any]]:
    """Its `axes`, and each option that is given a list where its annotation asks for one value."""
    if both := entry.axes.keys() & entry.options.keys():
        raise ValueError(f"{entry.name} has {min(both)} in both `options` and `axes`. Remove one.")
    lists = {name: value for name, value in entry.options.items() if isinstance(value, list)}
    annotations = _annotations(entry.library) if lists else {}
    implied = {
        name: values
        for name, values in lists.items()
        if name in annotations
        and not _fits(values, annotations[name])
        and all(_fits(value, annotations[name]) for value in values)
    }
    return axes_of(implied | entry.axes)


def variants_of(entry: Entry, axes: dict[str, list[Any]]) -> Iterator[tuple[Entry, dict[str, Any]]]:
    """A variant for each point of the axes, with that point. Each competes under its own name."""
    for values in itertools.product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        labels = {option: shown(value) for option, value in point.items()}
        name = f"{entry.name} ({', '.join(named(labels))})" if point else entry.name
        changes = {"name": name, "options": entry.options | point, "axes": {}}
        yield entry.model_copy(update=changes), labels


def _annotations(library: str) -> dict[str, Any]:
    with suppress(ValueError):  # Building the backend will report it.
        if ":" in library:
            cls = import_class(library, Backend, "emlab.backends.Backend")
        else:
            cls = type(get_backend(library))
        parameters = inspect.signature(cls, eval_str=True).parameters.items()
        return {name: p.annotation for name, p in parameters if p.annotation is not p.empty}
    return {}


def _fits(value: Any, annotation: Any) -> bool:
    try:
        config = ConfigDict(arbitrary_types_allowed=True)
        TypeAdapter(annotation, config=config).validate_python(value)
    except ValidationError:
        return False
    return True
