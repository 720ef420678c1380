"""Studies of chains that have a structure, or whose sequences end by themselves."""

import numpy as np
import pytest

from emlab.study.errors import StudyError
from emlab.study.plan import make_plan

ENDING = {"emission": "poisson", "states": 2, "separation": 5, "ends": 0.1}
ONWARD = {
    "start": [1, 0, 0],
    "transition": [[0.8, 0.15, 0.05], [0, 0.8, 0.2], [0, 0, 1]],
    "emission": "poisson",
    "rates": [20, 2, 9],
}


def study(fit=None, **scenario):
    fit = {"mode": ["matched", "default"], "audit": False} | (fit or {})
    return {"backends": ["native", "hmmlearn"], "fit": fit, "scenario": [{"name": "s"} | scenario]}


def test_a_truth_with_ends_draws_its_own_lengths_and_is_recovered(run_here):
    rows = run_here(study({"start": "data"}, random=ENDING, sequences=400))
    ours, theirs = rows[rows.backend == "native"], rows[rows.backend == "hmmlearn"]
    assert set(theirs.message) == {
        "hmmlearn does not take chains whose sequences end by themselves"
    }
    lengths = rows.trial[0].source.training(0).lengths
    assert (len(lengths), lengths.min()) == (400, 1)
    assert lengths.mean() == pytest.approx(rows.length[0], rel=0.15)
    assert set(ours.n_parameters) == {1 + 4 + 2}
    np.testing.assert_allclose(ours.log_likelihood, ours.search_log_likelihood, atol=0.01)
    for row in ours.itertuples():
        assert max(row.block_errors["transition"], row.supervised_block_errors["transition"]) < 0.02


def test_a_structure_is_in_the_shared_start_and_only_native_searches_within_it(run_here):
    fit = {"structure": "left_to_right", "max_iter": 5}
    rows = run_here(study(fit, truth=ONWARD, sequences=30, length=15))
    assert rows.status.tolist() == ["ok", "ok", "ok", "unsupported"]
    for row in rows[:3].itertuples():
        assert row.n_parameters == 3 + 3
        assert np.count_nonzero(row.details.model["transition"]) <= 6
    assert rows.log_likelihood[0] == pytest.approx(rows.log_likelihood[1])
    assert rows.block_errors[2]["rates"] < 1


def test_a_truth_outside_the_structure_has_no_parameter_error():
    config = study({"structure": [[1, 1, 0], [0, 1, 1], [0, 0, 1]]}, truth=ONWARD, length=15)
    assert not any(trial.well_specified for trial in make_plan(config).trials())


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ({"random": ENDING, "length": 10}, "decides how long"),
        ({"random": ENDING, "fit": {"model": "mixture"}}, "only one of the truth and the fit"),
        (
            {"truth": ONWARD, "length": 10, "fit": {"ends": True}},
            "only one of the truth and the fit",
        ),
        ({"truth": ONWARD | {"ends": [0, 0, 0]}}, "never end"),
        ({"truth": ONWARD, "length": 10, "fit": {"structure": [[1]]}}, r"shape \(3, 3\)"),
        ({"truth": ONWARD, "length": 10, "fit": {"structure": "onward"}}, "left_to_right"),
    ],
)
def test_a_mistake_is_named_before_any_trial(scenario, message):
    with pytest.raises(StudyError, match=message):
        make_plan(study(**scenario))
