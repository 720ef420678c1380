"""What takes a process of its own: the commands, starting up, and the memory of long fits.

    python benchmarks/processes.py

Memory is read from /proc, so that table needs Linux.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measuring import figure, table, timed

import emlab as em

_UPDATES = 2
_POINTS = """
import numpy as np
x = np.random.default_rng(5000).normal(np.arange(1000) // 37 % 2 * 3.0)[:, None]
"""
_OURS = _POINTS + "import emlab; emlab.fit_hmm(x, 2)"
_CHOOSING = _POINTS.replace("1000", "3000") + "import emlab; emlab.select_states(x, range(1, 7))"
_PEER = _POINTS + "from hmmlearn import hmm; hmm.GaussianHMM(2, random_state=0).fit(x)"


def _wall(command: list[str], folder: str, **variables: str) -> float:
    seconds, done = timed(
        lambda: subprocess.run(
            command, cwd=folder, env=os.environ | variables, capture_output=True, text=True
        )
    )
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return seconds


def _truth(n_states: int) -> em.HMM:
    transition = 0.9 * np.eye(n_states) + 0.1 / n_states
    emission = em.Gaussian(3.0 * np.arange(n_states)[:, None], np.ones((n_states, 1)), "diag")
    return em.HMM(np.full(n_states, 1 / n_states), transition, emission)


def commands(folder: str) -> Iterator[list[str]]:
    """Each command once, in an order in which each finds what it needs."""
    x = _truth(4).sample(1_000_000, 5000)[0]
    np.savetxt(Path(folder, "million.csv"), x, "%.5f", header="y", comments="")
    np.savetxt(
        Path(folder, "short.csv"), _truth(2).sample(272, 5000)[0], "%.2f", header="y", comments=""
    )
    for arguments in (
        "--help",
        "backends",
        "init configs",
        "run configs/quickstart.toml --out study",
        "report study",
        "check --backend native --backend hmmlearn",
        "fit short.csv --columns y --emission gaussian --states 1-5 --out chosen",
        "fit million.csv --columns y --emission gaussian --states 4 --out fitted",
        "apply fitted/model.json million.csv --out applied",
        "simulate fitted/model.json --length 1000000 --out simulated.csv",
    ):
        command = [str(Path(sys.executable).with_name("emlab")), *arguments.split()]
        yield [f"`emlab {arguments}`", figure(_wall(command, folder))]


def starting(folder: str) -> Iterator[list[str]]:
    """The least of three runs; with nothing compiled, one."""
    for name, script in ("emlab", _OURS), ("hmmlearn", _PEER):
        yield [name, figure(min(_wall([sys.executable, "-c", script], folder) for _ in range(3)))]
    cold = _wall([sys.executable, "-c", _OURS], folder, NUMBA_CACHE_DIR=str(Path(folder, "cache")))
    yield ["emlab, empty compile cache", figure(cold)]
    empty = str(Path(folder, "another cache"))
    cold = _wall([sys.executable, "-c", _CHOOSING], folder, NUMBA_CACHE_DIR=empty)
    yield ["emlab, empty compile cache, choosing among 1 to 6 states on 3,000 points", figure(cold)]


def _megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6


def _long_fit(library: str, n_steps: int) -> list[str]:
    truth = _truth(8)

    def fit(x: np.ndarray) -> object:
        if library == "emlab":
            return em.run_em(truth, x, max_iter=_UPDATES, tol=None)
        settings = {"n_iter": _UPDATES, "tol": -np.inf, "implementation": "scaling"}
        return em.to_hmmlearn(truth, **settings).fit(x)

    x = truth.sample(n_steps, 5000)[0]
    fit(x[:100_000])
    Path("/proc/self/clear_refs").write_text("5", encoding="utf-8")  # Resets the peak.
    before, seconds = _megabytes("VmRSS"), timed(lambda: fit(x))[0]
    return [library, f"{n_steps:,}", figure(seconds), figure(_megabytes("VmHWM") - before)]


def long_fits() -> Iterator[list[str]]:
    """Each in a fresh process, so that none reuses memory that another has freed."""
    for case in ("emlab", 5_000_000), ("emlab", 50_000_000), ("hmmlearn", 5_000_000):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            yield pool.submit(_long_fit, *case).result()


def main() -> None:
    with TemporaryDirectory() as folder:
        table("Commands", ["Command", "Seconds"], commands(folder))
        table("A script that imports and fits 1,000 points", ["With", "Seconds"], starting(folder))
    header = ["Library", "Steps", "Seconds", "Added peak memory, MB"]
    table(f"{_UPDATES} updates on one long sequence, 8 states", header, long_fits())


if __name__ == "__main__":
    main()
