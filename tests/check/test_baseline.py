from dataclasses import replace

import numpy as np
import pytest

from emlab.check.baseline import check_baseline, compare_runs
from emlab.study.errors import StudyError
from emlab.study.results import load_info, load_results
from emlab.study.runner import run_study

CONFIG = {
    "replicates": 4,
    "backends": ["native"],
    "fit": {"max_iter": 5},
    "scenario": [{"name": "counts", "length": 60, "random": {"emission": "poisson", "states": 2}}],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("baseline")
    run_study(CONFIG, folder)
    return folder


@pytest.fixture
def changed(folder):
    """Compare the stored study, its times made steady, with a copy that has other columns."""
    info, old = load_info(folder), load_results(folder).assign(seconds=1.0)

    def compare(provenance=None, rows=4, **columns):
        tables = [old.copy(), old.assign(**columns)]
        for table in tables:
            if "timings" not in table:
                table["timings"] = [[s, 1.01 * s, 0.99 * s] for s in table["seconds"]]
        new_info = replace(info, provenance=info.provenance | (provenance or {}))
        return compare_runs(info, tables[0][:rows], new_info, tables[1][:rows])

    return compare


def quantities(outcome):
    return [d.quantity for result in outcome.results for d in result.differences]


def test_a_rerun_gives_the_same_numbers_and_leaves_the_baseline_alone(folder):
    stored = (folder / "results.sqlite").read_bytes()
    outcome = check_baseline(folder, ["native"])
    assert [r.case for r in outcome.results if r.compared] == ["counts"]
    assert set(quantities(outcome)) <= {"time"}
    assert outcome.notes == ["No version has changed."]
    assert (folder / "results.sqlite").read_bytes() == stored


def test_what_cannot_be_rerun_is_an_error(folder, tmp_path):
    with pytest.raises(StudyError, match="no backend 'hmmlearn'"):
        check_baseline(folder, ["hmmlearn"])
    with pytest.raises(StudyError, match=r"has no results\.sqlite"):
        check_baseline(tmp_path)


@pytest.mark.parametrize(
    ("columns", "found"),
    [
        ({}, []),
        ({"log_likelihood": lambda t: t["log_likelihood"] + 1e-11}, []),
        ({"log_likelihood": lambda t: t["log_likelihood"] - [0, 0, 1e-3, 0]}, ["log_likelihood"]),
        ({"log_likelihood": lambda t: t["log_likelihood"] * [1, np.nan, 1, 1]}, ["log_likelihood"]),
        ({"parameter_error": lambda t: t["parameter_error"] + 1e-4}, ["parameter_error"]),
        ({"monotone": lambda t: t["monotone"] & False, "largest_fall": 0.5}, ["monotonicity"]),
        ({"status": ["ok", "failed", "ok", "ok"]}, ["failures"]),
        ({"seconds": [2.0, 2.1, 1.9, 2.0]}, ["time"]),
        ({"seconds": [1.2, 1.21, 1.19, 1.2]}, []),  # significant, but small
        ({"seconds": [1.0, 40.0, 0.9, 1.0]}, []),  # large, but one trial's
        ({"seconds": [0.5, 0.51, 0.49, 0.5]}, []),
        ({"seconds": 2.0, "rows": 1}, ["time"]),  # from the repeats of one benchmark
    ],
)
def test_each_kind_of_change(changed, columns, found):
    outcome = changed(**columns)
    assert quantities(outcome) == found
    assert outcome.exit_status == bool(found)


def test_time_is_not_judged_across_machines(changed):
    outcome = changed({"machine": "another"}, seconds=[9.0, 9.1, 8.9, 9.0], machine="another")
    assert outcome.exit_status == 0
    assert "not judged across machines" in outcome.notes[1]


def test_changed_versions_are_listed(changed):
    assert changed({"versions": {"numpy": "99"}}).notes == [
        f"Versions changed: numpy {np.__version__} to 99."
    ]


def test_a_library_that_has_gone_missing_is_no_pass(changed):
    assert changed(status="unavailable").exit_status == 2
