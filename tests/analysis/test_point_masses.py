"""Steps and angles from the command line."""

from pathlib import Path

import pandas as pd
from numpy.testing import assert_allclose

import emlab as em

STEPS = em.Inflated([[0.3, 0.7], [0.02, 0.98]], em.Gamma([1.0, 3.0], [5.0, 1.0]))
TURNS = em.VonMises([3.1, 0.0], [1.0, 4.0])
TRUTH = em.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], em.Independent([STEPS, TURNS]))


def test_fit_apply_and_simulate(emlab):
    x = TRUTH.sample(300, seed=0)[0]
    pd.DataFrame(x, columns=["step", "angle"]).to_csv("track.csv", index=False)
    emlab(
        "fit track.csv --columns step,angle --emission gamma,von-mises --zero-mass step "
        "--states 2 --starts 2 --out out",
        draws=True,
    )
    fitted, expected = em.load_model("out/model.json"), em.run_em(TRUTH, x).model
    assert_allclose(fitted.emission.parts[0].shares, expected.emission.parts[0].shares, atol=1e-3)
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "step exactly 0" in page
    assert "are circular" in page
    assert "gamma and von Mises emissions" in page

    emlab("simulate out/model.json --length 200 --out new.csv")
    emlab("apply out/model.json new.csv --out applied")
    rows = pd.read_csv("applied/states.csv")
    assert (rows.step == 0).any()
    assert (rows.state == rows.decoded_state).mean() > 0.9
