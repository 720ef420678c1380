"""A stored trial is used again only while the code behind it is unchanged."""

import os
import shutil
import sys
from pathlib import Path

import pytest

import emlab as em
from emlab.study import code
from emlab.study.errors import StudyError
from emlab.study.plan import make_plan
from tests.study.toys import config

ADAPTER = """
from emlab.backends import Backend
from own_package import at_top

class Mine(Backend):
    def em_step(self, model, x, lengths):
        import importlib
        import own_lazy
        computed = importlib.import_module("own_" + "computed")
        raise RuntimeError(f"{at_top.VALUE} {own_lazy.VALUE} {computed.VALUE}")
"""
FILES = {
    "own_adapter.py": ADAPTER,
    "own_package/__init__.py": "",
    "own_package/at_top.py": "from .plain_folder.deep import VALUE",
    "own_package/plain_folder/deep.py": "VALUE = 1",
    "own_package/unused.py": "VALUE = 1",
    "own_lazy.py": "VALUE = 1",
    "own_computed.py": "VALUE = 1",
}
MESSAGE = "RuntimeError: {} (own_adapter.py, line 10, in em_step)"
STUDY = config(backends=["own_adapter:Mine", "native"], fit={"max_iter": 2, "search": False})


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    monkeypatch.syspath_prepend(folder)
    yield folder
    for name in [name for name in sys.modules if name.startswith("own_")]:
        del sys.modules[name]


def edit(file):
    """Keeps the size and the time, as a quick edit does, which hides it from cached bytecode."""
    before = file.stat()
    file.write_text("VALUE = 2")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def keys(study=STUDY):
    return [trial.key for trial in make_plan(study).trials()]


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("own_package/plain_folder/deep.py", True),
        ("own_package/__init__.py", True),
        ("own_lazy.py", True),
        ("own_package/unused.py", False),
    ],
)
def test_a_key_covers_what_its_backend_imports_and_no_more(project, name, counts):
    mine, native = keys()
    edit(project / name)
    assert [now != was for now, was in zip(keys(), [mine, native], strict=True)] == [counts, False]


def test_a_library_outside_site_packages_counts_as_the_users_code(project):
    (project / "hmmlearn.py").write_text("VALUE = 1")
    before = keys(config(backends=["hmmlearn"]))
    edit(project / "hmmlearn.py")
    assert keys(config(backends=["hmmlearn"])) != before


def test_the_version_of_a_library_that_a_helper_imports_counts(project):
    (project / "own_lazy.py").write_text("import pytest")
    assert code.users_code(["own_adapter"])["pytest"] == pytest.__version__


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        *((name, True) for name in ("study/fits.py", "referee/__init__.py", "compute/lanes.py")),
        ("backends/hmmlearn/objects.py", True),
        ("report/study/build.py", False),
    ],
)
def test_emlabs_own_code_counts_if_it_shapes_a_result(tmp_path, monkeypatch, name, counts):
    copy = tmp_path / "emlab"
    (copy / name).parent.mkdir(parents=True)
    shutil.copy(Path(em.__file__).parent / name, copy / name)
    monkeypatch.setattr(code, "_PACKAGE", copy)
    before = code.own_code()
    edit(copy / name)
    assert (code.own_code() != before) == counts


def test_each_rerun_in_one_process_shows_the_code_as_it_is(project, tmp_path):
    first = em.run_study(STUDY, tmp_path / "out")
    assert first["message"][0] == MESSAGE.format("1 1 1")
    assert em.run_study(STUDY, tmp_path / "out").equals(first)

    edit(project / "own_computed.py")  # No key shows this one; the worker noted that it loaded it.
    last = em.run_study(STUDY, tmp_path / "out")
    assert last["message"][0] == MESSAGE.format("1 1 2")
    assert last["seconds"][1] == first["seconds"][1]  # native was not run again
    assert len(em.load_results(tmp_path / "out", superseded=True)) == 1


def test_force_runs_everything_again_and_keeps_what_was_stored(tmp_path, no_workers):
    first = em.run_study(config(), tmp_path)
    again = em.run_study(config(), tmp_path, force=True)
    assert again["seconds"].item() != first["seconds"].item()
    assert em.load_results(tmp_path, superseded=True)["seconds"].item() == first["seconds"].item()


def test_a_dask_worker_with_other_code_stops_the_study(project, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    ours = shutil.copytree(project, tmp_path / "ours")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, worker_dashboard_address="127.0.0.1:0", **loopback
    ) as cluster:
        monkeypatch.syspath_prepend(ours)  # The worker keeps the path that it started with.
        study = STUDY | {"backends": ["own_adapter:Mine"]}
        for module in "own_computed", "own_lazy":
            edit(ours / f"{module}.py")
            with pytest.raises(StudyError, match=f"differs .* in {module}"):
                em.run_study(study, tmp_path / "out", scheduler=cluster.scheduler_address)
    assert em.load_results(tmp_path / "out").empty
