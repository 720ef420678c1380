"""The data of a trial: drawn from a known truth or by a generator, or read from a user's file."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from emlab.backends.covariates import covariates_for
from emlab.backends.extensions import plain_name
from emlab.backends.native import as_arguments
from emlab.data.design import Design
from emlab.data.formulas.terms import read_formula
from emlab.data.sheet import Style
from emlab.diagnostics.own.vector import parameters_of
from emlab.models import HMM, Model
from emlab.study.config import DataTable
from emlab.study.covariates import Drawn, draw_covariates
from emlab.study.formulas import complete_rows
from emlab.study.own.generators import Generator, is_own_model, plain_model
from emlab.study.seeds import digest, seed_of, stream
from emlab.study.truths import RandomTruth

if TYPE_CHECKING:
    from emlab.data.files import DataFile
    from emlab.referee.lattice import Lattice

# The families in which an outlier means something, and whether it can lie below the data too.
OUTLIER_SIDES = {
    "gaussian": (-1.0, 1.0),
    "student_t": (-1.0, 1.0),
    "poisson": (1.0,),
    "negative_binomial": (1.0,),
    "exponential": (1.0,),
    "gamma": (1.0,),
    "log_normal": (1.0,),
}


@dataclass(frozen=True)
class Dataset:
    x: np.ndarray
    lengths: np.ndarray
    states: np.ndarray | None = None
    truth: Any = None  # what the estimates are held against
    given_truth: Any = None  # the same as a generator returned it, which may be a subclass
    covariates: Any = None  # a DataFrame

    @cached_property
    def frame(self) -> Any:
        """The covariates, or a frame with no columns, which is all that lags need."""
        import pandas as pd

        return (
            pd.DataFrame(index=range(len(self.x))) if self.covariates is None else self.covariates
        )

    @property
    def arguments(self) -> tuple[Any, Any]:
        """(x, lengths) for emlab's own functions."""
        return as_arguments(self.x, self.lengths, self.covariates)

    def keywords(self, model: Any) -> dict[str, Any]:
        """What a backend gets beside x and lengths, for a model of this shape."""
        return covariates_for(model, self.x, self.lengths, self.frame)

    def lattice(self, model: Model) -> "Lattice":
        """The referee's."""
        from emlab import referee  # Only now, since it loads much of SciPy.

        return referee.lattice_of(model, self.x, self.lengths, covariates=self.frame)

    def take(self, rows: np.ndarray) -> "Dataset":
        """The rows that a mask marks, in the sequences that have any."""
        sequences = np.repeat(np.arange(len(self.lengths)), self.lengths)
        lengths = np.unique(sequences[rows], return_counts=True)[1]
        states = None if self.states is None else self.states[rows]
        frame = None if self.covariates is None else self.covariates[rows].reset_index(drop=True)
        return replace(self, x=self.x[rows], lengths=lengths, states=states, covariates=frame)


@dataclass(frozen=True)
class Recording:
    """A user's data, split once. It travels with the trial, so workers need no files."""

    name: str  # a digest of the contents
    whole: Dataset
    train: Dataset
    notes: tuple[str, ...]  # what the user should know about how the file was read

    def training(self, replicate: int) -> Dataset:
        return self.train

    @property
    def holds_rows_out(self) -> bool:
        return len(self.train.x) < len(self.whole.x)

    def heldout(self, replicate: int) -> Dataset | None:
        """The held-out rows, among the training rows that they are predicted from."""
        return self.whole if self.holds_rows_out else None


@dataclass(frozen=True)
class Simulation:
    """A recipe for data. Recipes that differ only in their damage share their clean data."""

    name: str  # a digest of the study's seed and of the scenario's undamaged design
    truth: Model | None  # the scenario's; a generator is given it, and says itself what is true
    sequences: int
    length: int
    ragged: bool = False
    missing: float = 0.0
    outliers: float = 0.0
    outlier_size: float = 10.0
    family: str | None = None  # the truth's or, without one, the fitted one
    redraw: RandomTruth | None = None  # gives each replicate its own truth in place of `truth`
    generator: Generator | None = None
    true_shape: str | None = None  # that of the generator's first truth, which all must have
    covariates: Drawn = ()

    def training(self, replicate: int) -> Dataset:
        clean = self.draw("training", replicate)
        x = clean.x
        if self.outliers:
            x = self._with_outliers(x, stream(self.name, "outliers", replicate))
        if self.missing:
            # A multinomial's counts add up to its trials, so its rows go missing whole.
            shape = (len(x), 1) if self.family == "multinomial" else x.shape
            lost = stream(self.name, "missing", replicate).random(shape) < self.missing
            x = np.where(lost, np.nan, x)
        return replace(clean, x=x)

    def heldout(self, replicate: int) -> Dataset:
        """A fresh draw of the same size, with no outliers and nothing missing."""
        return self.draw("heldout", replicate)

    def draw(self, purpose: str, replicate: int) -> Dataset:
        """Undamaged data. Each purpose has a random stream of its own."""
        lengths = np.full(self.sequences, self.length)
        if self.ragged:
            # Opposite shifts keep the total, so ragged and even designs have equal data sizes.
            half, pairs = self.length // 2, self.sequences // 2
            rng = stream(self.name, "lengths", replicate)
            shifts = rng.integers(-half, half + 1, pairs)
            lengths[: 2 * pairs] += rng.permutation(np.concatenate([shifts, -shifts]))
        truth = self.redraw.draw(replicate) if self.redraw else self.truth
        frame = self.drawn_covariates(lengths, purpose, replicate)
        if self.generator is None:
            assert truth
            seed = seed_of(self.name, purpose, replicate)
            if isinstance(truth, HMM) and truth.ends is not None:
                x, states, lengths = truth.sample_sequences(self.sequences, seed)
            else:
                x, states = truth.sample(lengths.tolist(), seed, frame)
            return Dataset(x, lengths, states, truth, truth, frame)

        rng = stream(self.name, purpose, replicate)
        x, states, given, frame = self.generator.draw(lengths, rng, truth, frame)
        if self.true_shape not in (None, shape_of(given)):
            raise self.generator.function.mistake(
                "returned truths of different shapes. Make the shape one of its options"
            )
        if is_own_model(given):
            return Dataset(x, lengths, states, given, given)
        truth = given and plain_model(given.to_dict())
        is_symbols = (plain_name(truth.emission.name) if truth else self.family) == "categorical"
        return Dataset(_as_symbols(x) if is_symbols else x, lengths, states, truth, given, frame)

    def drawn_covariates(self, lengths: np.ndarray, purpose: str, replicate: int) -> Any:
        """Those of the scenario's own table; None if it has none."""
        return draw_covariates(self.covariates, lengths, self.name, purpose, replicate)

    def _with_outliers(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Replace rows by points 1 to 2 times `outlier_size` deviations from the data's mean."""
        hit = rng.random((len(x), 1)) < self.outliers
        sides = rng.choice(OUTLIER_SIDES[str(self.family)], x.shape)
        distances = sides * self.outlier_size * rng.uniform(1, 2, x.shape) * np.nanstd(x, axis=0)
        far = np.nanmean(x, axis=0) + distances  # A generator may have left gaps.
        counts = np.array_equal(x, np.round(x), equal_nan=True)
        return np.where(hit, np.round(far) if counts else far, x).astype(x.dtype)


def _as_symbols(x: np.ndarray) -> np.ndarray:
    """One column of codes as backends take it: (N,), and as integers unless it has gaps."""
    if x.shape[1] > 1:
        return x
    return x[:, 0].astype(np.int64) if np.array_equal(x, np.round(x)) else x[:, 0]


def shape_of(truth: Any) -> str:
    """Equal for truths that differ only in their numbers."""
    if isinstance(truth, Model):
        shapes = [block.shape for block in truth.parameters().values()]
        designs = [design.to_dict() | {"sizes": None} for design in truth.designs]
        return repr([truth.emission.name, shapes, designs])
    return type(truth).__name__


def same_truth(one: Dataset, other: Dataset) -> bool:
    """False where a generator has drawn new parameters for each."""
    if one.truth is other.truth or one.truth is None or other.truth is None:
        return one.truth is other.truth
    first, second = parameters_of(one.truth), parameters_of(other.truth)
    return all(np.array_equal(block, second.get(name, ())) for name, block in first.items())


def read_data_file(data: DataTable, folder: Path, symbols: bool) -> "DataFile":
    from emlab.data.files import read_file  # Only now, so that a worker starts without waiting.

    style = Style(
        data.encoding,
        data.separator,
        data.decimal,
        tuple(data.missing),
        data.blank_rows,
        "config",
        data.header,
        data.worksheet,
    )
    return read_file(folder / data.path, data.columns, data.sequence, symbols, style=style)


def recording_of(
    table: "DataFile", heldout: float, symbols: bool, formulas: Sequence[str], ordered: bool
) -> Recording:
    """With the columns that `formulas` read, and the share `heldout` of the rows set aside.

    If the order of the rows matters to the fit, those are the end of each sequence. Otherwise they
    are drawn at random, since the end of a sorted file is unlike the rest.
    """
    x, lengths = table.x, table.lengths
    if symbols:
        x = _as_symbols(x)
    contents = [hashlib.sha256(x.tobytes()).hexdigest(), x.shape, lengths.tolist(), heldout]
    if (frame := _covariates_in(table, formulas)) is not None:
        contents.append(frame.to_dict("list"))
    whole = Dataset(x, lengths, covariates=frame)

    # Rounding the running total lets short sequences give their share too.
    ends = np.cumsum(lengths)
    held = np.diff((ends * heldout).astype(int), prepend=0)
    kept = np.arange(len(x)) < np.repeat(ends - held, lengths)
    if heldout and not ordered:
        kept = stream("held-out rows").permutation(kept)
        contents.append("at random")
    return Recording(digest(*contents), whole, whole.take(kept), table.notes)


def _covariates_in(table: "DataFile", formulas: Sequence[str]) -> Any:
    """A DataFrame of the file's columns that the formulas read; None if there are none."""
    import pandas as pd

    parsed = [read_formula(formula, table.other_names) for formula in formulas]
    table = table.with_covariates([name for formula in parsed for name in formula.variables])
    if not (frames := [frame for frame in (table.covariates, table.roles) if frame is not None]):
        return None
    frame = pd.concat(frames, axis=1).reset_index(drop=True)
    for formula in formulas:  # With the file at hand, a mistyped number is named by its line.
        Design.of(formula, table.data(), complete_rows(frame))
    return frame
