"""A study's progress bar, on standard error."""

from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from emlab.cli.notices import announce_compiling
from emlab.study.runner import Observer
from emlab.study.trial import Trial


class StudyProgress(Observer):
    def __init__(self) -> None:
        self._bar = Progress(
            TextColumn("Trials"),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
            console=Console(stderr=True),
            refresh_per_second=2,  # drawing takes processor time from the timed trials
        )
        self._task = self._bar.add_task("", visible=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def begin(self, total: int, stored: int) -> None:
        if stored:
            self.note(
                f"{stored:,} of {total:,} trials are already stored; {total - stored:,} to run."
            )
        self._bar.update(self._task, total=total, completed=stored, visible=True)
        self._bar.start()

    def advance(self, trial: Trial) -> None:
        self._bar.advance(self._task)

    def note(self, text: str) -> None:
        self._bar.console.print(text, markup=False, highlight=False, soft_wrap=True)

    def compiling(self) -> None:
        announce_compiling()
