"""The backends that a command line asks to have checked."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from emlab.study.axes import backend_axes, variants_of
from emlab.study.errors import StudyError
from emlab.study.validation import read_config, suggestion
from emlab.study.variants import Variant

Subject = str | Variant  # a name or module:Class, or an entry as a config has it


def as_entry(subject: Subject) -> Variant:
    return Variant(name=subject, library=subject) if isinstance(subject, str) else subject


def is_plain(variant: Variant) -> bool:
    """Whether its name alone would select the same backend."""
    return variant.name == variant.library and not (variant.options or variant.names_a_program)


def choose(
    names: Sequence[str],
    config: Path | None = None,
    python: str | None = None,
    commands: Sequence[str] = (),
) -> list[Subject]:
    """What --backend, --config, --python and --command select. Empty means all installed."""
    if config:
        if python or commands:
            raise StudyError("With --config, write `python` and `command` in the config.")
        return list(_of_config(config, names))
    if python and not names:
        raise StudyError("--python needs --backend, to say what is to run in that interpreter.")
    named = [Variant(name=name, library=name, python=python) if python else name for name in names]
    return [*named, *map(_of_command, commands)]


def _of_config(config: Path, names: Sequence[str]) -> list[Variant]:
    entries = read_config(config)[0].backends
    known = [entry.name for entry in entries]
    for name in names:
        if name not in known:
            raise StudyError(f"{config} has no backend {name!r}. {suggestion(name, known)}")
    return [
        variant.seen_from(config.parent)
        for entry in entries
        if entry.name in (names or known)
        for variant, _ in variants_of(entry, backend_axes(entry))
    ]


def _of_command(text: str) -> Variant:
    if not (words := shlex.split(text)):
        raise StudyError("--command is empty. Give the program and its arguments, in quotes.")
    # `julia fit.jl` is better known by its script.
    name = Path(next(filter(os.path.isfile, words[1:]), words[0])).name or words[0]
    return Variant(name=name, library=name, command=words)
