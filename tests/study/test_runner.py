"""Whole runs, with real worker processes wherever those are the point."""

import csv
import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pandas as pd
import psutil
import pytest

import emlab as em
from emlab.study.errors import StudyError
from emlab.study.plan import make_plan
from emlab.study.record import Details, Measures, Outcome
from emlab.study.results import load_config, load_estimates, load_info
from emlab.study.store import DATABASE, open_store
from tests.study.toys import config, toy, wait_for

NUMBERS = ["cell", "backend", "replicate", "status", "log_likelihood", "parameter_error", "n_iter"]
BRIEF = {"max_iter": 5, "search": False}
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs CPU affinity and /proc")


def with_a_local_metric(study):
    """No worker can import it, so it has to travel there, as a script's functions do."""

    def rows(trial):
        return len(trial.x)

    return study | {"metrics": [rows]}


@pytest.fixture
def held(tmp_path):
    """A study whose second backend blocks until `hold` is removed, and the file `hold`."""
    (tmp_path / "hold").touch()
    backends = ["native", toy("Waits", folder=str(tmp_path))]
    return config(replicates=3, backends=backends, fit=BRIEF), tmp_path / "hold"


def held_process(folder):
    """The ids of a blocked worker and of its parent."""
    return map(int, wait_for(lambda: list(folder.glob("*.pid")))[0].stem.split("-"))


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_every_kind_of_failure_is_a_result_and_the_study_goes_on(tmp_path):
    def misbehaves(*kinds):
        return [toy("Misbehaves", how=how) | {"name": how} for how in kinds]

    # The last two each cost their worker its life.
    backends = [*misbehaves("raises"), toy("Absent"), toy("Swaps"), toy("Plain")]
    backends += misbehaves("hangs", "dies")
    study = config({"backends": [b["name"] for b in backends]}, fit=BRIEF | {"audit": False})
    # The search for the best likelihood is outside the timeout.
    searched = config({"name": "searched", "backends": "SlowsTheSearch", "fit": {"search": True}})
    study["scenario"][:0] = searched["scenario"]
    study |= {"backends": [toy("SlowsTheSearch"), *backends], "timeout": 2}
    results = em.run_study(study, tmp_path).set_index("backend")
    assert results["status"].to_dict() == {
        "raises": "failed",
        "hangs": "timeout",
        "dies": "crashed",
        "SlowsTheSearch": "ok",
        "Absent": "unavailable",
        "Swaps": "unsupported",
        "Plain": "ok",
    }
    assert "no luck" in results.loc["raises", "message"]
    assert "pip install a_library" in results.loc["Absent", "message"]


def test_running_out_of_memory_is_a_result(run_here):
    study = config(backends=[toy("Misbehaves", how="allocates")], fit=BRIEF)
    assert run_here(study).status[0] == "out_of_memory"


def test_a_study_grows_and_changes_without_losing_anything(tmp_path, no_workers):
    study = config({"name": "=1+1"})
    first = em.run_study(study, tmp_path)
    grown = em.run_study(study | {"replicates": 2}, tmp_path)
    pd.testing.assert_frame_equal(grown[:1], first)  # its times too, so it was not run again
    assert len(load_estimates(tmp_path)) == 2 * 8
    with (tmp_path / "results.csv").open() as file:
        assert [row["scenario"] for row in csv.DictReader(file)] == ["'=1+1"] * 2

    changed = em.run_study(study | {"seed": 2}, tmp_path)
    assert changed["log_likelihood"].item() not in set(grown["log_likelihood"])
    assert set(em.load_results(tmp_path, superseded=True)["key"]) == set(grown["key"])
    pd.testing.assert_frame_equal(em.run_study(study, tmp_path), first)
    assert load_info(tmp_path).config["seed"] == 1


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_killed_run_leaves_no_worker_and_resumes(tmp_path, held, how, no_workers):
    study, hold = held
    out = tmp_path / "out"
    script = (
        "import emlab, json, signal, sys; signal.signal(2, signal.default_int_handler); "
        "emlab.run_study(json.loads(sys.argv[1]), sys.argv[2])"
    )
    command = [sys.executable, "-c", script, json.dumps(study), out]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as run:
        try:
            worker, _ = held_process(tmp_path)
            wait_for(lambda: len(em.load_results(out)))
            with pytest.raises(StudyError, match="Another run"):
                em.run_study(study, out)
        finally:
            run.send_signal(how)
    wait_for(lambda: gone(worker))
    before = em.load_results(out)
    assert len(before) == 1

    hold.unlink()
    resumed = em.run_study(study, out)
    pd.testing.assert_frame_equal(resumed[:1], before)
    assert list(resumed["status"]) == ["ok"] * 6
    unbroken = em.run_study(study, tmp_path / "unbroken")
    pd.testing.assert_frame_equal(resumed[NUMBERS], unbroken[NUMBERS], check_exact=True)


def test_two_jobs_give_the_numbers_of_one_process(tmp_path, run_here):
    study = with_a_local_metric(config(replicates=4, fit=BRIEF))
    shared = em.run_study(study, tmp_path, jobs=2)
    assert list(shared["rows"]) == list(shared["n_observations"])
    assert shared[NUMBERS].values.tolist() == run_here(study)[NUMBERS].values.tolist()


def test_a_cluster_gives_the_same_numbers_though_a_worker_is_killed(tmp_path, held, no_workers):
    distributed = pytest.importorskip("distributed")
    from concurrent.futures import ThreadPoolExecutor

    study, hold = with_a_local_metric(held[0]), held[1]
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, worker_dashboard_address="127.0.0.1:0", **loopback
        ) as cluster,
        ThreadPoolExecutor() as background,
    ):
        address = cluster.scheduler_address
        running = background.submit(em.run_study, study, tmp_path / "dask", scheduler=address)
        try:
            child, dask_worker = held_process(tmp_path)
            assert dask_worker in [nanny.pid for nanny in cluster.workers.values()]
            os.kill(dask_worker, signal.SIGKILL)
            wait_for(lambda: gone(child))
        finally:
            hold.unlink()
        remote = running.result(120)
    local = em.run_study(study, tmp_path / "local")
    pd.testing.assert_frame_equal(remote[NUMBERS], local[NUMBERS], check_exact=True)
    assert list(remote["rows"]) == list(remote["n_observations"])


@linux
def test_a_timed_worker_is_held_to_its_threads(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)  # starting a Dask cluster sets it
    study = config(
        backends=[toy("Confined")], threads=[1, "all"], timing={"operations": "log_likelihood"}
    )
    cores = em.get_threads()
    results = em.run_study(study, tmp_path)
    assert list(results["threads"]) == [1, cores]
    allowed = [message.split()[1:3] for message in results["message"]]
    assert allowed == [["1", "1"], [str(cores)] * 2]


@linux
def test_peak_memory_sees_an_array_that_is_freed_again(tmp_path):
    timing = {"operations": "log_likelihood", "seconds": 0, "memory": True}
    results = em.run_study(
        config({"length": 6000}, backends=[toy("Hoards")], timing=timing), tmp_path
    )
    assert 95e6 < results["peak_memory"].item() < 115e6


def test_a_full_disk_is_explained_and_corrupts_nothing(tmp_path):
    from emlab.study.runner import _describe

    plan = make_plan(config(replicates=2))
    first, second = plan.trials()
    with pytest.raises(StudyError, match="disk is full"), open_store(tmp_path) as store:
        info = _describe(plan, tmp_path, "local", 1)
        store.begin(info, [(t.key, t.labels) for t in (first, second)])
        store.add(first.key, first.labels, Outcome(Measures("ok")))
        store._db.execute("PRAGMA max_page_count = 1")  # no page beyond those it has
        large = Details(trace=[n**0.5 for n in range(20_000)])
        store.add(second.key, second.labels, Outcome(Measures("ok"), large))
    assert list(em.load_results(tmp_path)["key"]) == [first.key]


def test_a_folder_that_is_no_study_of_this_version_is_refused_untouched(tmp_path):
    with pytest.raises(StudyError, match=f"no {DATABASE}"):
        em.load_results(tmp_path)
    with closing(sqlite3.connect(tmp_path / DATABASE)) as db:
        db.execute("PRAGMA user_version = 3")
    with pytest.raises(StudyError, match="format 3"):
        em.run_study(config(), tmp_path)
    (tmp_path / DATABASE).write_text("somebody's notes " * 100)
    with pytest.raises(StudyError, match="not a study"):
        em.run_study(config(), tmp_path)
    assert (tmp_path / DATABASE).read_text() == "somebody's notes " * 100


def test_a_users_own_results_file_is_not_replaced(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(StudyError, match=r"replace its results\.csv"):
        em.run_study(config(), tmp_path)
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_a_stored_config_finds_its_data_after_the_project_has_moved(
    tmp_path, monkeypatch, no_workers
):
    (tmp_path / "old" / "configs").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "old")
    Path("counts.csv").write_text("n\n" + "1\n2\n9\n8\n" * 10)
    Path("configs/study.toml").write_text(
        'backends = ["native"]\n[[scenario]]\nname = "mine"\n'
        'fit = { states = 2, emission = "poisson" }\n'
        'data = { path = "../counts.csv", columns = "n" }\n'
    )
    stored = em.run_study("configs/study.toml", "results/study")
    monkeypatch.chdir(tmp_path)
    Path("old").rename("new")
    (trial,) = make_plan(load_config("new/results/study")).trials()
    assert [trial.key] == stored["key"].tolist()
