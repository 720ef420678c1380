"""The engine among threads, forks and fresh interpreters."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import pytest

import emlab as em
from emlab.compute.threads import each
from emlab.study.plan import make_plan
from tests.examples import random_model
from tests.study.toys import config


@pytest.fixture
def two_threads():
    em.set_threads(2)
    yield
    em.set_threads(None)


def python(script, **options):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_importing_fitting_and_showing_a_fit_load_nothing_heavy():
    loaded = python(
        "import sys, numpy as np, emlab as em\n"
        "em.fit_hmm(np.random.default_rng(0).normal(size=200), 2).model.decode([0.0, 1.0])\n"
        "fit = em.fit_hmm([0, 1, 0, 9, 8, 9], 2, 'poisson')\n"
        "repr(fit), fit.icl\n"
        "print(*sys.modules)"
    )
    heavy = {"pandas", "scipy.stats", "matplotlib", "torch", "jax", "sklearn", "hmmlearn", "rich"}
    assert "emlab.models" in loaded
    assert not heavy & set(loaded)


def test_an_installation_with_nowhere_to_cache_still_works(tmp_path):
    """Files stand where the cache folders would go, which stops even the superuser."""
    package = tmp_path / "emlab"
    shutil.copytree(Path(em.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(package.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    (home := tmp_path / "home").touch()
    environment = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    where, notices, states = python(
        "import emlab as em\n"
        "from emlab.compute import on_compile\n"
        "notices = []\n"
        "with on_compile(lambda: notices.append(1)):\n"
        "    x, _ = em.HMM([1, 0], [[0, 1], [1, 0]], em.Categorical([[1, 0], [0, 1]])).sample(4)\n"
        "print(em.__file__, len(notices), ''.join(map(str, x)))",
        cwd=tmp_path,
        env=environment | {"HOME": str(home), "XDG_CACHE_HOME": str(home)},
    )
    assert Path(where).parent.samefile(package)
    assert (notices, states) == ("1", "0101")
    assert not list(tmp_path.rglob("*.nbc"))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_use_the_engine_after_its_parent(two_threads):
    model = random_model(0)
    x, _ = model.sample(60_000, seed=0)
    expected = model.log_likelihood(x)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(model.log_likelihood, (x,)).get(timeout=120) == expected


def test_a_users_threads_do_not_disturb_each_other(two_threads):
    models = [random_model(seed, "full", k=2 + seed) for seed in range(6)]

    def history(model):
        return em.run_em(model, model.sample(20_000, seed=0)[0], max_iter=3).history.tolist()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(history, models)) == [history(model) for model in models]


def test_a_callback_may_use_the_engine():
    model, other = random_model(0, "full"), random_model(1, "full", k=5)
    (x, _), (held_out, _) = model.sample(500, seed=0), other.sample(700, seed=0)
    watched = em.run_em(model, x, max_iter=4, callback=lambda *_: other.posterior(held_out))
    assert watched.model == em.run_em(model, x, max_iter=4).model


def test_an_error_in_any_thread_reaches_the_caller(two_threads):
    for bad in range(4):
        with pytest.raises(ZeroDivisionError):
            each(lambda item, bad=bad: 1 / (item - bad), range(4))
    assert each(abs, [-1, -2, -3]) == [1, 2, 3]


def test_the_thread_count_is_the_one_set(two_threads):
    assert em.get_threads() == 2


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", 10**6])
def test_a_bad_thread_count_is_refused(count):
    with pytest.raises(ValueError, match="whole number"):
        em.set_threads(count)


@pytest.mark.parametrize(("asked", "limited"), [("1", True), ("1,4", True), ("999", False)])
def test_omp_num_threads_limits_the_engine_and_a_studys_all(monkeypatch, asked, limited):
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    expected = 1 if limited else joblib.cpu_count()
    assert em.get_threads() == expected
    assert make_plan(config(threads="all")).thread_counts() == [expected]


@pytest.mark.parametrize("asked", ["", "0", "-1", "many"])
def test_a_meaningless_omp_num_threads_is_passed_over(monkeypatch, asked):
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert em.get_threads() == joblib.cpu_count()


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
@pytest.mark.parametrize(
    "files",
    [{"cpu.max": "100000 100000"}, {"cpu/cpu.cfs_quota_us": "5", "cpu/cpu.cfs_period_us": "10"}],
    ids=["v2", "v1"],
)
def test_a_containers_limit_of_one_core_is_respected(tmp_path, files):
    """The child finds the control group's files in a folder of ours."""
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    counts = python(
        "import builtins, os, emlab as em\n"
        "from emlab.compute.threads import usable_cores\n"
        f"moved = lambda path: str(path).replace('/sys/fs/cgroup', {str(tmp_path)!r})\n"
        "os.path.exists = lambda path, real=os.path.exists: real(moved(path))\n"
        "builtins.open = lambda path, *a, real=open, **k: real(moved(path), *a, **k)\n"
        "print(em.get_threads(), len(usable_cores()))"
    )
    assert counts == ["1", "1"]
