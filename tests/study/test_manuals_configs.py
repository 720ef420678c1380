"""The manual's configs run, with one replicate. A fragment is first made into a whole study."""

import tomllib

import pytest

from tests.manual import PAGES, blocks

# test_own_methods.py runs that page's configs, and test_docs.py those of the other two.
RUN_ELSEWHERE = {"docs/own-methods.md", "docs/running.md", "docs/check.md"}
CONFIGS = [
    pytest.param(page, block.text, id=f"{page}:{block.lines_above}")
    for page in PAGES
    if page not in RUN_ELSEWHERE
    for block in blocks(page, "toml")
]
SCENARIO = {"name": "a", "length": 50, "random": {"emission": "poisson", "states": 2}}


@pytest.mark.parametrize(("page", "config"), CONFIGS)
def test_the_config_runs(page, config, run_here, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    counts = "".join(f"{'ab'[row // 20]},{row % 3 + 8 * (row // 5 % 2)}\n" for row in range(40))
    (tmp_path / "counts.csv").write_text("site,count\n" + counts)

    study = {"backends": ["native"], "scenario": [SCENARIO]} | tomllib.loads(config)
    study["replicates"] = 1
    study["fit"] = {"search": False, "audit": False, "max_iter": 3} | study.get("fit", {})
    # The programs and interpreters that this page names are the reader's own.
    expected = {"ok", "unavailable"} if page == "docs/programs.md" else {"ok"}
    assert set(run_here(study).status) == expected
