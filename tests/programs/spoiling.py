"""Seeded damage to JSON values and to bytes."""

import copy

ODD_VALUES = [
    *(None, True, 0, -1, 0.5, 1e308, 10**30, 10**400, float("nan"), float("inf")),
    *("", "NaN", "-Inf", "text", "~ nothing", "\ud800", "\0", "x" * 5000),
    *([], [[]], [None], [1, [2]], [[[[1]]]], ["a"], [{}], {}, {"a": 1}, {"coefficients": []}),
]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def spoil(value, rng):
    """A copy in which one part, at any depth, is lost, doubled, wrapped or replaced."""
    if not (value and isinstance(value, dict | list)) or rng.random() < 0.1:
        return [value] if rng.random() < 0.1 else pick(rng, ODD_VALUES)
    value = copy.copy(value)
    key = pick(rng, list(value) if isinstance(value, dict) else range(len(value)))
    if (chance := rng.random()) < 0.1:
        del value[key]
    elif chance < 0.2 and isinstance(value, list):
        value.append(value[key])
    else:
        value[key] = spoil(value[key], rng)
    return value


def spoil_bytes(text, rng):
    at = rng.integers(len(text))
    inserted = pick(rng, [b"", b"\xff", b"\0", b'"', b"[" * 5000, b"9" * 5000, b"=", rng.bytes(3)])
    return text[:at] + inserted + text[at + pick(rng, [0, 1, 5, len(text)]) :]
