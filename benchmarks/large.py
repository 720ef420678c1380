"""Data beyond memory: a mapped file and a Parquet file against memory, and Dask on loopback.

    python benchmarks/large.py [megabytes]

The files go in the temporary folder. Memory is read from /proc, so this needs Linux.
Parquet's times include decoding the file, whereas memory's begin once it is loaded.
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measuring import figure, timed

import emlab as em

STATES, LENGTH, PART = 4, 100_000, 1_000_000
MODEL = em.HMM(
    np.full(STATES, 1 / STATES),
    0.92 * np.eye(STATES) + 0.08 / STATES,
    em.Gaussian(2.0 * np.arange(STATES), np.ones(STATES)),
)
TASKS = {
    "two updates": lambda x, lengths: em.run_em(MODEL, x, lengths, 2, None),
    "five updates": lambda x, lengths: em.run_em(MODEL, x, lengths, 5, None),
    "log_likelihood": MODEL.log_likelihood,
    "decode": MODEL.decode,
}


def part() -> np.ndarray:
    return MODEL.sample([LENGTH] * (PART // LENGTH), 0)[0].ravel()


def write_files(folder: Path, n_parts: int) -> None:
    array = np.lib.format.open_memmap(folder / "x.npy", "w+", np.float64, (n_parts * PART,))
    rows = part()
    with pq.ParquetWriter(folder / "x.parquet", pa.schema({"y": pa.float64()})) as writer:
        for first in range(0, len(array), PART):
            array[first : first + PART] = rows
            writer.write_table(pa.table({"y": rows}))
    array.flush()


def megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1000


def measure(folder: Path, place: str, task: str) -> tuple[float, float]:
    """Seconds, and the megabytes that the task adds at its peak. For a fresh process."""
    x: Any = np.load(folder / "x.npy", mmap_mode=None if place == "memory" else "r")
    lengths = [LENGTH] * (len(x) // LENGTH)
    TASKS[task](part(), None)  # Loads the kernels.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, rows = megabytes("VmRSS"), folder / "x.parquet" if place == "parquet" else x
    return timed(lambda: TASKS[task](rows, lengths))[0], megabytes("VmHWM") - before


def files(size: int) -> None:
    print("| Task | Data in | Seconds | Speed ÷ memory's | MB added |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), -(-size // 8))
        for task in TASKS:
            times = []
            for place in "memory", "mapped", "parquet":
                with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                    seconds, added = fresh.submit(measure, Path(folder), place, task).result()
                times.append(seconds)
                cells = task, place, figure(seconds), f"{times[0] / seconds:.2f}", f"{added:,.0f}"
                print("|", " | ".join(cells), "|", flush=True)


def update_seconds(x: Any) -> float:
    """The median time of an update, once the data are in place."""
    moments: list[float] = []
    em.run_em(MODEL, x, max_iter=8, tol=None, callback=lambda *_: moments.append(perf_counter()))
    return median(np.diff(moments[:-1]))  # The last update needs no statistics.


def block(number: int, rows: int) -> np.ndarray:
    return MODEL.sample(rows, number)[0].ravel()


def cluster(size: int) -> None:
    import dask
    import dask.array as da
    from distributed import Client

    def blocks(count: int, rows: int) -> Any:
        made = [dask.delayed(block)(number, rows) for number in range(count)]
        return da.concatenate([da.from_delayed(one, (rows,), np.float64) for one in made])

    shapes = [(2, 2000), (16, 2000), (16, min(size, 200) * 10**6 // 8 // 16)]
    em.set_threads(1)
    columns = [[update_seconds(block(0, count * rows)) for count, rows in shapes]]
    loopback = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    for workers in 1, 2:
        with Client(n_workers=workers, threads_per_worker=1, host="127.0.0.1", **loopback):
            columns.append([update_seconds(blocks(*shape)) for shape in shapes])
    print("\nMilliseconds for an update on one sequence, with one thread in each process:\n")
    print("| Blocks × rows | In memory | One worker | Two workers |\n|---|--:|--:|--:|")
    for (count, rows), *times in zip(shapes, *columns, strict=True):
        print(f"| {count} × {rows:,} |", " | ".join(figure(1e3 * t) for t in times), "|")


if __name__ == "__main__":
    size = int(sys.argv[1]) if len(sys.argv) > 1 else 1300
    files(size)
    cluster(size)
