"""One run of a program: a line of JSON goes in, and a line of JSON comes out."""

import json
import os
import signal
import subprocess
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import IO, Any, cast

from emlab.backends.programs.watch import ProgramFault

# A study's worker has emlab's whole search path as its PYTHONPATH, and the user's own under this.
USERS_PYTHONPATH = "EMLAB_USERS_PYTHONPATH"
_STDERR_BYTES = 1000
# Waits until its input closes, which the system does however emlab ends. Then it kills its own
# process group, which holds the program and all that the program has started.
_GUARD = ["/bin/sh", "-c", "read line; kill -s KILL 0"]


def thread_variables(threads: int) -> dict[str, str]:
    """The environment variables that hold the usual numerical libraries to a number of threads."""
    return {f"{name}_NUM_THREADS": str(threads) for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")}


def cause_of_death(code: int) -> str:
    return str(signal.strsignal(-code)) if code < 0 else f"exit status {code}"


class Connection:
    """Starts the program. It runs until `close`, or until this object or this process is gone."""

    def __init__(self, command: Sequence[str], folder: Path, threads: int) -> None:
        environment = os.environ | thread_variables(threads)
        if USERS_PYTHONPATH in environment:
            environment["PYTHONPATH"] = environment.pop(USERS_PYTHONPATH)
        pipe, guard = subprocess.PIPE, None
        started: list[subprocess.Popen[bytes]] = []
        self.close = weakref.finalize(self, _stop, started)
        if os.name == "posix":
            started.append(guard := subprocess.Popen(_GUARD, stdin=pipe, process_group=0))
        try:
            self._process = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                process_group=guard.pid if guard else None,
            )
        except OSError as error:
            self.close()
            raise ProgramFault("crashed", f"The program cannot be started: {error}.", "") from None
        started.append(self._process)
        self._started = started
        self._has_replied = False
        self._stderr = bytearray()
        arguments = (self._process.stderr, self._stderr)
        self._listener = threading.Thread(target=_keep_tail, args=arguments, daemon=True)
        self._listener.start()

    def is_running(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: dict[str, Any], seconds: float, max_bytes: int) -> dict[str, Any]:
        """The reply, which may take so long and be so large. Raises ProgramFault."""
        assert self._process.stdin and self._process.stdout
        about = f"the request {request['request']!r}"
        message = json.dumps(request, allow_nan=False).encode() + b"\n"
        if self._has_unread_output():  # Every reply from here on would be to an earlier request.
            raise self.fault("failed", "The program wrote more than one line for a request.")
        late = threading.Event()

        def give_up() -> None:
            late.set()
            _kill(self._started)  # which ends the write or the read below

        timer = threading.Timer(seconds, give_up)
        timer.start()
        try:
            with suppress(OSError):  # it has died, which the read shows
                self._process.stdin.write(message)
                self._process.stdin.flush()
            line = self._process.stdout.readline(max_bytes + 1)
        except BaseException:  # after Ctrl-C, this reply would be taken for the next one
            self.close()
            raise
        finally:
            timer.cancel()

        if late.is_set():
            advice = "A reply must end with a newline and be flushed."
            raise self.fault("timeout", f"The program did not answer {about} in time. {advice}")
        if len(line) > max_bytes:
            raise self.fault("failed", f"The reply to {about} is over {max_bytes:,} bytes long.")
        if not line.endswith(b"\n"):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            code = self._process.returncode
            cause = "it closed its standard output" if code is None else cause_of_death(code)
            raise self.fault("crashed", f"The program ended during {about}: {cause}.")
        with suppress(ValueError, RecursionError, MemoryError):
            if isinstance(reply := json.loads(line), dict):
                self._has_replied = True
                return reply
        text = line[:100].decode(errors="replace").rstrip()
        raise self.fault(
            "failed",
            f"The reply to {about} is not a JSON object on one line: {text!r}. "
            "Anything but a reply must go to standard error.",
        )

    def _has_unread_output(self) -> bool:
        if os.name != "posix" or not self._has_replied:
            return False
        output = cast(BufferedReader, self._process.stdout)
        os.set_blocking(output.fileno(), False)
        try:
            return bool(output.peek(1))
        finally:
            os.set_blocking(output.fileno(), True)

    def fault(self, status: Any, cause: str) -> ProgramFault:
        """Stop the program, and return the error to raise."""
        self.close()
        self._listener.join(1)
        return ProgramFault(status, cause, " ".join(self._stderr.decode(errors="replace").split()))


def _keep_tail(pipe: IO[bytes], tail: bytearray) -> None:
    with pipe:
        while chunk := os.read(pipe.fileno(), 65536):
            tail[:] = (tail + chunk)[-_STDERR_BYTES:]


def _kill(started: list[subprocess.Popen[bytes]]) -> None:
    if os.name == "posix":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(started[0].pid, signal.SIGKILL)
    for process in started:
        process.kill()


def _stop(started: list[subprocess.Popen[bytes]]) -> None:
    if started:
        _kill(started)
    for process in started:
        process.wait()
        for pipe in filter(None, [process.stdin, process.stdout]):
            with suppress(OSError):
                pipe.close()
