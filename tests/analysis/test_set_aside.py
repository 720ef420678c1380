"""The report of `emlab fit` says which fits were set aside for their spikes."""

from pathlib import Path

import pandas as pd

import emlab as em


def test_a_fit_with_spikes_is_marked_and_not_chosen(emlab):
    scores = [1] * 28 + [2] * 72 + [3] * 72 + [4] * 28
    pd.DataFrame({"score": scores}).to_csv("data.csv", index=False)
    output = emlab(
        "fit data.csv --columns score --emission gaussian --model mixture --states 1,4 --out out"
    )
    assert em.load_model("out/model.json").n_states == 1
    assert "Set aside:" in output
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "set aside" in page
    assert "Due to spikes" in page
