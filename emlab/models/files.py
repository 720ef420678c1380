"""The format of a model file: versioned JSON."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

from emlab.files import write_atomically

FORMAT = "emlab-model"
VERSION = 1
MAX_BYTES = 2**30
_REMEDY = "give a file that emlab fit or a model's save wrote"


def write_model_file(
    path: str | PathLike[str], model: dict[str, Any], columns: Any, **beside: Any
) -> None:
    """Write the file whole or not at all, so that a failure leaves an earlier one intact."""
    document = {"format": FORMAT, "version": VERSION, "model": model}
    named = {"columns": columns} if columns else {}
    write_atomically(path, json.dumps(document | named | beside, indent=1) + "\n")


def read_model_file(file: Path) -> dict[str, Any]:
    """The document in a file, once its format and version have been checked."""
    if file.stat().st_size > MAX_BYTES:
        raise ValueError(f"{file} is larger than {MAX_BYTES:,} bytes, the limit for a model file")
    try:
        document = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file} is not JSON ({error}); {_REMEDY}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{file} is not an emlab model; {_REMEDY}")
    if (version := document.get("version")) != VERSION:
        newer = isinstance(version, int) and version > VERSION
        raise ValueError(
            f"{file} has format version {version!r} and this emlab reads version {VERSION}; "
            + ("upgrade emlab" if newer else _REMEDY)
        )
    if not isinstance(document.get("model"), dict):
        raise ValueError(f"{file} has no table of entries under 'model'; {_REMEDY}")
    return document
