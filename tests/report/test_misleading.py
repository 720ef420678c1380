"""Studies whose plain summary would mislead, and what the report says of them instead."""

import numpy as np
import pytest

from emlab.report.page.document import Table
from emlab.report.page.markdown import render_markdown
from emlab.report.study.build import compose
from emlab.report.study.contrasts import LIKELIHOOD
from emlab.report.study.findings import fit_findings
from tests.report.stores import fit, store, trial
from tests.report.test_findings import analyse, findings, race, scorecards

pytestmark = pytest.mark.usefixtures("undrawn_figures")

CAPPED = {"stop_reason": "max_iter", "converged": False, "capped": True}
NO_SEARCH = {"search_log_likelihood": None, "collapsed": None}


def curve(sizes, replicates, spread=0.1, **values):
    noise = np.random.default_rng(0)
    return [
        fit(
            "native",
            r,
            noise.lognormal(sigma=spread) / np.sqrt(n),
            point=f", length={n}",
            n_observations=n,
            **values,
        )
        for n in sizes
        for r in range(replicates)
    ]


@pytest.mark.parametrize(
    "stopped", [CAPPED, {"stop_reason": "max_iter"}, {"stop_reason": "decreased"}]
)
@pytest.mark.parametrize("n_capped", [1, 4])
def test_a_trend_ends_at_the_last_point_that_converged(tmp_path, stopped, n_capped):
    rows = [
        fit("native", r, error, point=f", separation={s}", **(stopped if short else {}))
        for s, error in {1: 0.01, 2: 0.3, 4: 0.1}.items()
        for r in range(4)
        for short in [s == 1 and r < n_capped]
    ]
    found = findings(store(tmp_path, rows))
    assert "Error is 0.300 at separation=2, and 0.100 at separation=4." in found
    assert f"Errors are {np.sqrt(6 * 2):.2f}× those" in " ".join(found)
    (evidence,) = (e for c, e in found.items() if c.startswith(f"{n_capped} of 12 finished"))
    assert "“counts, separation=1”" in evidence


@pytest.mark.parametrize("mode", ["matched", "default"])
def test_capped_fits_give_no_finding_on_error_or_coverage(tmp_path, mode):
    extras = {"cramer_rao": 0.01, "n_intervals": 4, "coverage": 0.5, "mode": mode}
    ours = curve([100, 1000], 12, **extras, **CAPPED)
    theirs = [row | {"backend": "other", "parameter_error": 0.9} for row in ours]
    folder = store(tmp_path, ours + theirs)
    claims = " ".join(findings(folder))
    assert "48 of 48 finished fits stopped at the iteration cap." in claims
    assert not any(word in claims for word in ("Error", "recover", "Coverage", "slope"))
    assert [row["Median parameter error"].text for row in scorecards(folder)[0]] == ["capped"] * 2
    drawn = [picture.name for picture in compose(analyse(folder)).pictures]
    assert ("error-by-data-size" in drawn) == (mode == "default")


@pytest.mark.parametrize(("mode", "named"), [("matched", False), ("default", True)])
def test_only_a_librarys_own_cap_counts_against_it(tmp_path, mode, named):
    rows = [fit("native", r, mode=mode) for r in range(8)]
    rows += [
        fit("slow", r, log_likelihood=-150.0, seconds=9.0, mode=mode, **CAPPED) for r in range(8)
    ]
    found = findings(store(tmp_path, rows))
    assert ("native reaches the best known likelihood more often than slow." in found) == named
    assert ("native is faster than slow." in found) == named
    assert ("8 of 16 fits stop short of the best known likelihood." in found) == named


def test_a_fit_that_levelled_off_before_the_cap_counts(tmp_path):
    rows = [fit("native", stop_reason="max_iter", capped=False)]
    claims = " ".join(findings(store(tmp_path, rows)))
    assert "Errors are 2.00×" in claims and "cap" not in claims


def test_backends_that_agree_below_the_search_have_not_reached_the_best(tmp_path):
    folder = store(tmp_path, race({"native": [1, 1], "a": [1, 1]}, search_log_likelihood=200.0))
    assert [row["Reached the best"].text for row in scorecards(folder)[0]] == ["0%", "0%"]
    assert "300 nats" in findings(folder)["4 of 4 fits stop short of the best known likelihood."]


def test_a_backend_that_beats_the_search_raises_the_best(tmp_path):
    rows = [fit("native", search_log_likelihood=-100.0), fit("a", log_likelihood=-90.0)]
    assert list(analyse(store(tmp_path, rows)).study.fits.reached) == [False, True]


def test_a_collapsed_fit_neither_sets_the_best_nor_reaches_it(tmp_path):
    rows = [fit("native", r, log_likelihood=50.0 + r, collapsed=True) for r in range(8)]
    folder = store(tmp_path, rows + [fit("a", r) for r in range(8)])
    cells = [(row["Reached the best"].text, row["Collapsed"].text) for row in scorecards(folder)[0]]
    assert cells == [("0%", "8"), ("100%", "0")]
    found = findings(folder)
    assert "8 of 8 by native" in found["8 of 16 finished fits collapsed a state onto a point."]
    assert analyse(folder).contests[0].overall[LIKELIHOOD] == []


@pytest.mark.parametrize("searched", [False, True])
def test_without_a_search_the_report_says_that_it_shows_only_agreement(tmp_path, searched):
    folder = store(tmp_path, race({"native": [1], "a": [1]}, **({} if searched else NO_SEARCH)))
    text = render_markdown(compose(analyse(folder)))
    assert ("shows only agreement" in text) != searched
    assert ("separate search" in text) == searched


@pytest.mark.parametrize("others", [0, 2])
def test_a_search_that_only_collapsed_is_not_reported_as_missing(tmp_path, others):
    rows = [fit("native", 0, search_log_likelihood=None, collapsed=False)]
    rows += [fit("native", 1 + r) for r in range(others)]
    text = render_markdown(compose(analyse(store(tmp_path, rows))))
    assert "no search, or it found no fit without a collapsed state" in text
    assert ("For 1 of 3 problems" in text) == bool(others)


@pytest.mark.parametrize(
    "failure",
    [{}, {"n_falls": 0, "largest_fall": 0.0}, {"n_falls": 1, "largest_fall": np.nan}],
    ids=["untraced", "traced", "its NaN stored as a fall"],
)
def test_a_failure_is_not_a_fall(tmp_path, failure):
    folder = store(tmp_path, [fit("native"), trial("native", 1, status="failed", **failure)])
    assert scorecards(folder)[0][0]["Likelihood never fell"].text == "100%"
    assert "The likelihood never falls in a fit that finishes." in findings(folder)


def test_a_fall_before_a_failure_is_still_a_fall(tmp_path):
    rows = [fit("native"), fit("native", 1, status="failed", trace=[-9.0, -12.0])]
    assert scorecards(store(tmp_path, rows))[0][0]["Likelihood never fell"].note == "1 of 2"


@pytest.mark.parametrize("declared", [False, True])
def test_medians_cover_only_what_every_backend_in_the_table_ran(tmp_path, declared):
    rows = race({"native": [1.0] * 2, "a": [2.0] * 2}, scenario="easy", error=0.1)
    rows += race({"native": [50.0] * 5}, scenario="hard", error=7.0)
    rows += [trial("a", r, "hard", status="unsupported") for r in range(5 * declared)]
    tables = [
        [(row["Median parameter error"].text, row["Median time per fit"].text) for row in table]
        for table in scorecards(store(tmp_path, rows))
    ]
    assert tables == [[("0.100", "1.00 s"), ("0.100", "2.00 s")], [("7.00", "50.0 s")]]


def test_failing_on_the_hard_data_does_not_lower_a_median(tmp_path):
    rows = [fit("native", r, error) for r, error in enumerate([0.1, 5.0, 9.0])]
    rows += [fit("a", 0, 0.1), trial("a", 1, status="failed"), trial("a", 2, status="failed")]
    (table,) = scorecards(store(tmp_path, rows))
    heading = "Median parameter error, on 1 of 3 problems"
    assert [row[heading].text for row in table] == ["0.100", "0.100"]


def test_a_capped_fit_of_another_shape_does_not_hide_the_median_error(tmp_path):
    wider = fit("native", point=", fit_states=3", parameter_error=None, **CAPPED)
    (table,) = scorecards(store(tmp_path, [fit("native", point=", fit_states=2"), wider]))
    assert table[0]["Median parameter error"].text == "0.100"


def test_a_gap_that_no_test_could_confirm_is_not_called_no_difference(tmp_path):
    rows = [fit(backend, r) for backend in ("native", "same") for r in range(6)]
    rows += [fit("stuck", r, log_likelihood=-150.0) for r in range(6)]
    found = findings(store(tmp_path, rows))
    claim = "Too few replicates to tell a difference in reaching the best known likelihood."
    assert "With 6 replicates" in found[claim]


def test_no_backend_is_called_the_best_while_another_is_withheld(tmp_path):
    errors = {"native": 0.1, "a": 0.2, "b": 0.3}
    rows = [fit(backend, r, error) for backend, error in errors.items() for r in range(3)]
    rows += [fit("c", r, 0.01, log_likelihood=-101.0, **CAPPED) for r in range(3)]
    claims = " ".join(findings(store(tmp_path, rows)))
    assert "native recovers the parameters better than a and b" in claims
    assert "parameters best" not in claims


@pytest.mark.parametrize(
    ("replicates", "spread", "consistent"),
    [(2, 0.01, False), (5, 0.1, False), (10, 0.1, True), (10, 1.0, False)],
)
def test_a_consistent_slope_needs_replicates_and_precision(
    tmp_path, replicates, spread, consistent
):
    claims = " ".join(findings(store(tmp_path, curve([100, 400], replicates, spread))))
    assert ("is consistent" in claims) == consistent
    assert ("too few replicates" in claims) != consistent


def test_coverage_that_is_off_at_one_grid_point_is_not_averaged_away(tmp_path):
    misses = {"narrow": 30, "wide": 1, "wider": 1, "widest": 1}
    rows = [
        fit("native", r, scenario=name, coverage=float(r >= n), n_intervals=1)
        for name, n in misses.items()
        for r in range(160)
    ]
    found = findings(store(tmp_path, rows))
    assert "“narrow”" in found["Coverage of the 95% intervals is off its mark for native."]


@pytest.mark.parametrize("mode", ["matched", "default"])
def test_a_default_fit_has_no_time_per_iteration(tmp_path, mode):
    folder = store(tmp_path, [fit("native", mode=mode, seconds_per_iteration=0.1)])
    blocks = [block for section in compose(analyse(folder)).sections for block in section.elements]
    columns = [column for block in blocks if isinstance(block, Table) for column in block.columns]
    assert ("Per iteration" in columns) == (mode == "matched")


def test_failing_on_the_hard_data_does_not_improve_a_pooled_figure(tmp_path):
    rows = [
        fit(backend, r, 0.1 if r < 10 else 5.0, coverage=float(r < 9), n_intervals=1)
        for backend, replicates in {"native": 20, "a": 10}.items()
        for r in range(replicates)
    ]
    rows += [trial("a", r, status="failed") for r in range(10, 20)]
    found = findings(store(tmp_path, rows))
    assert f"Errors are {np.sqrt(2 * 100):.1f}× those" in " ".join(found)
    (coverage,) = (evidence for claim, evidence in found.items() if "Coverage" in claim)
    assert "native 45" in coverage and " a 90" not in coverage


def test_agreement_is_claimed_only_for_the_data_that_backends_share(tmp_path):
    claim = "The backends arrive at the same fits."
    rows = race({"native": [1, 1], "a": [1, 1]})
    alone = race({"b": [1, 1]}, scenario="other", log_likelihood=-103.0)
    assert claim not in findings(store(tmp_path / "apart", rows + alone))
    partly = findings(store(tmp_path / "partly", rows + race({"b": [1]})))
    assert partly[claim].startswith("On 2 problems that two or more of native, a and b ran,")


def test_a_cap_is_said_to_withhold_only_the_backend_that_met_it(tmp_path):
    found = findings(store(tmp_path, [fit("native"), fit("a", log_likelihood=-101.0, **CAPPED)]))
    assert "Errors are 2.00×" in " ".join(found)
    evidence = found["1 of 2 finished fits stopped at the iteration cap."]
    assert "no finding on that backend's error" in evidence


def test_em_and_variational_fits_are_never_pooled(tmp_path):
    def method(name, theirs, **values):
        times = {"native": [1.0] * 4, "hmmlearn": [theirs] * 4}
        return race(times, point=f", fit_method={name}", axes={"fit_method": name}, **values)

    analysis = analyse(store(tmp_path, method("em", 4.0) + method("variational", 0.25, elbo=-9.0)))
    speeds = {f.tag: f.claim for f in fit_findings(analysis) if "faster" in f.claim}
    assert speeds == {
        "matched mode, EM": "native is faster than hmmlearn.",
        "matched mode, variational": "hmmlearn is faster than native.",
    }
    tables = {table.name: table.title for table in compose(analysis).tables}
    assert tables["scorecard-matched"].startswith("Matched mode, EM:")
    assert tables["scorecard-matched-variational"].startswith("Matched mode, variational:")


def predicting(backend, replicate, nats, **values):
    unseen = {"heldout_log_likelihood": nats, "heldout_observations": 10}
    return fit(backend, replicate, parameter_error=None, **unseen | values)


@pytest.mark.parametrize("from_file", [True, False])
def test_a_lead_on_one_data_file_is_not_passed_off_as_general(tmp_path, from_file):
    rows = [
        predicting(backend, r, nats, problem="the file" if from_file else f"draw {r}")
        for backend, nats in {"native": -30.0, "other": -29.0}.items()
        for r in range(3)
    ]
    evidence = findings(store(tmp_path, rows))["other predicts held-out data better than native."]
    assert ("± reflects only the starts" in evidence) == from_file


def test_a_comparison_says_what_capped_fits_keep_out_of_it(tmp_path):
    easy = [predicting(b, r, -30.0, scenario="easy") for b in ("native", "other") for r in range(3)]
    hard = [predicting("native", r, -30.0) for r in range(3)]
    hard += [predicting("other", r, -90.0, log_likelihood=-150.0, **CAPPED) for r in range(3)]
    found = findings(store(tmp_path, easy + hard))
    evidence = found["No clear difference in held-out likelihood."]
    assert evidence.endswith("It leaves out other at 1 grid point with capped fits.")
    assert "leaves out" not in found["No clear difference in speed."]


def test_backends_that_choose_different_numbers_of_states_are_not_pooled(tmp_path):
    rows = [
        fit(backend, point=f", fit_states={k}", fit_states=k, states=None, aic=c, bic=c, icl=c)
        for backend, best in {"native": 3, "other": 2}.items()
        for k in (2, 3)
        for c in [float(k != best)]
    ]
    claim = (
        "With native, the number of states most often chosen is 3 by AIC, 3 by BIC and 3 by ICL."
    )
    assert "Backends disagree: other has 2 by AIC" in findings(store(tmp_path, rows))[claim]
