import pytest
from hmmlearn import hmm

from emlab.backends import Step
from emlab.check.known import Weakness, load_weaknesses
from emlab.check.run import judge, run_check
from emlab.check.suite import suite
from emlab.study.errors import StudyError
from tests.check.toy import Toy

(CASE,) = suite(pattern="small-units")
FLOOR = {"backend": "Toy", "case": "hard/small-*", "quantities": ["update"], "reason": "a floor."}


@pytest.mark.parametrize(
    ("fault", "version", "entry", "status"),
    [
        ("added variance", "1.2", {"since": "1.2"}, "known"),
        ("added variance", "1.10", {"since": "1.2"}, "known"),
        ("added variance", "1.1", {"since": "1.2"}, "known"),
        ("added variance", "1.1", {"since": "1.2", "fixed": "2.0"}, "known"),
        ("", "1.1", {"since": "1.2"}, "agrees"),
        ("", "1.2", {"since": "1.2"}, "gone"),
        ("added variance", "2.0", {"since": "1.2", "fixed": "2.0"}, "differs"),
        ("added variance", "unversioned", {"since": "1.2"}, "known"),
        ("added variance", "unversioned", {"fixed": "2.0"}, "differs"),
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
        ("[weakness]", "two pairs of brackets"),
        ("[[weakness]]\nbackend = 1.10", "backend: Write it in quotes"),
        pytest.param("a = " + "[" * 5000, "not TOML", id="nested"),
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


def test_a_deviation_that_takes_another_value_is_new(monkeypatch):
    original = hmm.GaussianHMM.fit

    def heavier_prior(self, *data):
        self.covars_prior *= 2
        return original(self, *data)

    monkeypatch.setattr(hmm.GaussianHMM, "fit", heavier_prior)
    outcome = run_check(["hmmlearn"], pattern="defaults/covariance-prior")
    assert outcome.exit_status == 1
    assert "0.0101, for 0.0001. On record: 0.0051" in outcome.results[0].explanation()


def test_rounding_on_record_does_not_hide_a_later_fault():
    class Drifting(Toy):
        def steps(self, model, x, lengths):
            for error in [1e-7, 1e-7, *[1e-4] * 8]:
                model = self.em_step(model, x, lengths)
                model = model.with_parameters({"rates": model.emission.rates * (1 + error)})
                yield Step(model)

    (case,) = suite(pattern="hmm/poisson/equal")
    rounding = Weakness(**FLOOR | {"case": "*"}, limit=1e-6)
    result = judge("Toy", None, Drifting(), case, [rounding])
    assert (result.status, result.differences[0].step) == ("differs", 3)
