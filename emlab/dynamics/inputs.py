"""The covariates of a chain, as its logits read them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from emlab.chain.segments import Segment
from emlab.compute.arrays import Array, Floats, aligned
from emlab.glm import Basis, Regressors, products_of


@dataclass(eq=False)
class Predictors:
    """One logit's regressors, which are zero in the rows that it does not govern."""

    regressors: Regressors
    # A move is counted at the row that it leaves, so each column holds the next row's values.
    is_of_moves: bool
    _columns: dict[Segment, Floats] = field(default_factory=dict, init=False)
    _products: dict[Segment, Floats] = field(default_factory=dict, init=False)

    @property
    def basis(self) -> Basis:
        return self.regressors.basis

    def columns(self, segment: Segment) -> Floats:
        """The regressors of one segment, (P, width)."""
        if segment not in self._columns:
            rows, shift = self.regressors.rows, int(self.is_of_moves)
            # Past the last row, `pack` repeats it. No move leaves there, so any value will do.
            own = segment._replace(begin=min(segment.begin + shift, len(rows) - 1))
            own, columns = own._replace(end=segment.end + shift), aligned(rows.shape[1], own.width)
            for place, column in enumerate(rows.T):
                own.pack(column[:, None], columns[place : place + 1])
            self._columns[segment] = columns
        return self._columns[segment]

    def products(self, segment: Segment) -> Floats:
        """`products_of` those columns."""
        if segment not in self._products:
            self._products[segment] = products_of(self.columns(segment))
        return self._products[segment]

    def take(self, rows: Array) -> "Predictors":
        return Predictors(self.regressors.take(rows), self.is_of_moves)


Inputs = Mapping[str, Predictors]  # By the name of the block that the logit stands for.

NO_INPUTS: Inputs = {}
