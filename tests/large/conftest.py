import itertools

import numpy as np
import pytest

from emlab.data.chunks import mapped as mapped_module
from emlab.data.chunks import opening


@pytest.fixture
def small_chunks(monkeypatch):
    """Every file counts as large, and a chunk has a few thousand rows."""
    monkeypatch.setattr(opening, "LARGE", 0)
    monkeypatch.setattr(mapped_module, "CHUNK_NUMBERS", 2**14)


@pytest.fixture
def mapped(tmp_path, small_chunks):
    """A function that saves an array and maps it."""
    paths = (tmp_path / f"{number}.npy" for number in itertools.count())

    def save(x, mode="r"):
        np.save(path := next(paths), x)
        return np.load(path, mmap_mode=mode)

    return save


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    ) as started:
        yield started
