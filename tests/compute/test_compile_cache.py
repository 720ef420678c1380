"""The compile cache, on a toy package whose kernel draws on several files."""

import importlib
import shutil
import sys
from contextlib import contextmanager

import pytest

FILES = {
    "__init__.py": "",
    "constants.py": "import numpy as np\nSHIFT = 1.0\nTABLE = np.array([10.0, 20.0])\n",
    "unrelated.py": "NAME = 'a'\n",
    "pieces.py": """
import numba
from toy import constants

@numba.njit(error_model="numpy")
def shifted(x, times=1):
    return x + times * constants.SHIFT

def describe():
    return "a piece"
""",
    "operators.py": """
from numba.extending import overload

def bonus(): ...

@overload(bonus)
def _bonus():
    return lambda: 100.0
""",
    "kernels.py": """
from emlab.compile_cache import cached_kernel
from toy import unrelated
from toy.constants import TABLE
from toy.operators import bonus
from toy.pieces import shifted

def total(x):
    return shifted(x) + TABLE[1] + bonus()

total = cached_kernel(total, nogil=True)
""",
}


class Toy:
    def __init__(self, folder):
        self.folder = folder

    def forget(self):
        for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
            del sys.modules[name]

    def load(self):
        self.forget()
        importlib.invalidate_caches()
        return importlib.import_module("toy.kernels").total

    def run(self):
        """The kernel's value after a fresh import, and whether it had to be compiled."""
        total = self.load()
        return total(0.5), bool(total.stats.cache_misses)

    def edit(self, name, old, new):
        file = self.folder / name
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))

    def stored(self):
        return list(self.folder.rglob("*.nbc"))


@contextmanager
def installed(folder):
    toy = Toy(folder / "toy")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setattr(sys, "dont_write_bytecode", True)
        patch.setattr("numba.core.config.CACHE_DIR", "")
        yield toy
    toy.forget()


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """The package's folder, with its kernel stored."""
    with installed(tmp_path_factory.mktemp("compiled")) as toy:
        toy.folder.mkdir()
        for name, text in FILES.items():
            (toy.folder / name).write_text(text)
        assert toy.run() == (121.5, True)
    return toy.folder


@pytest.fixture
def toy(compiled, tmp_path):
    shutil.copytree(compiled, tmp_path / "toy")
    with installed(tmp_path) as toy:
        assert toy.run() == (121.5, False)
        yield toy


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("pieces.py", "x + times", "x - times", 119.5),
        ("pieces.py", "times=1", "times=3", 123.5),
        ("pieces.py", '"numpy"', '"python"', 121.5),
        ("constants.py", "SHIFT = 1.0", "SHIFT = 2.0", 122.5),
        ("constants.py", "20.0", "30.0", 131.5),
        ("operators.py", "100.0", "200.0", 221.5),
        ("kernels.py", "nogil=True", "nogil=False", 121.5),
    ],
)
def test_a_change_to_anything_compiled_in_replaces_the_kernel(toy, name, old, new, expected):
    toy.edit(name, old, new)
    assert toy.run() == (expected, True)
    assert toy.run() == (expected, False)
    assert len(toy.stored()) == 1


def test_other_changes_compile_nothing(toy):
    toy.edit("unrelated.py", "'a'", "'b'")
    toy.edit("pieces.py", "a piece", "a part")
    toy.edit("kernels.py", "def total", "# A comment.\ndef total")
    assert toy.run() == (121.5, False)


def test_code_loaded_before_an_upgrade_is_not_stored_as_the_new_code(toy):
    toy.stored()[0].unlink()
    old = toy.load()
    toy.edit("operators.py", "100.0", "200.0")
    assert old(0.5) == 121.5
    assert toy.run() == (221.5, True)


def test_a_renamed_kernel_leaves_no_file_behind(toy):
    toy.edit("kernels.py", "def total", "def added")
    toy.edit("kernels.py", "cached_kernel(total", "cached_kernel(added")
    toy.run()
    assert [file.name.partition("-")[0] for file in toy.stored()] == ["kernels.added"]


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:-100], lambda data: data[:500] + b"?" * 64 + data[564:]],
    ids=["empty", "truncated", "garbage"],
)
def test_a_damaged_file_is_compiled_again_and_mended(toy, damage):
    (file,) = toy.stored()
    file.write_bytes(damage(file.read_bytes()))
    assert toy.run() == (121.5, True)
    assert toy.run() == (121.5, False)


def test_a_file_that_can_be_neither_read_nor_written_stops_nothing(toy):
    (file,) = toy.stored()
    file.unlink()
    file.mkdir()
    assert toy.run() == (121.5, True)
