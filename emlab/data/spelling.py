"""An option in a message, spelt as this user would write it: in Python, a config or a command."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Literal

GivenIn = Literal["command", "config", "python"]

# The options of the command that is running, if any. A command has the whole process to itself.
_command_options: Collection[str] | None = None


def spelt(name: str, value: str | bool | None, given_in: GivenIn) -> str:
    """An option, with its value unless that is None."""
    if given_in == "command":
        flag = name.replace("_", "-")
        if isinstance(value, str):
            return f"--{flag} {value}"
        return f"--no-{flag}" if value is False else f"--{flag}"
    written = f'"{value}"' if isinstance(value, str) else "" if value is None else str(value)
    if given_in == "python":
        return f"{name}={written}"
    written = written.lower() if isinstance(value, bool) else written
    return f"data.{name} = {written}" if written else f"data.{name}"


def as_options(**values: str | bool) -> str:
    """Options of a fit or of its data, such as `zero_mass=True`, or in a command `--zero-mass`."""
    if _command_options is not None and not all(name in _command_options for name in values):
        return "an option of emlab fit"
    given_in: GivenIn = "python" if _command_options is None else "command"
    return " and ".join(spelt(name, value, given_in) for name, value in values.items())


@contextmanager
def in_command(options: Collection[str]) -> Iterator[None]:
    """Within this, `as_options` speaks to the user of a command that has these options."""
    global _command_options
    before, _command_options = _command_options, options
    try:
        yield
    finally:
        _command_options = before
