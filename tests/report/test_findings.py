"""What the first screen says, held against numbers chosen by the test."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from emlab.report.page.document import Findings, Table
from emlab.report.study import contrasts
from emlab.report.study.analysis import Analysis
from emlab.report.study.data import load_study
from emlab.report.study.findings import fit_findings
from emlab.report.study.overview import overview
from emlab.study.export import write_csv
from tests.report.stores import fit, store, timed, trial


def analyse(*folders):
    return Analysis(load_study(folders))


def findings(*folders):
    (block,) = (b for b in overview(analyse(*folders)).elements if isinstance(b, Findings))
    return {finding.claim: finding.evidence for finding in block.items}


def scorecards(*folders):
    tables = [b for b in overview(analyse(*folders)).elements if isinstance(b, Table)]
    return [[dict(zip(t.columns, row, strict=True)) for row in t.cells] for t in tables]


def race(times, **values):
    return [fit(b, r, seconds=s, **values) for b in times for r, s in enumerate(times[b])]


def test_a_clear_lead_is_named_with_its_paired_ratio(tmp_path):
    ours = np.array([1.0, 5.0, 20.0, 0.1, 3.0])
    ratios = np.array([2.0, 2.5, 1.8, 2.2, 2.1])
    found = findings(store(tmp_path, race({"native": ours, "hmmlearn": ours * ratios})))
    mean, error = stats.gmean(ratios), stats.gmean(ratios) * stats.sem(np.log(ratios))
    assert f"{mean:.2f}× ± {error:.2f} (5 pairs)" in found["native is faster than hmmlearn."]


@pytest.mark.parametrize(
    ("theirs", "claim"),
    [
        ([3.0, 0.5, 2.0, 0.8], "No clear difference in speed."),
        ([1.01, 1.011, 1.01, 1.012], "No clear difference in speed."),
        ([50.0], "Too few replicates to tell a difference in speed."),
        ([1.01], "No clear difference in speed."),
    ],
    ids=["noisy", "consistent but negligible", "one replicate", "one replicate, negligible"],
)
def test_no_winner_is_named_within_noise(tmp_path, theirs, claim):
    folder = store(tmp_path, race({"native": [1.0] * len(theirs), "hmmlearn": theirs}))
    assert claim in findings(folder)
    assert not any(cell.tone for row in scorecards(folder)[0] for cell in row.values())


def test_equal_backends_seldom_produce_a_winner(tmp_path):
    backends = ["a", "b", "c", "d"]
    fits = analyse(store(tmp_path, race(dict.fromkeys(backends, (1.0,) * 6)))).study.fits
    rng = np.random.default_rng(0)
    noisy = (fits.assign(seconds=rng.lognormal(size=len(fits))) for _ in range(150))
    alarms = sum(
        any(c.winner for c in contrasts.all_pairs(rows, backends, contrasts.TIME)) for rows in noisy
    )
    assert alarms <= stats.binom.ppf(0.99, 150, 0.05)


@pytest.mark.parametrize(("replicates", "named"), [(5, False), (6, True)])
def test_a_clean_sweep_needs_enough_replicates_for_the_sign_test(tmp_path, replicates, named):
    ends = {"native": -150.0, "hmmlearn": -100.0}
    rows = [fit(b, r, log_likelihood=end) for b, end in ends.items() for r in range(replicates)]
    claim = "hmmlearn reaches the best known likelihood more often than native."
    assert (claim in findings(store(tmp_path, rows))) == named


@pytest.mark.parametrize(
    ("pairs", "misses", "note"),
    [(6, 6, ", too few to tell"), (7, 7, ""), (7, 3, ", no clear difference")],
)
def test_too_few_pairs_are_not_called_no_clear_difference(tmp_path, pairs, misses, note):
    # Three comparisons share 5%. A clean sweep has p = 2/64 on six pairs, and 2/128 on seven.
    rows = [fit("native", r) for r in range(12)]
    rows += [fit("a", r, log_likelihood=-150.0) for r in range(12)]
    rows += [fit("b", r, log_likelihood=-150.0) for r in range(misses)]
    rows += [fit("b", r) for r in range(misses, pairs)]
    found = findings(store(tmp_path, rows))
    (evidence,) = (text for claim, text in found.items() if claim.startswith("native reaches"))
    assert evidence.endswith(f"({pairs} pairs{note}).")


def test_failures_stay_in_the_denominators_and_unsupported_trials_are_counted_apart(tmp_path):
    statuses = ["failed", "timeout", "crashed", "unsupported"]
    rows = [fit("native", r) for r in range(5)] + [fit("hmmlearn", 4)]
    rows += [trial("hmmlearn", r, status=s, message="No.") for r, s in enumerate(statuses)]
    folder = store(tmp_path, rows)
    row = scorecards(folder)[0][1]
    assert (row["Finished"].text, row["Finished"].note) == ("1 of 4", "1 more unsupported")
    assert row["Reached the best"].text == "25.0% ± 21.7"
    assert row["Likelihood never fell"].note == "1 of 1"
    assert "1 timed out" in findings(folder)["3 of 9 attempted trials have no valid result."]


def test_fits_stuck_below_the_truth_have_not_reached_the_best(tmp_path):
    rows = [fit("native", 0, log_likelihood=-107.0), fit("native", 1, log_likelihood=-105.9)]
    assert list(analyse(store(tmp_path, rows)).study.fits.reached) == [False, True]


def test_the_distance_that_counts_as_reached_can_be_chosen(tmp_path):
    folder = store(tmp_path, [fit("native"), fit("hmmlearn", log_likelihood=-100.5)])
    assert list(load_study(folder).fits.reached) == [True, True]
    assert list(load_study(folder, within=0.1).fits.reached) == [True, False]
    with pytest.raises(ValueError, match="positive number of nats"):
        load_study(folder, within=0)


def test_time_to_the_best_is_pro_rata_and_infinite_for_a_miss(tmp_path):
    rows = [fit("native"), fit("a", log_likelihood=-102.0), trial("b", status="timeout")]
    seconds = analyse(store(tmp_path, rows)).arrays.seconds_to_best
    assert list(seconds) == pytest.approx([0.3 * 2 / 3, np.inf, np.inf])


def test_modes_are_never_pooled(tmp_path):
    rows = race({"native": [1.0] * 3, "hmmlearn": [4.0] * 3}, point=", mode=matched")
    rows += race(
        {"native": [4.0] * 3, "hmmlearn": [1.0] * 3}, point=", mode=default", mode="default"
    )
    *_, block = overview(analyse(store(tmp_path, rows))).elements
    assert {f.tag: f.claim for f in block.items if "faster" in f.claim} == {
        "matched mode": "native is faster than hmmlearn.",
        "default mode": "hmmlearn is faster than native.",
    }


def test_a_loss_in_one_scenario_is_not_hidden_by_the_average(tmp_path):
    rows = race({"native": [1.0] * 4, "hmmlearn": [50.0, 51, 52, 53]}, scenario="easy")
    rows += race({"native": [1.0] * 4, "hmmlearn": [0.5, 0.51, 0.49, 0.5]}, scenario="awkward")
    found = findings(store(tmp_path, rows))
    assert "native is faster than hmmlearn." in found
    assert "“awkward”" in found["native loses on speed at 1 of 2 grid points."]


def test_a_fall_is_located_and_explained(tmp_path):
    rows = [fit("hmmlearn", 0), fit("hmmlearn", 1, trace=[-120.0, -97.5, -100.0])]
    found = findings(store(tmp_path, rows))
    evidence = found["The likelihood falls in 1 of 2 traced fits by hmmlearn."]
    assert "2.50 nats, at “counts”, replicate 1" in evidence
    assert "lowers Q" in evidence


@pytest.mark.parametrize(("power", "verdict"), [(-0.5, "is consistent"), (-0.1, "departs")])
def test_slope_against_data_size(tmp_path, power, verdict):
    noise = iter(np.random.default_rng(0).uniform(0.8, 1.2, 30))
    rows = [
        fit("native", r, n**power * next(noise), point=f", length={n}", n_observations=n)
        for n in (100, 1000, 10000)
        for r in range(10)
    ]
    folder = store(tmp_path, rows)
    assert analyse(folder).slopes[0].estimate.value == pytest.approx(power, abs=0.03)
    assert any(verdict in claim and "−1/2" in claim for claim in findings(folder))


@pytest.mark.parametrize(("misses", "verdict"), [(2, "within Monte Carlo"), (20, "off its mark")])
def test_coverage(tmp_path, misses, verdict):
    shares = np.array([0.0] * misses + [1.0] * (50 - misses))
    rows = [fit("native", r, coverage=share, n_intervals=4) for r, share in enumerate(shares)]
    (evidence,) = (e for claim, e in findings(store(tmp_path, rows)).items() if verdict in claim)
    assert f"{shares.mean():.1%} ± {100 * stats.sem(shares):.1f} of 200" in evidence


def test_the_effect_of_a_grid_axis_is_stated(tmp_path):
    errors = {2.0: 0.1, 0.5: 0.8, 1.0: 0.3}
    rows = [fit("native", error=e, point=f", separation={s}") for s, e in errors.items()]
    claim = "Error is 0.800 at separation=0.5, and 0.100 at separation=2."
    assert claim in findings(store(tmp_path, rows))


def test_error_is_set_against_the_cramer_rao_bound(tmp_path):
    rows = [fit("native", r, error=e, cramer_rao=4.0) for r, e in enumerate([1.0, 7.0])]
    assert "Error is 1.25× the Cramér–Rao bound." in findings(store(tmp_path, rows))


def test_a_backend_with_few_scenarios_does_not_crowd_out_the_others(tmp_path):
    rows = race({"native": [1.0] * 3, "hmmlearn": [4.0] * 3}, scenario="hmm")
    rows += race({"native": [1.0] * 3, "scikit-learn": [0.5] * 3}, scenario="mixture", error=0.4)
    found = findings(store(tmp_path, rows))
    assert "native is faster than hmmlearn; scikit-learn is faster than native." in found
    assert "Errors are 4.00× those of an estimate that is told the true states." in found


def test_an_interrupted_run_says_so(tmp_path):
    found = findings(store(tmp_path, [fit("native")], n_planned=9))
    assert "1 of 9 planned trials" in found["The run is incomplete."]


class TestSeveralRuns:
    def test_different_backends_merge_and_pair_up(self, tmp_path):
        a = store(tmp_path / "a", race({"native": [1.0] * 3}))
        b = store(tmp_path / "b", race({"hmmlearn": [3.0] * 3}))
        assert "3.00× (3 pairs)" in findings(a, b)["native is faster than hmmlearn."]

    def test_a_repeated_backend_is_compared_and_not_counted_twice(self, tmp_path):
        a = store(tmp_path / "old", race({"hmmlearn": [1.0] * 3}))
        b = store(tmp_path / "new", race({"hmmlearn": [2.0] * 3}), version="2.0")
        evidence = findings(a, b)["hmmlearn [new] differs from hmmlearn [old]."]
        assert "1.0 → 2.0" in evidence
        assert "2.00× (worse)" in evidence
        assert [row["Finished"].text for row in scorecards(a, b)[0]] == ["3 of 3", "3 of 3"]

    def test_one_name_for_different_data_is_two_scenarios(self, tmp_path):
        a = store(tmp_path / "x" / "out", [fit("native")])
        b = store(tmp_path / "y" / "out", [fit("native", problem="another seed")])
        assert list(analyse(a, b).study.trials.cell) == ["counts [1: out]", "counts [2: out]"]

    def test_runs_in_different_modes_stay_apart(self, tmp_path):
        a = store(tmp_path / "a", [fit("native")])
        b = store(tmp_path / "b", [fit("native", mode="default", start="own")])
        cells = [p.cell for p in analyse(a, b).performances]
        assert cells == ["counts, mode=matched", "counts, mode=default"]

    def test_times_from_different_machines_are_not_compared(self, tmp_path):
        a = store(tmp_path / "a", race({"native": [1.0] * 3}))
        b = store(tmp_path / "b", race({"hmmlearn": [3.0] * 3}, machine="a slower one"))
        found = findings(a, b)
        assert "The trials ran on 2 kinds of machine." in found
        assert not any("faster" in claim for claim in found)

    def test_a_folder_named_twice_counts_once(self, tmp_path):
        folder = store(tmp_path / "a", [fit("native")])
        assert len(analyse(folder, folder / ".." / "a").study.trials) == 1


class TestBenchmark:
    @staticmethod
    def shape(name, times, **values):
        return [timed(backend, name, seconds, **values) for backend, seconds in times.items()]

    def test_geometric_mean_and_worst_shape_against_each_shapes_fastest_peer(self, tmp_path):
        rows = self.shape("long", {"native": 1.0, "hmmlearn": 8.0, "dynamax": 20.0})
        rows += self.shape("wide", {"native": 2.0, "hmmlearn": 9.0, "dynamax": 1.0})
        rows += self.shape("flat", {"native": 1.0, "scikit-learn": 7.0}, model="mixture")
        rows += self.shape("toy", {"native": 1, "hmmlearn": 5, "dynamax": 3}, n_observations=999)
        folder = store(tmp_path, rows)
        assert [[cell.text for cell in row.values()] for row in scorecards(folder)[0]] == [
            ["HMMs", "EM iteration", "2.29×", "0.500×"],
            ["Mixtures", "EM iteration", "7.00×", "7.00×"],
            ["Under 1,000 observations", "EM iteration", "3.00×", "3.00×"],
            ["Under 1,000 observations", "EM iteration", "5.00×", "5.00×"],
        ]
        assert "2.00 s against 1.00 s" in findings(folder)["native loses 1 of 4 timed comparisons."]

    def test_a_peer_runs_on_fewer_threads_if_that_is_faster_but_never_on_more(self, tmp_path):
        rows = self.shape("s", {"native": 2.0, "hmmlearn": 8.0, "dynamax": 10.0})
        rows += self.shape("s", {"native": 1.0, "hmmlearn": 12.0, "dynamax": 9.0}, threads="all")
        rows += self.shape("t", {"native": 1.0, "dynamax": 6.0})
        rows += self.shape("t", {"native": 1.0, "dynamax": 3.0}, threads="all")
        assert [r.value for r in analyse(store(tmp_path, rows)).ratios] == [4, 8, 6, 3]

    def test_a_wrong_answer_is_no_rival_and_our_own_is_a_loss(self, tmp_path):
        rows = self.shape("s", {"native": 1.0, "hmmlearn": 4.0})
        rows += [timed("dynamax", "s", 0.1, status="wrong"), timed("hmmlearn", "t", 4.0)]
        rows += [timed("native", "t", 0.1, status="wrong")]
        (row,) = scorecards(store(tmp_path, rows))[0]
        assert row["Geometric mean, 1 thread"].text == "4.00×"
        assert row["Worst shape, 1 thread"].note == "t, a loss"

    def test_overlapping_repeats_are_level(self, tmp_path):
        rows = [timed("native", "s", 1.0), timed("hmmlearn", "s", 1.3, timings=[1.0, 2.6, 4.0])]
        claim = "HMMs, EM iteration: native is level with the fastest peer."
        assert claim in findings(store(tmp_path, rows))


def test_the_manuals_recipe_reproduces_a_finding_from_results_csv(tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[2] / "docs" / "reports.md").read_text(encoding="utf-8")
    rng = np.random.default_rng(1)
    rows = [
        fit(backend, r, scenario=scenario, seconds=scale * rng.lognormal(sigma=0.3))
        for scenario in ("counts", "overlap")
        for backend, scale in (("native", 1), ("hmmlearn", 4))
        for r in range(6)
    ]
    folder = store(tmp_path / "results" / "quickstart", rows)
    write_csv(folder)
    monkeypatch.chdir(tmp_path)
    exec(manual.split("```python")[1].split("```")[0], {})
    printed = capsys.readouterr().out.strip()
    assert f"hmmlearn {printed}" in findings(folder)["native is faster than hmmlearn."]


@pytest.mark.parametrize("mode", ["matched", "default"])
def test_every_inexact_update_is_named_the_engines_own_included(tmp_path, mode):
    audits = {"native": (0.5, 1e-7), "native fast": (9.0, -2.0), "mine": (1.4, 0), "right": (0, 0)}
    rows = [
        fit(backend, max_q_shortfall=shortfall, min_q_gain=gain, mode=mode)
        for backend, (shortfall, gain) in audits.items()
    ]
    rows += [fit("no maximum", max_q_shortfall=np.nan, mode=mode)]
    found = {
        claim.removesuffix(" does not take the exact EM update."): evidence
        for claim, evidence in findings(store(tmp_path, rows)).items()
        if "exact" in claim
    }
    assert list(found) == ["native", "native fast", "mine"]
    assert "generalised EM" in found["native"]
    assert "lowers Q, by up to 2.00 nats" in found["native fast"]
    assert "by up to 1.40 nats" in found["mine"]


def test_an_undecided_large_ratio_is_put_down_to_few_replicates(tmp_path):
    rows = [fit("native", r) for r in range(3)]
    rows += [fit("slow", r, seconds=seconds) for r, seconds in enumerate([0.6, 2.0, 6.0])]
    (speed,) = (f for f in fit_findings(analyse(store(tmp_path, rows))) if "speed" in f.claim)
    assert "With 3 replicates" in speed.evidence


def test_a_slope_that_could_be_zero_is_not_called_consistent(tmp_path):
    errors = {100: [0.1, 0.2, 0.4], 400: [0.3, 0.2, 0.05]}
    rows = [
        fit("native", r, error, point=f", length={n}", n_observations=n)
        for n in errors
        for r, error in enumerate(errors[n])
    ]
    claims = " ".join(findings(store(tmp_path, rows)))
    assert "too few replicates to tell how the error falls" in claims and "−1/2" not in claims


def test_the_finding_on_falls_mentions_the_failures(tmp_path):
    found = findings(store(tmp_path, [fit("native"), trial("native", 1, status="failed")]))
    assert "1 failed fit" in found["The likelihood never falls in a fit that finishes."]
