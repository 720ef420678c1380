"""Checks on observations that must stay off an end of their range, unless it has a point mass."""

from emlab.data.spelling import as_options
from emlab.data.values import Encoded, Raw, encode_numbers


def encode_positive(raw: Raw, family: str) -> Encoded:
    """Check for numbers above zero."""
    rule = (
        f"{family} values must be above zero, and exact zeros need a mass of their own "
        f"({as_options(zero_mass=True)})"
    )
    return encode_numbers(raw, rule, lambda value: value > 0)


def encode_proportions(raw: Raw, family: str) -> Encoded:
    """Check for numbers strictly between zero and one."""
    rule = (
        f"{family} values must lie strictly between 0 and 1, so divide percentages by 100, and "
        f"give an exact 0 or 1 a mass of its own ({as_options(zero_mass=True, one_mass=True)})"
    )
    return encode_numbers(raw, rule, lambda value: (value > 0) & (value < 1))
