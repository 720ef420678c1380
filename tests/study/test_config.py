import numpy as np
import pytest

import emlab as em
from emlab.cli.init import bundled_configs
from emlab.study.errors import StudyError
from emlab.study.plan import make_plan
from tests.study.toys import COUNTS, config

RANDOM = {"emission": "gaussian", "states": 2}
TOML = """title = "Zählungen"
backends = ["native"]
[[scenario]]
name = "counts"
length = [10, 20]
random = { emission = "poisson", states = 2 }
"""


def keys(study):
    return {trial.key for trial in make_plan(study).trials()}


@pytest.mark.parametrize(
    ("study", "words"),
    [
        (config(replicate=3), ["replicate ", "'replicates'"]),
        (config({"lenght": 3}), ["'counts'", "lenght", "'length'"]),
        (config(fit={"seed": 3}), ["fit.seed", "top of the file"]),
        (config(fit={"mode": "matchd"}), ["fit.mode", "'matched'"]),
        (config(fit={"max_iter": [1, 2]}), ["fit.max_iter", "axis"]),
        (config({"fit": {"tole": 1}}), ["'counts'", "fit.tole", "'tol'"]),
        (config({"length": 0}), ["length", "greater than or equal to 1"]),
        (config(replicates=True), ["replicates", "whole number"]),
        (config(truth=COUNTS), ["[scenario.truth]"]),
        (config({"truth": None, **COUNTS}), ["transition", "[scenario.truth]"]),
        (config({"length": []}), ["length", "empty"]),
        (config({"length": [5, 5]}), ["length", "twice"]),
        (config({"length": None}), ["length", "missing"]),
        (config(threads="many"), ["threads", '"all"']),
        (config(backends=["hmlearn"]), ["backends", "'hmmlearn'"]),
        (config(backends=["native", "native"]), ["2 backends", "name"]),
        (config(backends=[{"name": "native", "accelerate": True}]), ["options = {"]),
        (config({"backends": ["hmmlearn"]}), ["'hmmlearn' is not among"]),
        (
            config({"truth": COUNTS | {"transition": [[0.9, 0.2], [0.2, 0.8]]}}),
            ["transition", "1.1"],
        ),
        (config({"truth": COUNTS | {"rates": [[1.0], [2.0], [3.0]]}}), ["truth", "3"]),
        (config({"truth": COUNTS | {"transitions": 1}}), ["transitions", "rates"]),
        (config({"random": RANDOM}), ["exactly one"]),
        (config({"truth": None, "random": RANDOM | {"emission": "gausian"}}), ["'gaussian'"]),
        (config(fit={"states": 3, "start": "truth"}), ["fit.start", '"data"']),
        (config({"truth": None, "random": RANDOM}, fit={"emission": "poisson"}), ["cannot fit"]),
        (config(timing={}, fit={"mode": "default"}), ["[timing]"]),
        (config(replicates=10**9), ["1,000,000,000 trials"]),
        (config({"length": 10**12}), ["4,000,000,000,000 observations"]),
        ({"title": "empty"}, ["[[scenario]]"]),
        (config({"covariates": {"u": {"draw": "uniform", "high": 1e308}}}), ["u.high", "less"]),
        (config({"outlier_size": 1e308}), ["outlier_size", "1000000,"]),
        (
            config({"truth": None, "random": RANDOM | {"states": 1024, "features": 1024}}),
            ["1,024 full covariances", "covariance_type"],
        ),
        (
            config(
                {"truth": None, "covariates": {"u": "normal"}}
                | {"random": RANDOM | {"states": 1024, "transition": "~ u"}}
            ),
            ["at most 100 states"],
        ),
        (config() | {"": 1}, ['"" is not a known key']),
        (config(backends=[3]), ["backends should hold names and tables, not 3."]),
        (config(replicates="few"), ["replicates should be a valid integer, not 'few'."]),
        (config(fit={"structure": [1, 0]}), ["fit.structure: write", "a row of 0s and 1s"]),
        (
            config({"truth": None, "random": RANDOM | {"options": {"transition": "~ 1"}}}),
            ["random.options are the family's, and transition is not"],
        ),
    ],
)
def test_a_mistake_is_named_with_its_fix(study, words):
    with pytest.raises(StudyError) as raised:
        make_plan(study)
    assert [word for word in words if word not in str(raised.value)] == []


@pytest.mark.parametrize(
    "saved", [b"\xef\xbb\xbf" + TOML.encode(), TOML.replace("\n", "\r\n").encode()]
)
def test_a_file_saved_on_windows_is_the_same_study(tmp_path, saved):
    (tmp_path / "clean.toml").write_text(TOML, encoding="utf-8")
    (tmp_path / "saved.toml").write_bytes(saved)
    assert keys(tmp_path / "saved.toml") == keys(tmp_path / "clean.toml")


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (TOML.encode("utf-16"), "UTF-8"),
        (b"seed = 1\ntol = 0,5", "line 2"),
        ("# a\u2028b\ntol = 0,5".encode(), "The line is 'tol = 0,5'"),
        (b"seed = " + b"[" * 5000, "too deeply"),
        (b"seed = " + b"1" * 5000, "not valid TOML"),
    ],
    ids=["UTF-16", "decimal comma", "line separator", "deep", "huge"],
)
def test_an_unreadable_file_is_refused_with_the_cause(tmp_path, saved, cause):
    (tmp_path / "study.toml").write_bytes(saved)
    with pytest.raises(StudyError, match=cause):
        make_plan(tmp_path / "study.toml")


@pytest.mark.parametrize("path", bundled_configs(), ids=lambda path: path.stem)
def test_the_bundled_configs_are_valid_and_survive_storage(path):
    plan = make_plan(path)
    assert len(keys(plan.study.model_dump()) & {trial.key for trial in plan.trials()}) == len(plan)


def test_an_axis_that_does_not_apply_makes_no_extra_trials():
    study = config(
        {"length": [10, 20]}, fit={"mode": ["matched", "default"], "start": ["truth", "data"]}
    )
    assert [trial.labels.cell for trial in make_plan(study).trials()][:3] == [
        "counts, length=10, mode=matched, start=truth",
        "counts, length=10, mode=matched, start=data",
        "counts, length=10, mode=default",
    ]
    assert len(make_plan(study)) == 6


@pytest.mark.parametrize(
    "grown",
    [
        config(replicates=2),
        config(backends=["hmmlearn", "native"]),
        config({"length": [10, 30]}),
        config(fit={"start": ["random", "perturbed"]}),
    ],
)
def test_a_grown_study_keeps_the_trials_it_had(grown):
    assert keys(config()) < keys(grown | {"title": "Another title"})


@pytest.mark.parametrize(
    "changed",
    [
        config(seed=2),
        config({"truth": COUNTS | {"rates": [[2.0], [9.5]]}}),
        config({"missing": 0.1}),
        config(fit={"tol": 1e-3}),
        config(backends=[{"name": "native", "options": {"accelerate": True}}]),
    ],
)
def test_a_changed_study_shares_no_trial(changed):
    assert not keys(config()) & keys(changed)


def test_an_accent_gives_the_same_data_however_it_is_stored():
    assert keys(config({"name": "caf\u00e9"})) == keys(config({"name": "cafe\u0301"}))


def test_a_new_library_version_shares_no_trial(monkeypatch):
    before = keys(config())
    monkeypatch.setattr("emlab.backends.native.Native.version", lambda self: "99")
    assert not before & keys(config())


def test_python_objects_can_stand_in_for_toml_values():
    truth = em.HMM(COUNTS["start"], COUNTS["transition"], em.Poisson(COUNTS["rates"]))
    assert keys(config({"truth": truth, "length": np.array([30])})) == keys(config())
