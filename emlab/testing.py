"""The cases of `emlab check` as pytest tests of your own backend.

from emlab.testing import backend_tests

test_baum_welch = backend_tests(MyBackend)
"""

import warnings
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path

from emlab.backends import Backend, get_backend
from emlab.check.case import Case
from emlab.check.compare import compare, is_offered
from emlab.check.known import load_weaknesses
from emlab.check.run import judge
from emlab.check.suite import Patterns, suite

__all__ = ["backend_tests"]

_File = str | PathLike[str]


def backend_tests(
    backend: Backend | type[Backend] | str,
    seed: int = 0,
    tiers: Sequence[str] = ("core", "hard"),
    pattern: Patterns = "*",
    known: _File | Sequence[_File] = (),
) -> Callable[..., None]:
    """A parametrised test with a case for each problem whose model the backend supports.

    Assign it to a name that starts with `test_`. A known weakness is an expected failure. A
    backend that is not installed, or that takes no core case, raises ValueError at collection.
    """
    import pytest

    if isinstance(backend, str):
        backend = get_backend(backend)
    subject = backend() if isinstance(backend, type) else backend
    if not subject.installed():
        raise ValueError(f"{subject.name} is not installed. To install it: {subject.remedy()}")
    routes, version = subject.routes(), subject.version()
    files = [known] if isinstance(known, str | PathLike) else known
    weaknesses = load_weaknesses(map(Path, files))
    if not (cases := suite(seed, tiers, pattern)):
        raise ValueError(f"No case's name contains {pattern!r}, so nothing would be tested.")
    parameters = [
        pytest.param(label, case, id=case.name if len(routes) == 1 else f"{label}-{case.name}")
        for case in cases
        for label, route in routes.items()
        if is_offered(route, case)
    ]
    if not parameters:
        raise ValueError(f"{subject.name} supports none of the cases, so nothing would be tested.")

    core = [case for case in cases if case.tier == "core"]
    with subject.threads(1):
        # A backend may turn a case down only once it runs, and then all would be skipped.
        if core and not any(compare(subject, case).compared for case in core):
            raise ValueError(f"{subject.name} takes no core case, and the others prove little.")

    @pytest.mark.parametrize(("label", "case"), parameters)
    def test(label: str, case: Case) -> None:
        with subject.threads(1):
            result = judge(label, version, routes[label], case, weaknesses)
        if result.status == "differs":
            pytest.fail(result.explanation(), pytrace=False)
        if result.status == "known":
            pytest.xfail(result.explanation())
        if result.status == "unsupported":
            pytest.skip(result.note)
        if result.status == "gone":
            warnings.warn(result.note, stacklevel=1)

    return test
