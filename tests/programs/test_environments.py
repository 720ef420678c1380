"""Backends in another interpreter, on a real environment that holds no emlab."""

import json
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import emlab as em
from emlab.backends import get_backend
from emlab.backends.programs.guest import stand_ins
from emlab.backends.programs.interpreter import OtherPython, _signatures
from emlab.check.suite import suite
from emlab.cli import app
from emlab.study.provenance import fingerprint
from emlab.study.results import load_info

CASES = {case.name: case for case in suite(tiers=["core"])}
MODEL = em.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], em.Poisson([1.0, 4.0]))
DATA = np.array([[0], [3], [5]]), np.array([3])
MINE = """
import numpy as np
import emlab as em
from emlab.backends import Backend

assert np.__version__.startswith("1.26")  # so emlab's own environment cannot import this


class Mine(Backend):
    def __init__(self, factor):
        self.factor = factor

    def em_step(self, model, x, lengths):
        from helper import scaled

        print("chatter")
        rates = scaled(model.emission.rates[:, 0], self.factor)
        return em.HMM(model.start, model.transition, em.Poisson(rates))

    def posterior(self, model, x, lengths):
        return model.posterior(x, lengths)

    def viterbi(self, model, x, lengths):
        from emlab.chain import logspace
"""


def test_one_config_pairs_two_releases_of_hmmlearn(project, old_python):
    assert subprocess.run([old_python, "-I", "-c", "import emlab"], capture_output=True).returncode
    path = project / "upgrade.toml"
    path.write_text(path.read_text().replace("replicates = 3", "replicates = 1"))
    rows = em.run_study(path, "out")
    old, new = (rows[rows.backend == name] for name in ("old", "hmmlearn"))
    assert set(rows.status) == {"ok"}
    assert set(rows.library) == {"hmmlearn"}
    assert set(old.library_version) == {"0.3.0"}
    assert set(new.library_version) == {get_backend("hmmlearn").version()}
    assert list(old.problem) == list(new.problem)
    # Their default starts differ, since 0.3.3 runs k-means ten times.
    matched = (own.log_likelihood[own["mode"] == "matched"] for own in (old, new))
    np.testing.assert_allclose(*matched, rtol=1e-9)
    versions = load_info("out").provenance["versions"]
    assert versions["numpy (old)"].startswith("1.26")
    assert (versions["numpy"], versions["hmmlearn (old)"]) == (np.__version__, "0.3.0")


def test_the_check_takes_both_releases_and_knows_the_librarys_weaknesses(project, old_python):
    options = ["--config", str(project / "upgrade.toml"), "--case", "slow-reversal"]
    assert CliRunner().invoke(app, ["check", *options, "--json", "c.json"]).exit_code == 0
    results = json.loads((project.parent / "c.json").read_text())["results"]
    found = {r["backend"]: (r["version"] == "0.3.0", r["status"]) for r in results}
    assert found == {
        "hmmlearn": (False, "known"),
        "hmmlearn (log)": (False, "agrees"),
        "old": (True, "known"),
        "old (log)": (True, "agrees"),
    }


def test_a_users_backend_runs_there_and_is_told_what_it_lacks(project, old_python):
    (project / "mine.py").write_text(MINE)
    (project / "helper.py").write_text("def scaled(a, b): return a * b")
    backend = OtherPython("mine:Mine", old_python, folder=project, options={"factor": 0.5})
    with backend.threads(1):
        halved = backend.prepare("em", MODEL, *DATA, n_iter=2).answer()
        assert halved.emission.rates.tolist() == [[0.25], [1.0]]
        with pytest.raises(ValueError, match=r"HMM.posterior needs emlab itself.*mine.py, line"):
            backend.prepare("posterior", MODEL, *DATA).answer()
        with pytest.raises(ValueError, match=r"emlab.chain needs emlab itself"):
            backend.prepare("viterbi", MODEL, *DATA).answer()
    before = fingerprint("mine:Mine", backend)
    (project / "helper.py").write_text("def scaled(a, b): return a / b")
    assert fingerprint("mine:Mine", backend) != before


@pytest.mark.parametrize(
    ("library", "remedy"), [("native", "install emlab itself"), ("deeptime", "install deeptime")]
)
def test_what_the_environment_lacks_is_unavailable(old_python, library, remedy):
    backend = OtherPython(library, old_python)
    assert backend.version() is None
    assert remedy in backend.remedy()


def test_every_operation_gives_what_it_gives_in_this_process():
    here, there = get_backend("scikit-learn"), OtherPython("scikit-learn", sys.executable)
    case = CASES["mixture/gaussian/tied"]
    with here.threads(1), there.threads(1):
        for operation in here.operations:
            job = operation, case.model, case.x, case.lengths, 3, 2**40 + 2**31 + 5
            np.testing.assert_equal(there.prepare(*job).answer(), here.prepare(*job).answer())


def test_a_stand_in_answers_as_the_real_model_does():
    stand_ins.define_families(_signatures())
    for case in CASES.values():
        real, held = case.model, stand_ins.model_from_dict(case.model.to_dict())
        assert held.to_dict() == real.to_dict()
        for name in ("kind", "is_chain", "n_states"):
            assert getattr(held, name) == getattr(real, name)
        for name in ("name", "n_states", "n_features", "options"):
            assert getattr(held.emission, name) == getattr(real.emission, name)
        np.testing.assert_equal(held.parameters(), real.parameters())
        other = real.permute(np.arange(real.n_states)[::-1])
        assert held.with_parameters(other.parameters()).to_dict() == other.to_dict()


ESTIMATORS = """
import numpy as np
from emlab.backends import Backend, Fitted, Step


class Jitter(Backend):
    def em_step(self, model, x, lengths, rng):
        rates = model.emission.rates * rng.uniform(0.9, 1.1)
        return Step(model.with_parameters({"rates": rates}), extras={"draw": rng.random()})

    def has_converged(self, models):
        return len(models) == 4

    def final_estimate(self, models):
        rates = np.mean([model.emission.rates for model in models], axis=0)
        return models[-1].with_parameters({"rates": rates})


class Whole(Backend):
    is_em = False

    def fit(self, template, x, lengths, seed, start, max_iter):
        model = start.with_parameters({"rates": start.emission.rates + 1})
        return Fitted(model, max_iter, extras={"draw": seed % 1000})
"""


def test_an_estimator_that_is_not_em_gives_there_what_it_gives_here(
    project, old_python, monkeypatch
):
    (project / "not_em.py").write_text(ESTIMATORS)
    monkeypatch.syspath_prepend(project)
    libraries = ["not_em:Jitter", "not_em:Whole"]
    there = [{"name": f"old {name}", "library": name, "python": old_python} for name in libraries]
    scenario = {"name": "a", "length": 50, "truth": MODEL, "fit": {"max_iter": 7}}
    rows = em.run_study({"backends": libraries + there, "scenario": scenario}, "out")
    assert list(rows.status) == ["ok"] * 4
    assert list(rows.n_iter) == [3, 7, 3, 7]
    for column in ("library", "draw", "log_likelihood"):
        assert list(rows[column][:2]) == list(rows[column][2:])
    assert not any(backend.is_em for backend in load_info("out").backends)
