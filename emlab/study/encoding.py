"""How a trial is written into the database's columns, and checked as it is read back."""

import json
import math
import re
import zlib
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import TypeAdapter

from emlab.study.record import Details, Labels, Measures, Outcome

Part = TypeVar("Part", Labels, Measures, Details)

# JSON has no infinity and no NaN. These are SQLite's own spellings; 9e999 overflows when read.
_STANDARD = {"Infinity": "9e999", "NaN": "null"}
_STRING_OR_CONSTANT = re.compile(r'"(?:[^"\\]|\\.)*"|Infinity|NaN')
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")  # In an object's text; it differs in every process.
_LARGEST_COUNT = 2**53  # Tables hold counts as floats.
_TYPES: dict[type, TypeAdapter[Any]] = {t: TypeAdapter(t) for t in (Labels, Measures, Details)}


class Damaged(ValueError):
    """A stored value that cannot be what was written. The message names its column."""


def to_json(value: Any) -> str:
    """Standard JSON, which SQLite's functions and other languages can read."""
    return standardised(json.dumps(value, default=plain))


def standardised(text: str) -> str:
    """Python's JSON with its infinities and NaNs respelt. Text within strings is left alone."""
    if "Infinity" not in text and "NaN" not in text:
        return text
    return _STRING_OR_CONSTANT.sub(lambda found: _STANDARD.get(found[0], found[0]), text)


def encode_details(details: Details) -> bytes:
    return zlib.compress(to_json(vars(details)).encode(), 1)


def decode_labels(stored: Any) -> Labels:
    return _decode(Labels, stored)


def decode_details(stored: Any) -> Details:
    return _decode(Details, stored)


def decode_outcome(status: Any, measures: Any, details: Any) -> Outcome:
    outcome = Outcome(_decode(Measures, measures), decode_details(details))
    if outcome.measures.status != status:
        raise Damaged("status")
    return outcome


def _decode(part: type[Part], stored: Any) -> Part:
    try:
        values = json.loads(zlib.decompress(stored) if part is Details else stored)
        # The fitted model is kept as it is. Its own class checks it, when someone builds it.
        unchecked = {"model": values.pop("model", {})} if part is Details else {}
        # A field that is null was not measured. Within a list or a table, null stands for NaN.
        values = {name: value and _with_nan(value) for name, value in values.items()}
        _TYPES[part].validate_python(values)
        if any(isinstance(value, int) and abs(value) > _LARGEST_COUNT for value in values.values()):
            raise ValueError
        return part(**values, **unchecked)
    except (ValueError, TypeError, AttributeError, RecursionError, zlib.error):
        raise Damaged(part.__name__.lower()) from None


def _with_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_nan(entry) for name, entry in value.items()}
    if isinstance(value, list):
        return [math.nan if entry is None else entry for entry in value]
    return math.nan if value is None else value


def plain(value: Any) -> Any:
    """A value in JSON's types. A config made in Python may hold arrays, models and functions."""
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}:{value.__qualname__}"
    if isinstance(value, Mapping):
        return {str(name): plain(entry) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "to_dict"):
        return plain(value.to_dict())
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return _ADDRESS.sub("", str(value))
