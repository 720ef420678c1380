"""A backend whose work is done by a long-lived program, in any language."""

import itertools
import os
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from emlab.backends.base import Backend, Mode, Unsupported
from emlab.backends.programs import messages
from emlab.backends.programs.connection import Connection
from emlab.backends.programs.messages import Description
from emlab.backends.programs.watch import ProgramFault, current_watch
from emlab.backends.values import Call, Covariates, Step
from emlab.models import Model

# A reply may have this many bytes, and more for each number in a posterior or a sample.
REPLY_BYTES, BYTES_PER_NUMBER = 100_000_000, 40
_CLOCK_SLACK = 0.05  # seconds by which a coarse clock may overstate a time
_SHORTEST_TIME = 1e-9  # times are compared as ratios, so none may be 0


class ProgramError(ValueError):
    """The program says that a job failed. It stays in service."""


class Unavailable(Exception):
    """The program says that its library is missing. The message says how to install it."""


class _Held(NamedTuple):
    """The data of a job."""

    x: np.ndarray
    lengths: np.ndarray
    covariates: Covariates | None


@dataclass(frozen=True)
class _SelfTimed(Call):
    """A call whose time is what the program reports, without the messages' way there and back."""

    def timed(self) -> tuple[float, Any]:
        reply = self.run()
        return max(reply.seconds, _SHORTEST_TIME), reply


class Program(Backend):
    """Runs `command` in `folder`, starting it on first use and again after any fault.

    What it supports comes from its own description, so those attributes belong to the instance.
    """

    # Start-up may take as long as the work that is being watched, but within these bounds.
    start_seconds = (10.0, 120.0)

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        folder: str | Path = ".",
        sources: Sequence[str] = (),
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = self.label = name  # type: ignore[misc]
        self.command, self.folder = list(command), Path(folder).absolute()
        self.options = dict(options or {})
        self._sources = list(sources)
        self._threads = 1
        self._described: Description | Exception | None = None
        self._connection: Connection | None = None
        self._data: _Held | None = None  # what the program holds
        self._converged: bool | None = None  # what it said of its latest update

    def installed(self) -> bool:
        return not isinstance(self._describe(), Unavailable)

    def remedy(self) -> str:
        return str(self._describe())

    def version(self) -> str | None:
        return self.description().version if self.installed() else None

    def versions(self) -> dict[str, str]:
        """Of all else that its results depend on, each marked as this backend's."""
        return {f"{name} ({self.label})": v for name, v in self.description().versions.items()}

    def sources(self) -> list[Path]:
        """The files that can change while every version stays as it is."""
        # Only the first file among the arguments is taken for a script. Others may be its output.
        is_file = [os.path.isfile(self.folder / word) for word in self.command]
        scripts = list(itertools.compress(self.command[1:], is_file[1:]))
        named = (self.command[:1] if is_file[0] else []) + scripts[:1]
        files = []
        for source in [*named, *self._sources, *self.description().sources]:
            if not os.path.exists(path := self.folder / source) and self.installed():
                raise ValueError(f"{self.label}'s sources include {source}, which does not exist.")
            files += sorted(path.rglob("*")) if path.is_dir() else [path]
        return [file for file in files if file.is_file() and "__pycache__" not in file.parts]

    def description(self) -> Description:
        """What the program says of itself. One that cannot say offers nothing."""
        described = self._describe()
        if isinstance(described, Description):
            return described
        return Description(protocol=1, operations=[])

    def described(self) -> Backend:
        if not self.operations:  # Unless its class lists them, they come with its description.
            self._describe()
        return self

    def load(self) -> None:
        self._connected()

    def precision(self, mode: Mode = "matched") -> str:
        return self.description().precision.get(mode, "float64")

    def device(self) -> str:
        self._connected()  # A study asks before each trial, so a restart is outside its timeout.
        return self.description().device

    def adjustments(self, mode: Mode = "matched") -> list[str]:
        return self.description().adjustments.get(mode, [])

    @contextmanager
    def threads(self, n: int) -> Iterator[None]:
        """The program is started for a number of threads, and is stopped at the end."""
        before, self._threads = self._threads, n
        if n != before:
            self.close()
        try:
            yield
        finally:
            self._threads = before
            self.close()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = self._data = None

    def declines(
        self,
        operation: str,
        model: Model,
        x: np.ndarray | None = None,
        lengths: np.ndarray | None = None,
    ) -> str | None:
        if not isinstance(model, Model):
            return f"{self.name} runs as a program, and a model of your own cannot be sent to one"
        self.described()
        return super().declines(operation, model, x, lengths)

    def prepare(
        self,
        operation: str,
        model: Model,
        x: np.ndarray,
        lengths: np.ndarray,
        n_iter: int = 1,
        seed: int = 0,
        covariates: Covariates | None = None,
    ) -> Call:
        seed = self.fit_settings.seed if operation == "em" else seed
        request = self._request(operation, model, seed, n_iter=n_iter)
        return _SelfTimed(
            lambda: self._work(request, model, _Held(x, lengths, covariates)),
            lambda reply: messages.read_answer(reply, model, x),
        )

    def steps(
        self, model: Model, x: np.ndarray, lengths: np.ndarray, covariates: Covariates | None = None
    ) -> Iterator[Step]:
        seed = self.fit_settings.seed
        for done in itertools.count():
            if self.description().own_steps:
                request = self._request("step", model, seed, first=done == 0)
            else:
                request = self._request("em", model, seed + done, n_iter=1)
            reply = self._work(request, model, _Held(x, lengths, covariates))
            model, self._converged = messages.read_answer(reply, model, x), reply.converged
            yield Step(model, reply.reported, reply.extras)

    def has_converged(self, models: Sequence[Model]) -> bool | None:
        return self._converged

    def final_estimate(self, models: Sequence[Model]) -> Model:
        last = models[-1]
        if not (self.description().own_steps and self._data):
            return last
        request = self._request("estimate", last, self.fit_settings.seed)
        data = self._data
        return messages.read_answer(self._work(request, last, data), last, data.x)

    def fit_operation(self, mode: Mode) -> str:
        whole_fit = self.description().takes_start and "em" not in self.operations
        return "fit" if mode == "default" or whole_fit else "em"

    def fits_stationary(self, operation: str) -> bool:
        return operation in self.description().stationary

    def _request(self, kind: str, model: Model, seed: int, **more: Any) -> dict[str, Any]:
        settings = vars(self.fit_settings) | {"seed": self._seed(seed)}
        return {"request": kind, "model": model.to_dict(), **settings, **more}

    def _seed(self, seed: int) -> int:
        return seed % 2**31  # which every language's generator takes

    def _describe(self, stay: bool = False) -> Description | Exception:
        """The program's description, or what kept it from giving one. It is asked only once.

        Most callers have no work for it, so it is stopped again unless it is to `stay`.
        """
        if self._described is None:
            try:
                self._connection, self._described = self._start()
            except (Unavailable, ProgramFault, ProgramError, Unsupported) as error:
                self._described = error
            else:
                self._adopt(self._described)
                if not stay:
                    self.close()
        return self._described

    def _adopt(self, description: Description) -> None:
        families = description.families
        vars(self).update(
            operations=tuple(description.operations),
            models=tuple(description.models),
            families=None if families is None else tuple(families),
            missing_values=description.missing_values,
            extensions=tuple(description.extensions),
            is_em=description.is_em,
        )

    def _start(self) -> tuple[Connection, Description]:
        first, *arguments = self.command
        # A bare name is looked for on the PATH, and anything else from the folder.
        executable = shutil.which(first if Path(first).name == first else self.folder / first)
        if executable is None:
            raise Unavailable(self._remedy_for_no_program())
        connection = Connection([str(executable), *arguments], self.folder, self._threads)
        request = {"protocol": messages.PROTOCOL, "options": self.options, "threads": self._threads}
        seconds = float(np.clip(current_watch().seconds, *self.start_seconds))
        try:
            return connection, _ask(connection, {"request": "describe", **request}, seconds)
        except BaseException:
            connection.close()
            raise

    def _remedy_for_no_program(self) -> str:
        first = self.command[0]
        if Path(first).name == first:
            return f"put {first} on the PATH, or write ./{first} if it is beside the config"
        return f"build or install {first}, and make it executable"

    def _connected(self) -> Connection:
        with _reported_to_watch():
            if isinstance(described := self._describe(stay=True), Exception):
                raise described.with_traceback(None)
            if not (self._connection and self._connection.is_running()):
                self.close()
                self._connection, _ = self._start()
            return self._connection

    def _work(self, request: dict[str, Any], model: Model, data: _Held) -> Any:
        """Ask for a job on these data, which are sent only if the program holds others."""
        watch = current_watch()
        if watch.fault and watch.fault.status == "timeout":
            raise watch.fault  # The time is spent, so a fresh program would fare no better.
        connection = self._connected()
        with _reported_to_watch():
            if not self._holds(data):
                self._data = None
                _ask(connection, messages.data_request(*data), watch.seconds_left())
                self._data = _Held(data.x.copy(), data.lengths.copy(), data.covariates)
            numbers = len(data.x) * model.n_states + data.x.size
            return _ask(connection, request, watch.seconds_left(), numbers)

    def _holds(self, data: _Held) -> bool:
        held = self._data
        if held is None or held.x.dtype != data.x.dtype or held.covariates is not data.covariates:
            return False
        same_x = np.array_equal(held.x, data.x, equal_nan=True)
        return same_x and np.array_equal(held.lengths, data.lengths)


@contextmanager
def _reported_to_watch() -> Iterator[None]:
    watch = current_watch()
    watch.used = True
    try:
        yield
    except ProgramFault as fault:
        watch.fault = watch.fault or fault
        raise


def _ask(connection: Connection, request: dict[str, Any], seconds: float, numbers: int = 0) -> Any:
    """The parsed reply, or the exception that it stands for."""
    began = time.perf_counter()
    reply = connection.ask(request, seconds, REPLY_BYTES + BYTES_PER_NUMBER * numbers)
    elapsed = time.perf_counter() - began
    refusals = {"unavailable": Unavailable, "unsupported": Unsupported, "error": ProgramError}
    for key, exception in refusals.items():
        if reply.get(key) is not None:
            # JSON can spell half of a character, which no file could then hold.
            raise exception(str(reply[key])[:1000].encode(errors="replace").decode())
    try:
        parsed = messages.parse(request["request"], reply)
        if isinstance(parsed, messages.Timed) and parsed.seconds > elapsed + _CLOCK_SLACK:
            raise ValueError(f"seconds is {parsed.seconds:g}, but it came after {elapsed:.2g} s")
    except ValueError as error:
        cause = f"The reply to the request {request['request']!r} is malformed: {error}."
        raise connection.fault("failed", cause) from None
    return parsed
