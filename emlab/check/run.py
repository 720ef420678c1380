"""Run the check: choose the backends, judge each case against the record, keep what failed."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from emlab.arguments import did_you_mean
from emlab.backends import Backend, backend_names
from emlab.backends.extensions import EXTENSIONS
from emlab.backends.plain import METHODS
from emlab.backends.programs.program import Program
from emlab.backends.programs.watch import watched
from emlab.backends.support import covers, family_of
from emlab.check.case import Case, load_case, save_case
from emlab.check.compare import compare
from emlab.check.deviations import DEVIATIONS, Deviation
from emlab.check.known import Weakness, load_weaknesses
from emlab.check.result import Outcome, Result, Status
from emlab.check.shrink import shrink
from emlab.check.subjects import Subject, as_entry, is_plain
from emlab.check.suite import TIERS, Patterns, listed, matches, suite
from emlab.study.errors import StudyError
from emlab.study.variants import Variant

TIMEOUT = 120.0  # seconds for each reply of a program

Progress = Callable[[Result], None]


@dataclass(frozen=True)
class _Job:
    """What each backend is put through."""

    cases: Sequence[Case]
    probes: Sequence[Deviation]
    weaknesses: Sequence[Weakness]
    timeout: float
    failures: Path | None = None
    progress: Progress = lambda result: None
    whole_suite: bool = False


def run_check(
    names: Sequence[Subject] = (),
    seed: int = 0,
    tiers: Sequence[str] = TIERS,
    pattern: Patterns = "*",
    known: Sequence[Path] = (),
    failures: Path | None = None,
    progress: Progress = lambda result: None,
    timeout: float = TIMEOUT,
) -> Outcome:
    """Check the named backends, or all that are installed. Failing inputs go to `failures`."""
    probes = [d for d in DEVIATIONS if "defaults" in tiers and matches(d.name, pattern)]
    cases = suite(seed, tiers, pattern)
    for text in listed(pattern):
        if not any(
            matches(name, text) for name in [c.name for c in cases] + [d.name for d in probes]
        ):
            raise StudyError(f"No case's name contains {text!r}, so nothing would be compared.")
    whole_suite = "*" in listed(pattern) and "core" in tiers
    job = _Job(cases, probes, load_weaknesses(known), timeout, failures, progress, whole_suite)
    return replace(_check(names, job), seed=seed)


def replay(
    path: Path,
    names: Sequence[Subject] = (),
    known: Sequence[Path] = (),
    timeout: float = TIMEOUT,
) -> Outcome:
    """Check a saved case again, on the named backends or else on the one that failed it."""
    case, backend, plain = load_case(path)
    # Opening a file must not run whatever code it names.
    if not names and not plain:
        raise StudyError(
            f"{path} was saved from {backend}, which its name alone does not describe. Add the "
            "--config, --python or --command with which it was checked."
        )
    if not names and ":" in backend:
        raise StudyError(f"{path} was saved from {backend}. Add --backend {backend} to run that.")
    return _check(names or [backend], _Job([case], [], load_weaknesses(known), timeout))


def _check(names: Sequence[Subject], job: _Job) -> Outcome:
    variants = {repr(variant): variant for variant in map(as_entry, names or backend_names())}
    backends = [(variant, variant.backend()) for variant in variants.values()]
    results: list[Result] = []
    notes: list[str] = []
    for variant, backend in backends:
        with watched(job.timeout):
            obstacle = _obstacle(variant, backend, asked=bool(names))
        if obstacle:
            results.append(obstacle)
            continue
        label, own = _label(variant, backend), []
        with backend.threads(1):  # on cases this small, a busy machine makes a pool crawl
            for result in _examine(variant, backend, job):
                own.append(result)
                job.progress(result)
        # One that takes none of a few chosen cases is no fault, unless it was asked for by name.
        if (names or job.whole_suite) and (note := _too_little(own)):
            own.append(Result(label, backend.version(), "", "", "error", note=note))
        results += own
        if job.whole_suite:
            notes += _misspelt(label, backend, job.cases)
        if names:
            notes += _lacking(label, backend)
    return Outcome(results, notes=notes)


def _misspelt(label: str, backend: Backend, cases: Sequence[Case]) -> Iterator[str]:
    """A misspelt entry would otherwise go unchecked, among the many cases that are unsupported."""
    families = {family_of(case.model.emission) for case in cases}
    for what, entries, known in [
        ("model", backend.models, ["hmm", "mixture"]),
        ("family", backend.families or (), sorted(families)),
        ("extension", backend.extensions, list(EXTENSIONS)),
    ]:
        for entry in entries:
            inner = entry.removeprefix("mixture/")  # Any family can be a mixture's components.
            if not any(covers(inner, other) for other in known):
                hint = did_you_mean(entry.lower(), known)
                yield f"{label} lists the {what} {entry!r}, which no case has. {hint}".strip()


def _lacking(label: str, backend: Backend) -> Iterator[str]:
    """A method under another name is never called, and the rest would pass without it."""
    checked = ("log_likelihood", "posterior", "viterbi", "em")
    absent = [operation for operation in checked if operation not in backend.operations]
    if absent:
        names = [METHODS[operation] for operation in absent] if backend.is_plain() else absent
        yield f"{label} has no {' or '.join(names)}, so that was not checked."


def _label(variant: Variant, backend: Backend) -> str:
    """Its name in the table: the config's, if that gives it one."""
    return backend.name if variant.name == variant.library else variant.name


def _too_little(results: Sequence[Result]) -> str:
    """Why a backend's results cannot count as a pass, if they cannot."""
    core = [result for result in results if result.tier == "core"]
    if not any(result.compared for result in results):
        reason = results[0].note if results else "it has no case in this selection"
        return f"Nothing was compared: {reason}."
    if core and not any(result.compared for result in core):
        reasons = list(dict.fromkeys(result.note for result in core))
        return f"It took no core case, and the others alone prove little: {'; '.join(reasons[:3])}."
    return ""


def _obstacle(variant: Variant, backend: Backend, asked: bool) -> Result | None:
    """Why the backend cannot be checked at all, if it cannot."""
    if not backend.installed():
        status: Status = "error" if asked else "unavailable"
        note = f"It is not installed. To install it: {backend.remedy()}"
        return Result(_label(variant, backend), None, "", "", status, note=note)
    try:
        backend.load()
    except Exception as error:
        note = f"It is installed, but importing it raised {type(error).__name__}: {error}"
        if isinstance(backend, Program):
            note = f"It does not start. {error}"
        return Result(_label(variant, backend), backend.version(), "", "", "error", note=note)
    return None


def _examine(variant: Variant, backend: Backend, job: _Job) -> Iterator[Result]:
    version = backend.version()
    for route_name, route in backend.routes().items():
        label = route_name.replace(backend.name, _label(variant, backend), 1)
        for case in job.cases:
            with watched(job.timeout) as watch:
                result = judge(label, version, route, case, job.weaknesses, route_name)
                if result.status == "differs" and job.failures is not None:
                    path = job.failures / (re.sub(r"\W+", "-", f"{label} {case.name}") + ".json")
                    small, difference = shrink(route, case, result.differences[0])
                    path = save_case(small, path, variant.name, str(difference), is_plain(variant))
                    result = replace(result, reproducer=str(path))
            yield result
            if watch.fault and watch.fault.status == "timeout" and result.status == "differs":
                note = f"Its other cases were left out; --timeout gives it longer. {watch.fault}"
                yield Result(label, version, "", "", "error", note=note)
                return
    if not variant.names_a_program:  # The probes call the library in this process.
        for probe in job.probes:
            if probe.library == variant.library:
                yield replace(probe.show(version), backend=_label(variant, backend))


def judge(
    label: str,
    version: str | None,
    backend: Backend,
    case: Case,
    weaknesses: Sequence[Weakness],
    library: str | None = None,
) -> Result:
    """Compare a backend on one case, and set what differs against the weaknesses on record.

    Those of its `library` count too, where a config has given it another label.
    """
    began = time.perf_counter()
    found = compare(backend, case)
    names = label, library or label
    on_record = [w for w in weaknesses if any(w.applies(n, version, case.name) for n in names)]
    new = tuple(d for d in found.differences if not any(w.covers(d) for w in on_record))
    seen = [w for w in on_record if any(map(w.covers, found.differences))]
    gone = [
        f"No longer seen. {w}"
        for w in on_record
        if w not in seen and w.is_expected(version) and set(w.quantities) & set(found.compared)
    ]
    status: Status
    if not found.compared:
        status, notes = "unsupported", [found.declined]
    elif new:
        status, notes = "differs", [f"The case: {case.about}"] if case.tier == "hard" else []
    elif seen:
        status, notes = "known", [str(seen[0]), *gone]
    else:
        status, notes = "gone" if gone else "agrees", gone
    return Result(
        *(label, version, case.tier, case.name, status, found.compared),
        differences=new or found.differences,
        note=" ".join(notes),
        seconds=time.perf_counter() - began,
    )
