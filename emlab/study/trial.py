"""One unit of a study's work: everything a worker needs, and nothing about other trials."""

from dataclasses import dataclass
from typing import Any

from emlab.backends import FitSettings
from emlab.study.code import LoadedFile
from emlab.study.config import FitTable, Timing
from emlab.study.data import Recording, Simulation
from emlab.study.own.functions import Function
from emlab.study.record import Labels, Outcome
from emlab.study.variants import Variant


@dataclass(frozen=True)
class Trial:
    key: str  # a digest of all that the outcome depends on
    labels: Labels
    source: Simulation | Recording
    fit: FitTable
    fit_options: dict[str, Any]  # the fitted family's, and a `Design` for each formula
    well_specified: bool  # the truth has the fitted shape, so parameters can be compared
    lags: int  # of the fitted model
    most_lags: int  # in the scenario; every likelihood in it is conditional on so many rows
    timing: Timing | None
    settings: FitSettings
    metrics: tuple[Function, ...]
    columns: frozenset[str]  # the study's further axes and metrics
    variant: Variant
    versions: dict[str, str | None]  # as the coordinator has them
    code: dict[str, str]  # likewise, the hashes of emlab's code and the user's
    families: tuple[type, ...]  # the user's own that it needs, with their textbook forms
    script: Function | None  # the backend's class, if a script defines it
    own_model: bool  # the truth is a latent-variable model of the user's
    threads: int
    timeout: float

    @property
    def seed(self) -> int:
        """Of the start, or of the library's own initialisation."""
        return self.settings.seed

    @property
    def functions(self) -> tuple[Function, ...]:
        """The user's own that it calls."""
        generator = self.source.generator if isinstance(self.source, Simulation) else None
        return (*self.metrics, generator.function) if generator else self.metrics

    @property
    def measures_memory(self) -> bool:
        return self.timing is not None and self.timing.memory


@dataclass(frozen=True)
class Executed(Outcome):
    """An outcome as a worker sends it, with the user's files that it had loaded by then."""

    loaded: frozenset[LoadedFile] = frozenset()
