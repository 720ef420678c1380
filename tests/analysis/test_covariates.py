"""`emlab fit` and `emlab apply` with formulas, against the same fits made from a clean frame."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import poisson

import emlab as em


def tracks(seed=0, n=400):
    """Two interleaved animals, which leave state 0 when it is warm."""
    rng = np.random.default_rng(seed)
    temp, site = rng.normal(size=n).round(2), rng.choice(["open", "wood"], n)
    states = np.zeros(n, int)
    for t in range(2, n):
        leaving = 1 / (1 + np.exp(1.5 - 1.5 * temp[t])) if states[t - 2] == 0 else 0.25
        states[t] = states[t - 2] ^ (rng.random() < leaving)
    y = (8 * states + 0.8 * temp + rng.normal(size=n)).round(2)
    return pd.DataFrame({"who": ["a", "b"] * (n // 2), "temp": temp, "site": site, "y": y})


FRAME = tracks()


def words(output):
    return " ".join(output.split())


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ("--transition '~ scale(temp) + site'", {"transition": "~ scale(temp) + site"}),
        ("--model mixture --membership temp", {"membership": "~ temp"}),
        (
            "--regression 'y ~ poly(temp, 2) + site' --lags 2 --shared 'poly(temp, 2),lags'",
            {"regression": "~ poly(temp, 2) + site", "lags": 2, "shared": ["temp", "lags"]},
        ),
    ],
)
def test_fit_and_apply_agree_with_python(emlab, options, arguments):
    exported = FRAME.rename(columns={"temp": "Temp"}).assign(note=["?", "1.234"] * 200)
    exported.to_csv("data.csv", sep=";", decimal=",", index=False)
    output = emlab(
        f"fit data.csv --columns y --sequence who --states 2 {options} --starts 2 --out fit",
        draws=True,
    )
    search = em.fit_mixture if "membership" in arguments else em.fit_hmm
    fit = search(em.Data(FRAME, columns="y", sequence="who"), 2, n_starts=2, **arguments)
    assert f"{fit.log_likelihood:,.2f}".replace("-", "−") in output
    assert "Intercept" in output
    page = Path("fit/report.html").read_text("utf-8")
    assert "against temp" in page

    tracks(1, 60).query("abs(temp) < 2").to_csv("new.csv", index=False)
    emlab("apply fit new.csv --out new")
    emlab("apply fit fit/states.csv --sequence who --out again")
    for folder, frame in ("fit", FRAME), ("again", FRAME), ("new", pd.read_csv("new.csv")):
        data, rows = (
            em.Data(frame, columns="y", sequence="who"),
            pd.read_csv(f"{folder}/states.csv"),
        )
        np.testing.assert_allclose(rows.iloc[:, -2:], fit.model.posterior(data), atol=1e-8)
        np.testing.assert_array_equal(rows.iloc[:, -3], fit.model.decode(data))


def test_the_table_names_each_coefficient_and_the_mean_stay_follows_the_rows(emlab):
    FRAME.to_csv("data.csv", index=False)
    output = words(
        emlab("fit data.csv --sequence who --states 2 --starts 1 --transition 'temp + site - who'")
    )
    assert "Observed: y." in output
    model = em.load_model("results/data/model.json")
    assert f"0 to 1 temp {model.transition.coefficients[0, 1, 1]:.2f} " in output
    assert "1 to 0 site[T.wood]" in output
    assert "0 to 0" not in output
    # The states lie so far apart that each row's is as good as known.
    left = (FRAME.y > 4 + 0.8 * FRAME.temp).shift(2).eq(False)
    stay = 1 / model.transition_at(FRAME[left])[:, 0, 1].mean()
    assert float(output.split("─ 0 ")[1].split()[1]) == pytest.approx(stay, abs=0.02)


def test_the_regressions_of_several_families_share_a_table(emlab):
    FRAME.to_csv("data.csv", index=False)
    output = emlab(
        "fit data.csv --regression 'y + site ~ temp' --emission gaussian,categorical --states 1",
        draws=True,
    )
    slope = np.polyfit(FRAME.temp, FRAME.y, 1)[0]
    assert re.search(rf"0 y – temp {slope:.2f}.* 0 site wood temp ", words(output))
    assert "site open" not in words(output)


def test_separation_is_a_finding_and_no_warning(emlab):
    frame = FRAME.assign(site=np.where((FRAME.y < 0) & (FRAME.site == "open"), "den", "field"))
    frame.to_csv("data.csv", index=False)
    output = emlab(
        "fit data.csv --columns y --model mixture --states 2 --starts 2 --membership site"
    )
    assert "! Perfect separation:" in output
    assert "site[T.field] (membership, 1)" in words(output)
    assert "Warning" not in output


def test_choosing_among_orders_and_covariance_types(emlab):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2)) + 6 * (rng.random((300, 1)) < 0.5)
    pd.DataFrame(x, columns=["a", "b"]).to_csv("data.csv", index=False)
    line = "fit data.csv --columns a,b --model mixture --starts 3 --out o --covariance"
    assert "2 states with spherical covariance" in words(
        emlab(f"{line} full,spherical --states 1-2")
    )
    assert "2 (full)" in Path("o/report.html").read_text("utf-8")
    assert "try more" not in words(emlab(f"{line} full,spherical --states 2"))
    assert json.loads(Path("o/model.json").read_text())["model"]["covariance_type"] == "spherical"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--columns is missing"),
        ("--columns y --transition tmep", "no column 'tmep', which a formula reads. Did you mean"),
        ("--columns y --transition gappy", "line 7, column 'gappy': the empty cell is a missing"),
        ("--columns y --transition day", "line 3, column 'day'"),
        ("--columns y --transition y", "both observed and in a formula"),
        ("--columns y --regression 'temp ~ site'", "has temp on its left"),
        ("--columns y --transition 'exit()'", "runs no code"),
        ("--columns y --membership temp", "--membership applies to --model mixture"),
        ("--columns y --model mixture --start temp", "--start applies to a chain"),
        ("--columns y --transition temp --stationary", "--stationary needs"),
        ("--columns y --shared temp", "--shared names terms of"),
        ("--columns y --lags -1", "lags is -1"),
        ("--columns y --covariance round", "choose among full"),
    ],
)
def test_a_mistake_is_one_message_and_writes_nothing(emlab, options, message):
    days = pd.date_range("2020-01-01", periods=len(FRAME))
    FRAME.assign(gappy=FRAME.temp.drop(5), day=days).to_csv("data.csv", index=False)
    assert message in emlab(f"fit data.csv --states 2 {options}", 2)
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


def test_apply_names_the_line_of_a_new_category_and_an_absent_column(emlab):
    FRAME.to_csv("data.csv", index=False)
    emlab("fit data.csv --columns y --states 2 --transition site --starts 1 --out fit")
    FRAME.replace({"site": {"wood": "Wood"}})[3:].to_csv("new.csv", index=False)
    line = 2 + FRAME.site[4:].eq("wood").argmax() + 1
    assert f"line {line}, column 'site': 'Wood' cannot be used" in emlab("apply fit new.csv", 2)
    FRAME.drop(columns="site").to_csv("new.csv", index=False)
    assert "has no column 'site', which a formula reads" in emlab("apply fit new.csv", 2)


def test_an_exposure_gives_rates(emlab):
    Path("data.csv").write_text("cases,people at risk\n3,100\n9,250\n0,50\n")
    emlab(
        "fit data.csv --emission poisson --exposure 'people at risk' --states 1 --out fit",
        draws=True,
    )
    rate = np.exp(em.load_model("fit/model.json").emission.coefficients.item())
    assert rate == pytest.approx(12 / 400)
    assert "Exposure: people at risk." in Path("fit/report.html").read_text("utf-8")
    total = poisson.logpmf([3, 9, 0], [3, 7.5, 1.5]).sum()
    assert f"is −{-total:.2f}," in words(emlab("apply fit data.csv"))


def test_simulate_takes_its_covariates_from_a_file(emlab):
    # State 1 is as good as certain where it is warm, and state 0 where it is not.
    logit = em.Logit("~ 0 + temp", [[0.0], [1e4]])
    em.Mixture(logit, em.Poisson([1.0, 9.0]), ["n"]).save("model.json")
    assert "give --covariates" in emlab("simulate model.json", 2)
    Path("days.csv").write_text("day;temp\nMon;1,5\nTue;-2,5\nWed;0,5\n")
    assert "drop --length" in emlab("simulate model.json --covariates days.csv --length 2", 2)
    emlab("simulate model.json --covariates days.csv --sequences 2 --out drawn.csv")
    drawn = pd.read_csv("drawn.csv")
    assert list(drawn) == ["sequence", "step", "temp", "n", "state"]
    assert drawn.temp.tolist() == [1.5, -2.5, 0.5] * 2
    assert drawn.state.tolist() == [1, 0, 1] * 2
