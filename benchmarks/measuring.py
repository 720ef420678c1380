"""Timing a call, and printing results as Markdown."""

import logging
import math
import warnings
from collections.abc import Callable, Iterable
from time import perf_counter as clock
from typing import TypeVar

T = TypeVar("T")

_PATIENCE = 0.1  # Seconds after which a call is not repeated any more.
_LONG = 2.0  # Seconds, beside which a pause of the machine matters little.


def silence() -> None:
    """Keep the libraries' remarks on convergence out of the tables."""
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")


def timed(call: Callable[[], T]) -> tuple[float, T]:
    """The seconds that one call takes, and its result."""
    begun = clock()
    result = call()
    return clock() - begun, result


def fastest(call: Callable[[], object]) -> float:
    """The least time of two to twenty calls, or the time of a single long one."""
    times = [timed(call)[0]]
    if times[0] < _LONG:
        times.append(timed(call)[0])
    while len(times) < 20 and sum(times) < _PATIENCE:
        times.append(timed(call)[0])
    return min(times)


def figure(value: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value or 1)))}f}"


def table(title: str, header: list[str], rows: Iterable[list[str]]) -> None:
    """Print each row as soon as it is measured."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|---|{'---:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
