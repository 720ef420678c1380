"""Every shape of a benchmark counts in its headline, or is named as not counting."""

import pytest

from emlab.report.study.sections.speed import speed
from tests.report.stores import store, timed
from tests.report.test_findings import analyse, findings


def shape(name, ratio, **values):
    return [timed("native", name, 1.0, **values), timed("dynamax", name, ratio, **values)]


def hmm_finding(folder):
    return next(pair for pair in findings(folder).items() if pair[0].startswith("HMMs"))


def test_a_small_input_counts_in_the_mean_and_can_be_the_worst(tmp_path):
    rows = shape("long", 32.0) + shape("toy", 0.5, n_observations=200)
    claim, evidence = hmm_finding(store(tmp_path, rows))
    assert "runs at 4.00× the speed" in claim
    assert "2 shapes; the worst is “toy”: 0.500×" in evidence


@pytest.mark.parametrize("most", ["all", "10"])
@pytest.mark.parametrize("order", [1, -1])
def test_each_shape_counts_once_on_the_most_threads_that_it_ran_on(tmp_path, most, order):
    rows = shape("long", 20.0, threads="2") + shape("long", 18.0, threads=most)
    rows += shape("serial", 2.0, threads="1")
    claim, evidence = hmm_finding(store(tmp_path, rows[::order]))
    assert "runs at 6.00× the speed" in claim
    assert f"that it ran on: 1 thread and {most} threads." in evidence
    assert "the worst is “serial”" in evidence


def test_a_mean_says_that_it_lacks_a_shape_that_we_did_not_finish(tmp_path):
    rows = shape("long", 8.0)
    rows += [timed("native", "wide", 1.0, status="timeout"), timed("dynamax", "wide", 1.0)]
    _, evidence = hmm_finding(store(tmp_path, rows))
    assert "The mean lacks 1 shape that native did not finish." in evidence


def test_variational_updates_are_neither_called_em_nor_pooled_with_it(tmp_path):
    bayes = {"point": ", fit_method=variational", "axes": {"fit_method": "variational"}}
    found = findings(store(tmp_path, shape("long", 8.0) + shape("long", 2.0, **bayes)))
    assert [claim for claim in found if claim.startswith("HMMs")] == [
        "HMMs, EM iteration: native runs at 8.00× the speed of the fastest peer.",
        "HMMs, Variational update: native runs at 2.00× the speed of the fastest peer.",
    ]


def test_a_shape_without_a_peer_is_named(tmp_path, undrawn_figures):
    rows = shape("long", 8.0)
    rows += [timed("native", "rare", 1.0), timed("dynamax", "rare", 1.0, status="unsupported")]
    blocks = speed(analyse(store(tmp_path, rows))).elements
    (table,) = (b for b in blocks if getattr(b, "title", "") == "Where native has no peer")
    assert [[cell.text for cell in row] for row in table.cells] == [["rare", "EM iteration"]]
