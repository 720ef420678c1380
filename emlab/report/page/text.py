"""Numbers, lists and messages as a reader wants them."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from typing import Protocol

MISSING = "–"

_ROOT = r"(?:~?/|[A-Za-z]:[\\/]+)"
_QUOTED_FOLDER = re.compile(rf"""(?<=["']){_ROOT}[^"'\n]*[\\/](?=[^"'\n]*["'])""")
_BARE_FOLDER = re.compile(rf"""(?<![^\s(=\[]){_ROOT}[^\s"']+[\\/]""")
_WORKER_ADDRESS = re.compile(r"\b(tcp|tls|ucx|wss?|inproc)://[^\s\"',)]+")


class Uncertain(Protocol):
    """A value with a standard error."""

    @property
    def value(self) -> float: ...
    @property
    def error(self) -> float: ...


def without_locations(text: str) -> str:
    """Cut absolute paths down to the file's name, and drop cluster addresses."""
    text = _WORKER_ADDRESS.sub(r"\1://…", text)
    return _BARE_FOLDER.sub("", _QUOTED_FOLDER.sub("", text))


def shorten(text: str, limit: int) -> str:
    """Cut out the middle, since the names of grid points differ at their ends."""
    if len(text) <= limit:
        return text
    head = (limit - 1) // 2
    return f"{text[:head]}…{text[head + 1 - limit :]}"


def slug(text: str) -> str:
    """A name for a file: small letters and digits, joined by hyphens."""
    plain = unicodedata.normalize("NFKD", text.lower()).encode("ascii", "ignore").decode()
    return "-".join(re.findall("[a-z0-9]+", plain))[:60].rstrip("-")


def listing(items: Iterable[str], limit: int = 6, separator: str = ", ") -> str:
    """Join as in "a, b and c", counting those beyond `limit`."""
    names = list(items)
    if len(names) > limit:
        names = [*names[:limit], f"{len(names) - limit:,} more"]
    return " and ".join(filter(None, [separator.join(names[:-1]), *names[-1:]]))


def from_to(low: str, high: str) -> str:
    """As in "from 2 to 5", or "2" if both are that."""
    return low if low == high else f"from {low} to {high}"


def span(values: Collection[float], show: Callable[[float], str]) -> str:
    """Their range, as in "2× to 5×", or "2×" if both ends are shown as that."""
    low, high = show(min(values)), show(max(values))
    return low if low == high else f"{low} to {high}"


def capitalised(text: str) -> str:
    """With a capital first letter. `str.capitalize` would also turn "EM" into "em"."""
    return text[:1].upper() + text[1:]


def count(n: float, noun: str) -> str:
    return f"{int(n):,} {noun}{'' if n == 1 else 's'}"


def number(value: float, digits: int = 3) -> str:
    """Round to `digits` significant digits, but never within the integer part."""
    if math.isnan(value):
        return MISSING
    if math.isinf(value):
        text = f"{value}".replace("inf", "∞")
    elif value == 0:
        text = "0"
    elif 1e-4 <= abs(value) < 1e9:
        text = f"{value:,.{_decimals(value, digits)}f}"
    else:
        text = re.sub(r"e\+?(-?)0*", r"e\1", f"{value:.{digits - 1}e}")
    return text.replace("-", "−")


def _decimals(value: float, digits: int) -> int:
    return max(0, digits - 1 - int(f"{value:.{digits - 1}e}".partition("e")[2]))


def plus_minus(estimate: Uncertain) -> str:
    """The value and its Monte Carlo standard error, as in "0.0412 ± 0.0031"."""
    if not math.isfinite(estimate.error):
        return number(estimate.value)
    return f"{number(estimate.value)} ± {number(estimate.error, 2)}"


def percent(share: float) -> str:
    """A share with one decimal. Only none and all are shown as 0% and 100%."""
    if math.isnan(share):
        return MISSING
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.0005 else ">99.9%" if share >= 0.9995 else f"{share:.1%}"


def percent_plus_minus(estimate: Uncertain) -> str:
    if not estimate.error > 1e-12:
        return percent(estimate.value)
    points = 100 * estimate.error
    return f"{percent(estimate.value)} ± {f'{points:.1f}' if points >= 0.1 else number(points, 1)}"


def times(ratio: float) -> str:
    return MISSING if math.isnan(ratio) else f"{number(ratio)}×"


def duration(seconds: float) -> str:
    return _with_unit(seconds, [(1, "s"), (1e-3, "ms"), (1e-6, "µs")])


def size(n_bytes: float) -> str:
    return _with_unit(n_bytes, [(1e9, "GB"), (1e6, "MB")])


def _with_unit(value: float, units: list[tuple[float, str]]) -> str:
    if math.isnan(value):
        return MISSING
    scale, unit = next((u for u in units if value >= 0.9995 * u[0]), units[-1])
    return f"{number(value / scale)} {unit}"
