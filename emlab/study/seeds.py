"""Names and random streams that depend on a description alone, never on a worker or an order."""

import hashlib
import json
from typing import Any

import numpy as np


def digest(*parts: Any) -> str:
    """A 96-bit name for JSON-able values, the same in every process."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def stream(*parts: Any) -> np.random.Generator:
    return np.random.default_rng(int(digest(*parts), 16))


def seed_of(*parts: Any) -> int:
    """A seed small enough for any library."""
    return int(digest(*parts), 16) % 2**31
