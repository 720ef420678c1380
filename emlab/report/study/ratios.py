"""A benchmark's arithmetic: the fastest peer's time over the native engine's, shape by shape."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from emlab.report.study.data import NOT_ATTEMPTED, Study, cell_without
from emlab.report.study.performance import Spread, spread
from emlab.study.statistics import geometric_mean

SMALL = 1000  # observations; under this, the cost of a call outweighs the arithmetic
OPERATIONS = {
    "em": "EM iteration",
    "variational": "Variational update",
    "log_likelihood": "Likelihood",
    "posterior": "Posteriors",
    "viterbi": "Viterbi",
    "sample": "Sampling",
}
UPDATES = ("em", "variational")  # A config and its results call both "em".
HMMS, MIXTURES, SMALL_INPUTS = "HMMs", "Mixtures", f"Under {SMALL:,} observations"
_NEGLIGIBLE = 1.05


@dataclass(frozen=True)
class Timing:
    """One backend's time for one operation on one shape; for updates, that of one."""

    shape: str
    operation: str
    threads: str  # the config's setting
    backend: str
    library: str
    model: str
    n_observations: float
    n_threads: float
    machine: str | None
    status: str  # the first failure's, if any replicate failed
    seconds: Spread  # the median over replicates, and the quartiles of all repeats
    peak_memory: float


def read_timings(study: Study) -> list[Timing]:
    rows = study.trials[study.trials.operation != "fit"]
    if rows.empty:
        return []
    rows = rows.assign(
        shape=[
            cell_without(scenario, cell, "operation", "threads", "fit_method")
            for scenario, cell in zip(rows.scenario, rows.cell, strict=True)
        ],
        time=rows.seconds_per_iteration.where(rows.operation == "em", rows.seconds),
        operation=rows.operation.mask(rows.variational, "variational"),
    )
    share = rows.time / rows.seconds
    repeats = {i: np.array(d.timings) * share[i] for i, d in study.details(rows[rows.ok])}
    timings = []
    for _, group in rows.groupby(["shape", "operation", "thread_setting", "backend"], sort=False):
        status = next(iter(group.status[~group.ok]), "ok")
        seconds = spread(np.array([]))
        if status == "ok":
            quartiles = spread(np.concatenate([repeats[i] for i in group.index]))
            seconds = Spread(group.time.median(), quartiles.lower, quartiles.upper)
        first, memory = group.iloc[0], group.peak_memory[group.ok].max()
        facts = first.library, first.model, first.n_observations, first.threads, first.machine
        key = first["shape"], first.operation, first.thread_setting, first.backend
        timings.append(Timing(*key, *facts, status, seconds, memory))
    return timings


@dataclass(frozen=True)
class Ratio:
    ours: Timing
    rivals: list[Timing]  # fastest first

    @property
    def peer(self) -> Timing:
        return self.rivals[0]

    @property
    def group(self) -> str:
        return MIXTURES if self.ours.model == "mixture" else HMMS

    @property
    def small(self) -> bool:
        """Whether it is among the small inputs, which are shown again after the other HMMs."""
        return self.group == HMMS and self.ours.n_observations < SMALL

    def against(self, library: str) -> "Ratio | None":
        rivals = [timing for timing in self.rivals if timing.library == library]
        return Ratio(self.ours, rivals) if rivals else None

    @property
    def value(self) -> float:
        """Above 1, the native engine is faster. NaN if it gave no verified answer."""
        return self.peer.seconds.median / self.ours.seconds.median

    @property
    def level(self) -> bool:
        """Whether the two are too close to call."""
        ours, peer = self.ours.seconds, self.peer.seconds
        overlap = ours.lower <= peer.upper and peer.lower <= ours.upper
        return overlap or 1 / _NEGLIGIBLE < self.value < _NEGLIGIBLE

    @property
    def lost(self) -> bool:
        return not self.value >= 1 and not self.level


def speed_ratios(timings: list[Timing]) -> list[Ratio]:
    """A peer may run on fewer threads than the native engine, wherever that is faster for it."""
    peers: dict[tuple[str, str], list[Timing]] = {}
    for timing in timings:
        if timing.library != "native" and timing.status == "ok":
            peers.setdefault((timing.shape, timing.operation), []).append(timing)
    ratios = []
    for ours in (t for t in timings if t.library == "native" and t.status not in NOT_ATTEMPTED):
        rivals = peers.get((ours.shape, ours.operation), [])
        if ours.status == "ok":
            rivals = [
                t for t in rivals if t.machine == ours.machine and not t.n_threads > ours.n_threads
            ]
        if rivals:
            ratios.append(Ratio(ours, sorted(rivals, key=lambda t: t.seconds.median)))
    return ratios


@dataclass(frozen=True)
class Headline:
    """The shapes of one group, for one operation and one thread setting."""

    mean: float  # geometric, over the shapes that the native engine finished
    worst: Ratio
    ratios: list[Ratio]


def headline(ratios: Iterable[Ratio]) -> Headline:
    """A shape that the native engine failed on is the worst one."""
    shapes = list(ratios)
    worst = min(shapes, key=lambda r: 0 if math.isnan(r.value) else r.value)
    return Headline(geometric_mean([r.value for r in shapes if r.value > 0]), worst, shapes)


def on_most_threads(ratios: Iterable[Ratio]) -> list[Ratio]:
    """One ratio for each shape, so that a shape counts whichever thread settings it ran on."""
    ordered = sorted(
        ratios, key=lambda r: math.inf if r.ours.threads == "all" else int(r.ours.threads)
    )
    return list({ratio.ours.shape: ratio for ratio in ordered}.values())


def threads_label(setting: str) -> str:
    return "1 thread" if setting == "1" else f"{setting} threads"
