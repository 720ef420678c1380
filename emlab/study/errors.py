"""Mistakes that a user can put right stop a study. A backend's failures are its results."""

from typing import Any

from emlab.backends import Unsupported


class StudyError(ValueError):
    """A config, a results folder or a cluster that cannot be used, with the cause and the fix."""


def failure(error: Exception) -> dict[str, Any]:
    """The status and message under which an exception is recorded."""
    if isinstance(error, Unsupported):
        return {"status": "unsupported", "message": str(error)}
    # torch and JAX report exhausted memory as runtime errors.
    signs = ("can't allocate memory", "RESOURCE_EXHAUSTED")
    exhausted = isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)
    return {
        "status": "out_of_memory" if exhausted else "failed",
        "message": f"{type(error).__name__}: {error}"[:500],
    }
