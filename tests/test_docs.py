"""The Python examples of these pages run, each page from top to bottom in an empty folder."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/method.md",
        "docs/models.md",
        "docs/formulas.md",
        "docs/inference.md",
        "docs/default-fit.md",
        "docs/own-models.md",
        "docs/streams.md",
        "docs/large-data.md",
        "docs/regression.md",
        "docs/variational.md",
        "docs/covariates.md",
        "docs/worked-examples.md",
    ],
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    text = (ROOT / page).read_text(encoding="utf-8")
    examples = list(re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    assert examples, f"{page} has no Python example"
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for example in examples:
        padding = "\n" * text.count("\n", 0, example.start(1))  # So that a failure shows its line.
        exec(compile(padding + example[1], str(ROOT / page), "exec"), names)
