import pytest

from emlab.report import write_report
from tests.report.stores import HOSTILE, fit, store, timed, trial
from tests.report.undrawn import undrawn_figures  # noqa: F401


@pytest.fixture(scope="session")
def full_report(tmp_path_factory):
    """A folder whose report has every section, and markup wherever a user can write."""
    theirs = f"hmmlearn {HOSTILE}"
    rows = [
        fit(
            backend,
            r,
            error=(1 + r) / n**0.5,
            scenario=HOSTILE,
            point=f", length={n}",
            n_observations=n,
            cramer_rao=2 / n**0.5,
            coverage=1 - r / 8,
            n_intervals=8,
            trace=[-130.0, -99.0 if backend == theirs else -101.0, -100.0],
        )
        for n in (100, 400)
        for backend in ("native", theirs)
        for r in range(3)
    ]
    rows += [fit("native", scenario="long " * 40)]
    rows += [
        trial(theirs, scenario="long " * 40, status="failed", message=f"/home/ann/a.py {HOSTILE}")
    ]
    rows += [timed("native", HOSTILE, 2.0, peak_memory=10**8), timed(theirs, HOSTILE, 1.0)]
    folder = store(
        tmp_path_factory.mktemp("report"),
        rows,
        title=HOSTILE,
        description=HOSTILE,
        config_text=f'# ```\n# {HOSTILE}\npath = "/home/ann/data.csv"\n',
        provenance={"cpu": "Some CPU", "host": "anns-laptop", "versions": {"numpy": "2.0"}},
    )
    write_report([folder], folder, latex=True)
    return folder
