"""Read a config, and put its first mistake into one message that names the key and the fix."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from emlab.arguments import did_you_mean
from emlab.study.config import (
    ConfigTable,
    DataTable,
    Entry,
    FitTable,
    Random,
    Scenario,
    Study,
    Timing,
)
from emlab.study.covariates import Covariate
from emlab.study.errors import StudyError

MAX_CONFIG_BYTES = 20_000_000

TableType = TypeVar("TableType", bound=ConfigTable)

# Each table under the key that opens it, and where a user would look for it.
_TABLES: dict[str, tuple[type[ConfigTable], str]] = {
    "": (Study, "at the top of the file, above the first [table]"),
    "fit": (FitTable, "under [fit]"),
    "scenario": (Scenario, "directly under [[scenario]]"),
    "random": (Random, "under [scenario.random]"),
    "data": (DataTable, "under [scenario.data]"),
    "timing": (Timing, "under [timing]"),
    "backends": (Entry, "in a backend's table"),
}
_TRUTH_ONLY = frozenset({"transition", "weights"})


def read_config(path: Path) -> tuple[Study, str]:
    """A TOML file's study and its text. Data files are found relative to the config."""
    if not path.is_file():
        raise StudyError(f"There is no config file {path}. `emlab init` writes some examples.")
    if (size := path.stat().st_size) > MAX_CONFIG_BYTES:
        raise StudyError(f"{path} has {size:,} bytes; a config may have {MAX_CONFIG_BYTES:,}.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        raw = tomllib.loads(text)
    except UnicodeDecodeError:
        raise StudyError(f"{path} is not UTF-8 text. Save it with the encoding UTF-8.") from None
    except RecursionError:
        raise StudyError(f"{path} nests its lists or tables too deeply to be a config.") from None
    except ValueError as error:  # tomllib's own errors, and Python's for a huge whole number
        place = re.search(r"line (\d+)", str(error))
        lines = text.split("\n")
        # Shown in ASCII, which exposes curly quotes and no-break spaces.
        line = f" The line is {lines[int(place[1]) - 1].rstrip()!a:.100}." if place else ""
        raise StudyError(
            f"{path} is not valid TOML: {error}.{line} Text needs straight quotes, numbers a "
            "decimal point with a digit on each side, true and false are in lower case, and each "
            "scenario starts with [[scenario]]."
        ) from None
    with located(str(path)):
        return validate(Study, {"title": path.stem, **raw}), text


@contextmanager
def located(place: str, separator: str = ": ") -> Iterator[None]:
    """Prefix a ValueError or an OSError with the place in the config that caused it."""
    try:
        yield
    except (ValueError, OSError) as error:
        raise StudyError(f"{place}{separator}{error}") from None


def validate(table: type[TableType], raw: Mapping[str, Any], key: str = "") -> TableType:
    """Build `table`, which stands under `key` in the config."""
    try:
        return table.model_validate(raw)
    except ValidationError as invalid:
        # A misspelt key also makes its right spelling missing, and is the more useful news.
        # If [scenario.truth] was left out, all of its keys are unknown. Name one that shows this:
        # the advice on `start` or `emission` would be to move them to [fit].
        error = min(
            invalid.errors(),
            key=lambda e: (e["type"] != "extra_forbidden", _TRUTH_ONLY.isdisjoint(e["loc"])),
        )
        raise StudyError(_explain(error, raw, key)) from None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The likeliest meaning of a misspelt word, or else all the choices."""
    choices = list(choices)
    return did_you_mean(word, choices) or f"Choose from {', '.join(choices)}."


def _explain(error: Mapping[str, Any], raw: Mapping[str, Any], root: str) -> str:
    location = error["loc"]
    keys = [root] if root else []
    keys += [key or '""' for key in location if isinstance(key, str)]
    place = ".".join(keys)
    if len(keys) > 1 and location[0] == "scenario":
        scenario = raw["scenario"]
        scenario = scenario if isinstance(scenario, Mapping) else scenario[location[1]]
        name = repr(scenario["name"]) if "name" in scenario else f"number {location[1] + 1}"
        place = f"scenario {name}: {'.'.join(keys[1:])}"

    if error["type"] == "extra_forbidden":
        if "covariates" in keys[:-2]:  # The table is under a name of the user's.
            return f"{place} is not a known key. {suggestion(keys[-1], Covariate.model_fields)}"
        return f"{place} is not a known key. {_home(keys[-1], keys[-2] if keys[1:] else '')}"
    if error["type"] == "missing":
        what = "a [[scenario]] table" if keys == ["scenario"] else f"`{keys[-1]} = ...`"
        return f"{place} is missing. Add {what}."
    if error["type"] == "value_error":
        return f"{place}: {error['ctx']['error']}"
    if error["type"] == "too_short":
        return f"{place} is empty. List at least one value."
    given = f"{error['input']!r:.60}"
    if error["type"] in ("model_type", "dict_type"):
        wanted = "hold names and tables" if keys == ["backends"] else "be a table"
        return f"{place} should {wanted}, not {given}."
    if error["type"] == "int_parsing_size":
        return f"{place} is {given}, which is too large."
    # pydantic writes, say, "Input should be a valid integer, unable to parse string as an integer".
    wanted = re.split(", (?:unable|got) ", error["msg"].partition(" ")[2])[0]
    message = f"{place} {wanted}, not {given}."
    if isinstance(error["input"], list) and isinstance(location[-1], str):
        message += " It cannot be an axis of the grid."
    return message


def _home(key: str, parent: str) -> str:
    """Advice on a key that the table under `parent` does not have."""
    if parent == "backends":
        return f"A backend's own options go in a table: options = {{ {key} = ... }}."
    if key in ("truth", "random", "data", "generator", "covariates"):
        return f"Write its heading as [scenario.{key}], below its [[scenario]]."
    if parent == "scenario" and key in _TRUTH_ONLY:
        return "Known parameters go under the heading [scenario.truth]."
    advice = suggestion(key, _TABLES[parent][0].model_fields)
    homes = [where for table, where in _TABLES.values() if key in table.model_fields]
    return f"It belongs {' or '.join(homes)}." if homes else advice
