"""Time every feature beyond the plain passes of experiments/speed.toml, and then the commands.

    python benchmarks/features.py [WORD]...

With words, only the rows whose names hold one of them are timed, and no commands. A feature is
compared with a peer's call for the same job or, if there is none, with the E-steps that it needs.
Each table begins with the feature that is furthest behind on the large input.
"""

import sys
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import cases_of_fitting
import cases_of_use
import processes
from feature_inputs import SIZES, Case
from measuring import fastest, figure, silence, table

import emlab as em


class Timing(NamedTuple):
    """A case's seconds at each of `SIZES`, and its yardstick's at the first one or two."""

    case: Case
    seconds: list[float]
    yardstick: list[float]

    @property
    def ratios(self) -> list[float]:
        """How many times as long as the yardstick it takes."""
        return [own / its for own, its in zip(self.seconds, self.yardstick, strict=False)]

    def cells(self) -> list[str]:
        ms = [figure(1e3 * seconds) for seconds in self.seconds]
        if self.case.peer is None:
            first = [self.case.name, f"{self.case.needs:,}"]
            relative = [f"{figure(ratio)}×" for ratio in self.ratios]
        else:
            first = [self.case.name]
            relative = [f"{figure(1 / ratio)}×" for ratio in self.ratios]
        small, large, *_ = *relative, "–"
        growth = f"{self.seconds[2] / self.seconds[1]:.1f}×"
        return [*first, ms[0], small, ms[1], large, ms[2], growth]


def _yardstick(case: Case) -> float:
    """The seconds of the peer's call, or else of the E-steps that the case needs."""
    if case.peer is not None:
        return fastest(case.peer)
    truth = case.problem.truth
    e_step = partial(truth.expect, truth.prepare(case.problem.x, keep=True))
    e_step()
    return case.needs * fastest(e_step)


def timings(words: list[str]) -> Iterator[Timing]:
    for group in *cases_of_fitting.GROUPS, *cases_of_use.GROUPS:
        for small, large, huge in zip(*map(group, SIZES), strict=True):
            if words and not any(word in small.name for word in words):
                continue
            # Larger data have kernels of their own to load.
            for warm_up in filter(None, (small.ours, large.ours, small.peer)):
                warm_up()
            seconds = [fastest(case.ours) for case in (small, large, huge)]
            peer_gave_up = small.peer is not None and large.peer is None
            compared = [small] if peer_gave_up else [small, large]
            yield Timing(small, seconds, [_yardstick(case) for case in compared])


def main(words: list[str]) -> None:
    silence()
    ranked = sorted(timings(words), key=lambda timing: -timing.ratios[-1])
    small, large, huge = (f"ms, {size:,} rows" for size in SIZES)
    setting = f"3 states, {em.get_threads()} thread(s)"
    table(
        f"Against a peer, {setting}",
        ["Feature", small, "Speed-up", large, "Speed-up", huge, "Growth"],
        (timing.cells() for timing in ranked if timing.case.peer is not None),
    )
    table(
        f"Against the E-steps needed, {setting}",
        ["Feature", "Needs", small, "Takes", large, "Takes", huge, "Growth"],
        (timing.cells() for timing in ranked if timing.case.peer is None),
    )
    if not words:
        processes.main()


if __name__ == "__main__":
    main(sys.argv[1:])
