"""Mistakes that a user can put right stop a study. A backend's failures are its results."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from emlab.backends import Unsupported
from emlab.study.code import is_users


class StudyError(ValueError):
    """A config, a results folder or a cluster that cannot be used, with the cause and the fix."""


class UserCodeError(StudyError):
    """A mistake in a generator, a metric or a model, which would spoil every trial after it."""


@contextmanager
def blamed_on(culprit: str) -> Iterator[None]:
    """Turn whatever the user's code raises into one message, with their file and line."""
    try:
        yield
    except (UserCodeError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise UserCodeError(f"{culprit} raised {explained(error)}") from None


def explained(error: BaseException) -> str:
    """The error, and the last line of the user's own that it passed through."""
    text = f"{type(error).__name__}: {error}"[:500]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        # Compiled and generated code has frames too, but no file that a user could open.
        if path.suffix == ".py" and is_users(path):
            return f"{text} ({path.name}, line {frame.lineno}, in {frame.name})"
    return text


def failure(error: Exception) -> dict[str, Any]:
    """The status and message under which an exception is recorded."""
    if isinstance(error, Unsupported):
        return {"status": "unsupported", "message": str(error)}
    # torch and JAX report exhausted memory as runtime errors.
    signs = ("can't allocate memory", "RESOURCE_EXHAUSTED")
    exhausted = isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)
    return {
        "status": "out_of_memory" if exhausted else "failed",
        "message": explained(error),
    }
