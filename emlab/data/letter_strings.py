"""Telling strings that are sequences of letters from strings that are symbols."""

from collections.abc import Sequence
from typing import Any


def are_spelt_sequences(distinct: Sequence[Any], n_rows: int) -> bool:
    """Whether strings look like DNA reads, proteins or runs of tosses, rather than like words.

    A word uses few of its letters twice, and a label comes back in many rows.
    """
    if not distinct or not all(isinstance(text, str) for text in distinct):
        return False
    joined = "".join(text.strip() for text in distinct)
    if " " in joined or "_" in joined:
        return False
    length, n_letters = len(joined) / len(distinct), len(set(joined))
    if length >= max(8 if joined.isalpha() else 20, 2 * n_letters):
        return True
    if 2 * len(distinct) <= n_rows:
        return False
    unbroken = joined.isalpha() and length >= (10 if joined.isupper() else 20)
    return unbroken or length >= max(4, n_letters + 1)
