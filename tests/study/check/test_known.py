import pytest

from emlab.study.check.known import Weakness, load_weaknesses
from emlab.study.check.run import judge, run_check, suite
from emlab.study.errors import StudyError
from tests.study.check.toy import Toy

(CASE,) = suite(pattern="small-units")
FLOOR = {"backend": "Toy", "case": "hard/small-*", "quantities": ["update"], "reason": "a floor."}


@pytest.mark.parametrize(
    ("fault", "version", "entry", "status"),
    [
        ("added variance", "1.2", {"since": "1.2"}, "known"),
        ("added variance", "1.10", {"since": "1.2"}, "known"),
        ("added variance", "1.1", {"since": "1.2"}, "differs"),
        ("added variance", "2.0", {"since": "1.2", "fixed": "2.0"}, "differs"),
        ("added variance", "unversioned", {"since": "1.2"}, "differs"),
        ("added variance", "unversioned", {}, "known"),
        ("added variance", "1.2", {"limit": 1e-3}, "differs"),
        ("mean likelihood", "1.2", {}, "differs"),
        ("", "1.2", {}, "gone"),
        ("", "1.2", {"sometimes": True}, "agrees"),
    ],
)
def test_a_weakness_excuses_only_what_it_describes(fault, version, entry, status):
    assert judge("Toy", version, Toy(fault), CASE, [Weakness(**FLOOR, **entry)]).status == status


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[weakness]]\nbackend = 'Toy'", "weakness 1 case: Field required"),
        ("[[weaknesses]]", "weaknesses: Extra inputs"),
        ("[[weakness", "not TOML"),
    ],
)
def test_a_mistake_in_the_record_is_named(tmp_path, text, message):
    (tmp_path / "known.toml").write_text(text)
    with pytest.raises(StudyError, match=message):
        load_weaknesses([tmp_path / "known.toml"])


def test_hmmlearns_deviations_are_shown_with_evidence():
    outcome = run_check(["hmmlearn"], tiers=["defaults"])
    notes = {result.case: result.note for result in outcome.results if result.status == "known"}
    assert outcome.exit_status == 0
    assert len(notes) == len(outcome.results)
    assert notes["defaults/gmm-covariances"].endswith(": 10, for 1.")  # 1 + the shift of 3, squared


def test_hmmlearns_hard_tier_is_as_recorded():
    results = run_check(["hmmlearn"], tiers=["hard"]).results
    statuses = {(result.backend, result.case): result.status for result in results}
    assert statuses["hmmlearn", "hard/slow-reversal"] == "known"
    assert statuses["hmmlearn (log)", "hard/slow-reversal"] == "agrees"
    assert set(statuses.values()) == {"agrees", "known", "unsupported"}
