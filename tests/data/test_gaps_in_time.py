"""Rows absent from a time grid are missing steps. The oracle is the array with NaN rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emlab as em
from emlab import plot, referee
from emlab.diagnostics.held_out import _folds

MODEL = em.HMM([0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], em.Gaussian([0.0, 2.5], [1.0, 1.0]))
N = 400
X, STATES = MODEL.sample(N, seed=0)
RNG = np.random.default_rng(0)
KEPT = (RNG.random(N) < 0.8) & (np.arange(N) // 20 != 7)
KEPT[[0, 199, 200, -1]] = True
MARKED = np.where(KEPT[:, None], X, np.nan)


def dates(freq, tz=None):
    return pd.date_range("1999-03-20", periods=N, freq=freq, tz=tz)


def digits(freq, form, kind=int):
    return pd.Index(dates(freq).strftime(form).astype(kind), name="t")


GRIDS = {
    **{freq: dates(freq) for freq in ("10ms", "15min", "D", "W", "MS", "ME", "BME", "QE")},
    "hours over daylight saving": dates("h", "Europe/Berlin"),
    "days over daylight saving": dates("D", "Europe/London"),
    "jitter": dates("min") + pd.to_timedelta(RNG.integers(-1, 2, N), "s"),
    "periods": pd.period_range("1990-01", periods=N, freq="M"),
    "durations": pd.timedelta_range(0, periods=N, freq="30s"),
    "text": dates("h").astype(str),
    "date objects": pd.Index(dates("D").date),
    "years": pd.Index(np.arange(1600, 1600 + N, dtype=np.uint16), name="year"),
    "tenths": pd.Index(np.arange(N) * 0.1),
    "video frames": pd.Index((np.arange(N) / 30).round(3)),
    "digits": pd.Index(dates("D").strftime("%Y%m%d").astype(int), name="date"),
    "month digits": pd.Index(dates("MS").strftime("%Y%m").astype(int), name="month"),
    "years with no name": pd.Index(np.arange(1620, 1620 + N)),
    "wide jitter": dates("min") + pd.to_timedelta(np.random.default_rng(1).uniform(-6, 6, N), "s"),
    "coarsely rounded frames": pd.Index((np.arange(N) / 30).round(2)),
    "year.quarter": pd.Index([float(f"{d.year}.{d.quarter}") for d in dates("QE")]),
    "year and quarter": pd.Index([d.year * 10 + d.quarter for d in dates("QE")], name="t"),
    **{
        f"{count} periods a year as {form}": pd.Index(
            [float(form.format(1800 + i // count, i % count + 1)) for i in range(N)]
        )
        for count, form in [(4, "{}{:02}"), (26, "{}{:02}"), (2, "{}{}"), (3, "{}.{}")]
    },
    "quarters as text": pd.period_range("1900", periods=N, freq="Q").astype(str),
    "year.month": digits("MS", "%Y.%m", float),
    "year and week": digits("W", "%G%V"),
    "year and day": digits("D", "%Y%j"),
    "short dates": pd.Index(pd.date_range("2009-06", periods=N).strftime("%y%m%d").astype(float)),
    "digits to the second": digits("10s", "%Y%m%d%H%M%S"),
    "hours and minutes": digits("3min", "%H%M"),
    "hours, minutes and seconds": digits("20s", "%H%M%S"),
    "counter in fifties": pd.Index(np.arange(N) * 50, name="ms"),
    "counter that starts like a week": pd.Index(np.arange(N) + 199001, name="tick"),
}
TRADING = pd.bdate_range("2020-01-01", periods=N + 14).delete(range(20, N, 28))[:N]
ROWS = {
    "trading days": TRADING,
    "trading days east of Greenwich": TRADING.tz_localize("Asia/Tokyo"),
    "trading days in London": TRADING.tz_localize("Europe/London"),
    "trading days as digits": pd.Index(TRADING.strftime("%Y%m%d").astype(int), name="date"),
    "trading days as serials": pd.Index((TRADING - TRADING[0]).days, name="day"),
    "five trading weeks as serials": pd.Index((TRADING[20:45] - TRADING[0]).days, name="day"),
    "two weeks of office hours": pd.DatetimeIndex(list(pd.date_range("2020", None, 70, "bh"))),
    "two trading weeks": TRADING[:10],
    "six-day week": pd.bdate_range("2020", periods=N, freq="C", weekmask="1111110"),
    "office hours": pd.date_range("2020", periods=N, freq="bh"),
    "events": pd.to_datetime(RNG.exponential(90, N).cumsum().round(), unit="s"),
    "events by the day": pd.to_datetime(RNG.exponential(1, N).cumsum().round(), unit="D"),
    "rare events": pd.Index(RNG.geometric(0.2, N).cumsum(), name="day"),
    "month and day": digits("D", "%m%d")[:280],
    "hours from 1 to 24": digits("h", "%Y%m%d%H") + 1,
    "month ends": dates("BME"),
    "newest first": dates("D")[KEPT][::-1],
}


def both_ways(times, values):
    yield pd.Series(values[:, 0], times)
    if times.is_monotonic_increasing:
        yield em.Data(pd.DataFrame({"t": times, "x": values[:, 0]}), time="t")


@pytest.mark.parametrize("name", GRIDS)
def test_absent_rows_of_a_grid_are_missing_steps(name):
    for x in both_ways(GRIDS[name][KEPT], X[KEPT]):
        assert MODEL.log_likelihood(x) == pytest.approx(referee.log_likelihood(MODEL, MARKED, [N]))


@pytest.mark.parametrize("name", ROWS)
def test_trading_days_and_events_are_one_step_a_row(name):
    values = X[: len(ROWS[name])]
    for x in both_ways(ROWS[name], values):
        assert MODEL.log_likelihood(x) == MODEL.log_likelihood(values)


def test_the_user_can_say_which_is_meant():
    rows, steps = MODEL.log_likelihood(X[KEPT]), pytest.approx(MODEL.log_likelihood(MARKED))
    filtered = pd.DataFrame(MARKED).dropna()
    assert MODEL.log_likelihood(filtered) == rows
    assert MODEL.log_likelihood(filtered.rename_axis("visit_id")) == rows
    assert MODEL.log_likelihood(em.Data(filtered, step=1)) == steps
    assert MODEL.log_likelihood(em.Data(filtered.set_axis(dates("h")[KEPT]), step="row")) == rows
    monthly = filtered.set_axis(dates("ME")[KEPT])
    assert MODEL.log_likelihood(em.Data(monthly, step="month")) == steps
    trading = pd.Series(X[:, 0], TRADING)
    calendar = pytest.approx(MODEL.log_likelihood(trading.asfreq("D").to_numpy()))
    for step in "D", "24h", pd.Timedelta(days=1):
        assert MODEL.log_likelihood(em.Data(trading, step=step)) == calendar


@pytest.mark.parametrize(
    ("step", "message"),
    [(bad, "^step is") for bad in ("rows", 0, -1, np.nan, "-1h", "", [1])]
    + [(5, "give a duration"), ("1D", "give a shorter")],
)
def test_a_bad_step_is_refused(step, message):
    with pytest.raises(ValueError, match=message):
        MODEL.decode(em.Data(pd.Series(X[:, 0], dates("h")), step=step))


def test_a_length_needs_times():
    with pytest.raises(ValueError, match="no times"):
        MODEL.decode(em.Data(X, step=1))


def test_results_have_the_rows_given_in_the_order_given():
    lengths, minute = [200, 200], np.arange(N) % 200
    frame = pd.DataFrame({"who": np.arange(N) // 200, "t": minute, "x": X[:, 0]})
    frame = frame[KEPT].sort_values("t", kind="stable")
    data, rows = em.Data(frame, sequence="who", time="t"), frame.index
    for method in MODEL.posterior, MODEL.filter, MODEL.decode:
        assert method(data).index.equals(rows)
        assert_allclose(method(data), method(MARKED, lengths)[rows])
    drawn = MODEL.sample_posterior(MARKED, lengths, 3, seed=1)
    assert_array_equal(MODEL.sample_posterior(data, n_paths=3, seed=1), drawn[:, rows])
    assert_allclose(
        em.pseudo_residuals(MODEL, data), em.pseudo_residuals(MODEL, MARKED, lengths)[rows]
    )
    assert_array_equal(MODEL.decode(data, states=STATES[rows]), STATES[rows])
    ours, theirs = (
        em.run_em(MODEL, data, weights=[1, 2]),
        em.run_em(MODEL, MARKED, lengths, weights=[1, 2]),
    )
    assert (ours.bic, ours.icl) == pytest.approx((theirs.bic, theirs.icl))
    assert ours.residuals().index.equals(rows)


SERIES = pd.Series(X[:, 0], dates("min"))[KEPT]


def test_fits_equal_those_with_marked_rows():
    ours, theirs = (em.select_states(x, 2, folds=2) for x in (SERIES, MARKED))
    pd.testing.assert_frame_equal(ours.table, theirs.table)
    assert ours.best().n_observations == KEPT.sum()
    assert_allclose(
        *(s.best().summary(method="bootstrap", n_boot=3).std_error for s in (ours, theirs))
    )
    assert len(em.fit_mixture(SERIES, 2).data) == KEPT.sum()


def test_known_states_give_the_transitions_of_single_steps():
    known = em.run_em(MODEL, MARKED, states=np.where(KEPT, STATES, -1), tol=1e-9).model
    supervised = em.fit_supervised(SERIES, STATES[KEPT], "gaussian")
    assert_allclose(supervised.transition, known.transition, atol=1e-4)
    assert_allclose(supervised.emission.means, known.emission.means, atol=1e-4)


def test_symbols_take_gaps_and_errors_name_the_users_row():
    model = em.HMM([1, 0], np.eye(2), em.Categorical(np.eye(2), ["a", "b"]))
    words = pd.Series(list("aaaab"), pd.Index([0, 1, 2, 3, 9], name="t"))
    with pytest.raises(em.ImpossibleDataError, match="step 4, t 9") as caught:
        model.decode(words)
    assert caught.value.row == 4


@pytest.mark.parametrize(
    "transition", [MODEL.transition, [[0, 1], [1, 0]], [[1 - 1e-5, 1e-5], [1e-5, 1 - 1e-5]]]
)
@pytest.mark.parametrize("gap", [150_000, 10**12 + 1])
def test_a_huge_gap_is_crossed_exactly(transition, gap):
    model = MODEL.with_parameters({"transition": transition})
    x = pd.Series(X[:10, 0], pd.Index([*range(5), *range(4 + gap, 9 + gap)], name="t"))
    start = model.filter(X[:5])[-1] @ np.linalg.matrix_power(model.transition, gap)
    after = model.with_parameters({"start": start / start.sum()})
    expected = model.log_likelihood(X[:5]) + after.log_likelihood(X[5:10])
    assert model.log_likelihood(x) == pytest.approx(expected, abs=1e-8)


def test_a_fit_across_a_huge_gap_finds_the_chain():
    times = dates("s") + pd.to_timedelta((np.arange(N) >= 200) * 9000, "D")
    fit = em.fit_hmm(pd.Series(X[:, 0], times), 2)
    assert len(fit.data) < 20 * N
    assert_allclose(fit.model.transition, em.fit_hmm(X, 2).model.transition, atol=0.02)


def test_plots_draw_the_rows_given():
    path = MODEL.decode(MARKED)[KEPT]
    drawn = {line.get_label(): line.get_ydata() for line in plot.states(MODEL, SERIES).lines}
    assert_array_equal(drawn["state 1"], SERIES[path == 1])
    given = MODEL.posterior(SERIES)
    curves = (plot.densities(MODEL, SERIES, probabilities=p).lines[0] for p in (None, given))
    assert_allclose(*(curve.get_ydata() for curve in curves))


def test_an_estimator_sees_the_index_of_a_data():
    from emlab.estimators import GaussianHMM

    fitted = GaussianHMM(2, random_state=0).fit(X)
    assert_allclose(fitted.predict_proba(em.Data(SERIES)), fitted.predict_proba(MARKED)[KEPT])


def test_dates_in_digits_need_a_duration_as_their_step():
    with pytest.raises(ValueError, match="give a duration"):
        MODEL.log_likelihood(em.Data(pd.Series(X[:, 0], digits("D", "%Y%m%d")), step=1))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("form", ["%m/%d/%Y", "%d.%m.%Y"])
@pytest.mark.parametrize(
    ("freq", "n"), [("MS", 60), ("YS-JUL", 60), ("MS", 12), ("D", 12), ("QS", 60)]
)
def test_a_files_gaps_count_whichever_part_of_a_date_is_the_day(tmp_path, form, freq, n):
    times = pd.date_range("1950-01-01", periods=n, freq=freq).strftime(form)
    frame = pd.DataFrame({"t": times, "x": X[:n, 0]})
    frame.drop([4, 5, 8]).to_csv(tmp_path / "d.csv", index=False)
    frame.loc[[4, 5, 8], "x"] = np.nan
    data = em.read_data(tmp_path / "d.csv", "x", time="t")
    assert_allclose(MODEL.log_likelihood(data), MODEL.log_likelihood(frame["x"].to_numpy()))


def test_folds_share_the_observed_rows_evenly_across_a_huge_gap():
    times = pd.Index(np.arange(N) + 20_000 * (np.arange(N) >= 150), name="t")
    folds = _folds(MODEL.prepare(pd.Series(X[:, 0], times)), 5, np.random.default_rng(0))
    assert [np.isfinite(train.values).sum() for train, _, _ in folds] == [320] * 5


@pytest.mark.parametrize(
    ("freq", "form"),
    [
        ("D", "%m/%d/%Y"),
        ("h", "%d.%m.%Y %H:%M"),
        ("W", "%d-%b-%Y"),
        ("D", "%Y/%m/%d"),
        ("YS", "%Y"),
    ],
)
def test_an_index_of_dates_left_as_text_shows_its_gaps(freq, form):
    times = pd.date_range("1801-01-02", periods=N, freq=freq).strftime(form)
    given = pd.Series(X[:, 0], times)[KEPT]
    assert_allclose(MODEL.log_likelihood(given), MODEL.log_likelihood(MARKED))


def test_short_names_of_months_may_begin_in_may():
    times = pd.date_range("2020-05-01", periods=N).strftime("%d %b %Y")
    given = pd.Series(X[:, 0], times)[KEPT]
    assert_allclose(MODEL.log_likelihood(given), MODEL.log_likelihood(MARKED))


@pytest.mark.parametrize("labels", ["1001 1002 1003 1007", "s1 s2 s3 s7", "1-1 1-2 1-3 1-7"])
def test_an_index_of_labels_is_one_step_a_row(labels):
    assert MODEL.log_likelihood(pd.Series(X[:4, 0], labels.split())) == MODEL.log_likelihood(X[:4])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("freq", ["15min", "h", "2h"])
@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Europe/Paris", "2021-03-27"),
        ("Europe/Paris", "2021-10-30"),
        ("America/Chicago", "2021-03-13"),
        ("America/Chicago", "2021-11-06"),
        ("Australia/Melbourne", "2021-10-02"),
    ],
)
def test_a_change_of_the_clocks_is_no_gap(tmp_path, zone, day, freq):
    local = pd.date_range(day, periods=N, freq=freq, tz=zone).tz_localize(None)
    frame = pd.DataFrame({"t": local, "x": X[:, 0]})
    frame.drop(300).to_csv(tmp_path / "d.csv", index=False)
    expected = MODEL.log_likelihood(frame.x.mask(frame.index == 300).to_numpy())
    for given in (
        frame.drop(300).set_index("t"),
        em.Data(frame.drop(300), time="t"),
        em.Data(frame.drop(300), time="t", step=freq),
        em.read_data(tmp_path / "d.csv", "x", time="t"),
    ):
        assert_allclose(MODEL.log_likelihood(given), expected)


def test_an_hour_back_on_another_night_is_refused():
    local = pd.date_range("2021-10-30", periods=N, freq="15min", tz="Europe/Paris")
    frame = pd.DataFrame({"t": local.tz_localize(None) - pd.Timedelta(days=7), "x": X[:, 0]})
    with pytest.raises(ValueError, match="runs backwards"):
        em.Data(frame, time="t")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("step", "last"), [("1D", "2024-01-06"), ("month", "2024-06-01")])
def test_the_length_of_a_step_says_which_part_is_the_day(tmp_path, step, last):
    (path := tmp_path / "d.csv").write_text("t,x\n" + "".join(f"01/0{i}/2024,1\n" for i in "1236"))
    data = em.read_data(path, "x", time="t", step=step)
    assert data.times[-1] == np.datetime64(last)
    assert data.absent_before().tolist() == [0, 0, 0, 2]
    with pytest.raises(ValueError, match="the rows have no times"):
        em.read_data(path, "x", step=1)
