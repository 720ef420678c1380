"""Drawing is most of a report's cost, and a test of its words can do without."""

import pytest

from emlab.report.page.document import Picture


@pytest.fixture
def undrawn_figures(monkeypatch):
    """A figure keeps its panels, to be drawn on demand."""
    from emlab.report.study import charts, comparison
    from emlab.report.study.sections import monotonicity, order, recovery

    def outline(name, title, caption, panels, legend, *_, **__):
        return Picture(name, title, caption, "", b"", panels, legend)

    for module in charts, comparison, monotonicity, order, recovery:
        monkeypatch.setattr(module, "small_multiples", outline)
