"""Reports of users' own measures, axes, estimators and models, and of the choice of order."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

from emlab.report.page.markdown import render_markdown
from emlab.report.study.analysis import Analysis
from emlab.report.study.build import compose
from emlab.report.study.data import load_study
from emlab.report.study.findings import fit_findings
from emlab.report.study.order import CRITERIA
from emlab.report.study.spreadsheets import spreadsheets
from emlab.study.record import BackendInfo
from tests.report.stores import fit, store, trial

NO_TRUTH = {
    **dict.fromkeys(("emission", "states", "true_log_likelihood")),
    **dict.fromkeys(("parameter_error", "supervised_error")),
    "block_errors": {},
    "estimates": {},
}
NO_TRACE = dict.fromkeys(("monotone", "n_falls", "largest_fall", "min_q_gain"))

pytestmark = pytest.mark.usefixtures("undrawn_figures")


def analyse(folder, rows, **info):
    return Analysis(load_study(store(folder, rows, **info)))


def sheet(analysis, name):
    return pd.read_csv(io.StringIO(spreadsheets(analysis)[name]))


def claims(analysis):
    return [finding.claim for finding in fit_findings(analysis)]


def text_of(analysis):
    return render_markdown(compose(analysis))


def drawn(analysis, name):
    """The (x, y) of the markers in the first panel of a figure, by series."""
    picture = next(p for p in compose(analysis).pictures if p.name == name)
    picture.panels[0].draw(axes := Figure().subplots())
    return [
        line.get_xydata().tolist() for line in axes.lines if line.get_marker() not in ("", "None")
    ]


def test_an_own_measure_has_its_error_and_a_paired_verdict_without_a_winner(tmp_path):
    rng = np.random.default_rng(0)
    ours = rng.normal(5, 3, 8)
    theirs = ours + rng.normal(0.5, 0.1, 8)
    rows = [fit("native", r, metrics={"dwell": v}) for r, v in enumerate(ours)]
    rows += [fit("hmmlearn", r, metrics={"dwell": v}) for r, v in enumerate(theirs)]
    analysis = analyse(tmp_path, rows)
    row = sheet(analysis, "summary").iloc[0]
    assert (row.dwell, row.dwell_mcse) == pytest.approx((ours.mean(), stats.sem(ours)), rel=1e-5)

    contest = analysis.contests[0]
    contrast = contest.between(contest.own_measures[0], "hmmlearn", "native")
    expected = (theirs - ours).mean(), stats.sem(theirs - ours)
    assert (contrast.estimate.value, contrast.estimate.error) == pytest.approx(expected)
    assert "dwell is higher for hmmlearn than for native." in claims(analysis)
    table = next(t for t in compose(analysis).tables if t.name == "paired-matched-own-measures")
    assert (table.cells[0][2].note, table.cells[0][2].tone) == ("higher, 8 pairs", "")


def test_a_difference_in_rounding_is_no_difference_in_an_own_measure(tmp_path):
    rows = [
        fit(backend, r, metrics={"large": (1 + r) * 1e9 * factor, "small": (1 + r) * 1e-9 + shift})
        for backend, factor, shift in (("native", 1, 0), ("hmmlearn", 1 + 1e-12, 1e-10))
        for r in range(10)
    ]
    found = claims(analyse(tmp_path, rows))
    assert "No clear difference in large." in found
    assert "small is higher for hmmlearn than for native." in found


def test_a_difference_in_the_last_digit_is_shown_as_zero(tmp_path):
    rows = [fit("native", r, metrics={"gap": 0.3}) for r in range(2)]
    rows += [fit("a", r, metrics={"gap": 0.1 + 0.2}) for r in range(2)]
    assert "Difference from native: a 0 ± 0 (2 pairs)." in text_of(analyse(tmp_path, rows))


def test_an_extra_value_counts_the_fits_that_gave_it(tmp_path):
    rows = [fit("mine", r, metrics={"calls": v}) for r, v in enumerate([2.0, 4.0, np.nan])]
    rows += [trial("mine", 3, status="failed"), fit("native")]
    analysis = analyse(tmp_path, rows)
    summary = sheet(analysis, "summary").set_index("backend")
    assert (summary.calls["mine"], summary.calls_fits["mine"]) == (3, 2)
    assert np.isnan(summary.calls["native"])
    assert "3.00 ± 1.0 (2 of 4)" in text_of(analysis)


def test_names_that_the_report_uses_itself_change_nothing_else(tmp_path):
    names = ["ok", "best", "reached", "rmse", "error_dwell", "Backend", "=1+1"]
    axes = {"run": 3, "finished": "a, b", "observations": 7}
    plain = analyse(tmp_path / "plain", [fit("native", r) for r in range(2)])
    rows = [fit("native", r, metrics=dict.fromkeys(names, 9.0), axes=axes) for r in range(2)]
    analysis = analyse(tmp_path / "own", rows)
    expected, found = sheet(plain, "summary"), sheet(analysis, "summary")
    pd.testing.assert_frame_equal(found[expected.columns], expected)
    own = ["ok", "best", "own_reached", "own_rmse", "error_dwell", "Backend", "'=1+1"]
    assert found.loc[0, own].tolist() == [9] * 7
    assert found.own_rmse_fits[0] == 2
    assert found.loc[0, ["run", "own_finished", "observations"]].tolist() == [3, "a, b", 7]
    assert set(claims(plain)) < set(claims(analysis))


def test_every_axis_is_a_column_and_a_numeric_one_makes_a_curve(tmp_path):
    rows = [
        fit(
            "native",
            point=f", phi={phi}, kind=[1,2]",
            axes={"phi": phi, "kind": "[1,2]"},
            length=1234567,
            metrics={"gap": 2 * phi},
        )
        for phi in (0.123456789, -0.5)
    ]
    rows += [row | {"backend": "without a value", "metrics": {}} for row in rows]
    analysis = analyse(tmp_path, rows)
    summary = sheet(analysis, "summary").query("backend == 'native'")
    assert summary.phi.tolist() == [0.123456789, -0.5]
    assert summary.loc[0, ["kind", "length", "fit_states"]].tolist() == ["[1,2]", 1234567, 2]
    assert drawn(analysis, "measure-gap-by-phi") == [[[-0.5, -1], [0.123456789, 0.246913578]]]


def test_a_backends_option_makes_a_curve(tmp_path):
    rows = [fit(f"sem (draws={n}, burn=2)", error=1 / n, axes={"draws": n}) for n in (4, 1, 2)]
    analysis = analyse(tmp_path, [*rows, fit("native")])
    assert drawn(analysis, "error-by-draws") == [[[1, 1], [2, 0.5], [4, 0.25]]]
    assert sheet(analysis, "summary").draws.dropna().tolist() == [4, 1, 2]


def sized(replicate, states, aic, bic, /, **values):
    shape = {"point": f", fit_states={states}", "fit_states": states, "mode": "default"}
    return fit("native", replicate, aic=aic, bic=bic, icl=bic, **shape | values)


def test_the_order_is_chosen_among_the_sound_fits_of_whole_data_sets(tmp_path):
    failed = {"status": "failed"}
    rows = [
        *(sized(0, 1, 9, 9), sized(0, 2, 5, 5), sized(0, 3, 4, 6)),
        *(sized(1, 1, 9, 9), sized(1, 2, 5, 5), sized(1, 3, -99, -99, collapsed=True)),
        *(
            sized(2, 1, 7, 7),
            sized(2, 2, None, None, **failed),
            sized(2, 3, 7, 8, stop_reason="max_iter"),
        ),
        *(sized(3, states, None, None, **failed) for states in (1, 2, 3)),
        sized(4, 1, 0, 0),  # The run was interrupted here.
    ]
    analysis = analyse(tmp_path, rows)
    table = sheet(analysis, "order").set_index(["criterion", "fit_states"])
    assert table.share["aic"].tolist() == [0.25, 0.25, 0.25]
    assert table.share["bic"].tolist() == [0.25, 0.5, 0]
    assert table.share_mcse["bic", 2] == pytest.approx((0.5 * 0.5 / 4) ** 0.5)
    counts = ["data_sets", "no_choice", "with_failed", "with_collapsed", "with_capped"]
    assert table.loc[("bic", 2), counts].tolist() == [4, 1, 2, 1, 1]

    shown = next(t for t in compose(analysis).tables if t.name == "order")
    assert "2 had a failed fit, 1 had a collapsed fit" in shown.note
    expected = ["BIC", "25.0% ± 21.7", "50.0% ± 25.0", "0%", "25.0%"]
    assert [cell.text for cell in shown.cells[1][2:]] == expected
    assert drawn(analysis, "order") == [[[1, 0.25], [2, 0.25], [3, 0.25]]]
    assert any("chosen by AIC in 25.0%, by BIC in 50.0%" in claim for claim in claims(analysis))


def test_one_poor_backend_does_not_blur_the_finding_on_the_order(tmp_path):
    rows = [sized(0, 1, 9, 9), sized(0, 2, 5, 5)]
    rows += [row | {"backend": "poor", "library": "poor", "aic": 1.0} for row in rows]
    (found,) = (f for f in fit_findings(analyse(tmp_path, rows)) if "true number" in f.claim)
    assert found.claim.startswith("With native, ") and "by AIC in 100%," in found.claim
    assert "0% of 1 data set, by AIC with poor" in found.evidence


def test_without_a_truth_no_order_is_called_true(tmp_path):
    rows = [sized(0, states, -states, states, **NO_TRUTH) for states in (2, 3)]
    text = text_of(analyse(tmp_path, rows))
    assert "most often chosen is 3 by AIC, 2 by BIC and 2 by ICL" in text
    assert not any(words in text for words in ("Bold marks the true", "## Recovery", "the truth"))


def test_states_without_parameters_still_give_an_accuracy(tmp_path):
    text = text_of(analyse(tmp_path, [fit("native", accuracy=0.875, **NO_TRUTH)]))
    assert "87.5%" in text and "true model" not in text and "supervised" not in text


def test_redrawn_truths_are_each_set_against_their_own_estimate(tmp_path):
    rows = [fit("native", r) for r in range(2)]
    rows[1]["estimates"] |= {"truth": [2.0, 20.0], "estimate": [2.1, 19.9]}
    analysis = analyse(tmp_path, rows)
    assert drawn(analysis, "estimates") == [[[2, 2.1], [6, 5.9], [2, 2.1], [20, 19.9]]]
    table = sheet(analysis, "parameters")
    assert table.bias.tolist() == pytest.approx([0.1, -0.1])
    assert table.truth[0] == 2 and np.isnan(table.truth[1])


def test_an_estimator_that_is_not_em_is_not_said_to_climb_or_to_lack_a_trace(tmp_path):
    backends = [BackendInfo(n, n, "1", {}, "", {}, is_em=n == "native") for n in ("native", "sem")]
    rows = [fit("native"), fit("sem", **NO_TRACE)]
    text = text_of(analyse(tmp_path, rows, backends=backends))
    assert "The likelihood never falls under EM." in text and "| not EM |" in text
    assert "no trace" not in text and "stopping rule for all" not in text


def test_an_own_model_is_not_said_to_be_refereed_or_out_of_date(tmp_path):
    own = {"model": "Lifetimes", "collapsed": None, "supervised_error": None, "fit_states": None}
    text = text_of(analyse(tmp_path, [fit("native", r, **own) for r in range(2)]))
    assert "EM from the truth" in text and "scored by its own e_step" in text
    for words in "referee", "Run the study again", "States are matched", "supervised":
        assert words not in text


def test_a_lone_fit_without_a_search_is_not_said_to_reach_the_best(tmp_path):
    analysis = analyse(tmp_path, [fit("native", r, search_log_likelihood=None) for r in range(2)])
    assert "reached" not in sheet(analysis, "summary")
    assert "Reached the best" not in text_of(analysis)


def test_a_description_keeps_its_paragraphs(tmp_path):
    analysis = analyse(tmp_path, [fit("native")], description="One\nline.\n \n# Two.")
    assert "One line.\n\n\\# Two.\n\n" in text_of(analysis)


def test_fits_stored_without_criteria_are_not_said_to_choose_wrongly(tmp_path):
    rows = [
        fit(backend, point=f", fit_states={k}", fit_states=k, **dict.fromkeys(CRITERIA, value))
        for k in (2, 3)
        for backend, value in {"old": None, "new": 100.0 + k}.items()
    ]
    assert set(sheet(analyse(tmp_path, rows), "order").backend) == {"new"}


def test_an_estimator_that_is_not_em_has_its_trace_drawn_with_no_falls_marked(tmp_path):
    backends = [BackendInfo(n, n, "1", {}, "", {}, is_em=n == "native") for n in ("native", "sem")]
    rows = [fit("native"), fit("sem", trace=[-130, -99, -101, -100], **NO_TRACE)]
    pictures = compose(analyse(tmp_path, rows, backends=backends)).pictures
    (traces,) = [picture for picture in pictures if picture.name == "traces"]
    traces.panels[0].draw(axes := Figure().subplots())
    assert [1, -1, 0] in [list(line.get_ydata()[1:]) for line in axes.lines]
    assert "x" not in [line.get_marker() for line in axes.lines]
