"""The log-density of a single row, without the set-up that a batch repays.

The formulas and the checks are the family's own. What is saved is the work around them: buffers are
bound once, and a row of counts or symbols that was met before is looked up.
"""

import math
from collections.abc import Callable
from operator import le
from typing import Any

import numpy as np

from emlab.compute.arrays import Floats, aligned
from emlab.compute.lanes import LANES
from emlab.data import Data
from emlab.data.values import LARGEST, Encoded
from emlab.emissions.gaussian import Gaussian
from emlab.emissions.independent import Independent
from emlab.emissions.student_t import StudentT
from emlab.family import Emission

_REMEMBERED_NUMBERS = 2**17  # For each part: a megabyte of rows and their densities.
_SCALARS = (float, int, str, np.number, np.bool_, type(None))

Row = tuple[Any, ...]


def single_row(x: Any, n_features: int) -> Row | None:
    """The cells of x if it is plainly one row: a value, or D of them in an array or a list."""
    if type(x) is np.ndarray:
        is_row = x.size == n_features and (x.ndim == 1 or x.shape == (1, n_features))
        return tuple(x.ravel().tolist()) if is_row and x.dtype.kind in "biufUO" else None
    if isinstance(x, _SCALARS):
        return (x.item() if isinstance(x, np.generic) else x,) if n_features == 1 else None
    if type(x) is list or type(x) is tuple:
        cells = x[0] if len(x) == 1 and type(x[0]) in (list, tuple) else x
        if len(cells) == n_features and all(isinstance(c, _SCALARS) for c in cells):
            return tuple([c.item() if isinstance(c, np.generic) else c for c in cells])
    return None


class RowDensity:
    """Evaluates rows into `terms` (parts, K, 8). Summed over the parts, lane 0 is log b_k(row)."""

    def __init__(self, emission: Emission) -> None:
        whole = [(emission, slice(0, emission.n_features))]
        spans = emission.spans() if isinstance(emission, Independent) else whole
        n_states = emission.n_states
        self.terms = aligned(len(spans) * n_states, LANES).reshape(len(spans), n_states, LANES)
        both = zip(spans, self.terms, strict=True)
        self.parts = [_Part(part, out).filler(span) for (part, span), out in both]

    def fill(self, row: Row) -> None:
        """It raises a ValueError or a TypeError for a row that the family refuses."""
        for fill, cells in self.parts:
            fill(row[cells])


class _Part:
    """The columns that one family describes."""

    def __init__(self, emission: Emission, out: Floats) -> None:
        size = emission.n_features
        self.emission, self.out, self.density = emission, out, out[:, 0]
        self.columns = aligned(size, LANES)
        self.lane = self.columns[:, 0]
        self.bound: Callable[[], object] = self._bind
        self.remembered: dict[Any, Floats] = {}
        self.capacity = _REMEMBERED_NUMBERS // (emission.n_states + 4 * size + 24)
        self.lows: list[float] = []  # The corners of a box of rows that need no check.
        self.highs: list[float] = []
        self.is_valid: Callable[[Row], bool] = self._is_inside

    def filler(self, span: slice) -> tuple[Callable[[Any], None], slice | int]:
        """What fills `out`, and its share of a row. One column is quicker without a tuple."""
        return (self._fill_row, span) if len(self.lane) > 1 else (self._fill_value, span.start)

    def _fill_row(self, row: Row) -> None:
        if (known := self.remembered.get(row)) is not None:
            self.density[...] = known
        elif None in row or not self.is_valid(row):
            self._check_and_fill(row)
        else:
            self.lane[...] = row
            self.bound()

    def _fill_value(self, value: Any) -> None:
        if (known := self.remembered.get(value)) is not None:
            self.density[...] = known
        elif self.lows and value is not None and self.lows[0] <= value <= self.highs[0]:
            self.columns.fill(value)
            self.bound()
            if value == 0 or value == 1:  # Where point masses lie.
                self._remember((value,))
        else:
            self._check_and_fill((value,))

    def _is_inside(self, row: Row) -> bool:
        lows, highs = self.lows, self.highs
        return bool(lows) and all(map(le, lows, row)) and all(map(le, row, highs))

    def _check_and_fill(self, row: Row) -> None:
        if (known := self.remembered.get(_key(row))) is not None:
            self.density[...] = known
            return
        raw = np.array([row])
        if raw.dtype not in (np.float64, np.int64):
            raw = Data(np.array([row], object)).values
        encoded = self.emission.encode(raw)
        if encoded.missing:
            columns = encoded.values.T.repeat(LANES, axis=1)
            self.emission.log_density(self.emission.features(columns, encoded), self.out)
        else:
            self.columns[...] = encoded.values.T
            self.bound()
        if encoded.values is not raw or not any(cell % 1 > 0 for cell in row):
            self._remember(row)
        if encoded.values is raw and not encoded.missing:
            self._accept(row)

    def _bind(self) -> None:
        """Stands in for `bound` until the columns hold their first valid row."""
        data = Encoded(self.columns.T, missing=False, largest=math.inf)
        self.bound = self.emission.bound_density(self.columns, data, self.out)
        self.bound()

    def _accept(self, row: Row) -> None:
        """Widen the box of rows that need no check, given one that has passed it."""
        family, size = self.emission.unmixed(), len(row)
        if check := family.row_check():
            self.is_valid = check
        elif isinstance(family, Gaussian | StudentT):
            self.lows, self.highs = [-LARGEST] * size, [LARGEST] * size
        elif (size == 1 or family.independent_columns) and all(cell % 1 for cell in row):
            # These columns are continuous, so what lies between two of their values is valid too.
            self.lows = list(map(min, self.lows or row, row))
            self.highs = list(map(max, self.highs or row, row))

    def _remember(self, row: Row) -> None:
        if len(self.remembered) >= self.capacity:
            self.remembered.clear()
        self.remembered[_key(row)] = self.density.copy()


def _key(row: Row) -> Any:
    """The row, or its one value. NaN equals nothing, not even itself, so None stands for a gap."""
    cells = tuple([cell if cell == cell else None for cell in row])
    return cells if len(cells) > 1 else cells[0]
