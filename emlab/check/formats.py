"""A run of the check as a summary table, as JSON, as JUnit XML and as Markdown."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any
from xml.etree import ElementTree

from emlab.check.result import Outcome, Result
from emlab.escaping import markdown

FORMAT_VERSION = 1
_COUNTED = ("agrees", "differs", "known", "gone", "unsupported")


def _grouped(results: Iterable[Result], *fields: str) -> dict[tuple[Any, ...], list[Result]]:
    groups: dict[tuple[Any, ...], list[Result]] = {}
    for result in results:
        groups.setdefault(tuple(getattr(result, f) for f in fields), []).append(result)
    return groups


def summary(outcome: Outcome) -> list[list[str]]:
    """A header, then the number of cases of each status for each backend and tier."""
    rows = [["backend", "version", "tier", *_COUNTED]]
    for (backend, version, tier), group in _grouped(
        outcome.results, "backend", "version", "tier"
    ).items():
        counts = Counter(result.status for result in group)
        numbers = [str(counts.get(status, "")) for status in _COUNTED]  # type: ignore[call-overload]
        rows.append([backend, version or "not installed", tier or "not checked", *numbers])
    return rows


def conclusion(outcome: Outcome) -> str:
    counts = Counter(result.status for result in outcome.results)
    compared = sum(bool(result.compared) for result in outcome.results)
    if outcome.exit_status == 2:
        cause = "Something could not be checked" if counts["error"] else "Nothing was compared"
        return f"{cause}, so this is not a pass."
    if outcome.exit_status == 1:
        return f"Differences in {counts['differs']} of {compared} cases."
    known = f", apart from known weaknesses in {counts['known']}" if counts["known"] else ""
    return f"No difference in {compared} {'case' if compared == 1 else 'cases'}{known}."


def as_json(outcome: Outcome) -> str:
    """Strict JSON: an error that is not finite is null."""
    results = [asdict(result) for result in outcome.results]
    for difference in (d for result in results for d in result["differences"]):
        if difference["error"] is not None and not math.isfinite(difference["error"]):
            difference["error"] = None
    head = {"format": FORMAT_VERSION, "exit_status": outcome.exit_status, "seed": outcome.seed}
    content = {**head, "conclusion": conclusion(outcome), "notes": outcome.notes}
    return json.dumps({**content, "results": results}, indent=1, allow_nan=False) + "\n"


def as_junit(outcome: Outcome) -> str:
    """A test suite for each backend. Known weaknesses and unsupported cases are skipped tests."""
    tags = {"differs": "failure", "error": "error", "agrees": None, "gone": "system-out"}
    results = list(outcome.results)
    if outcome.exit_status == 2 and all(result.status != "error" for result in results):
        results.append(Result("emlab", None, "", "", "error", note=conclusion(outcome)))
    root = ElementTree.Element("testsuites", name="emlab check")
    for (backend,), group in _grouped(results, "backend").items():
        counts = Counter(tags.get(result.status, "skipped") for result in group)
        suite = ElementTree.SubElement(root, "testsuite", name=backend, tests=str(len(group)))
        for key, counted in [("failures", "failure"), ("errors", "error"), ("skipped", "skipped")]:
            suite.set(key, str(counts[counted]))
        for result in group:
            case = ElementTree.SubElement(suite, "testcase", classname=backend)
            case.attrib.update(name=result.case or "available", time=f"{result.seconds:.3f}")
            if tag := tags.get(result.status, "skipped"):
                child = ElementTree.SubElement(case, tag)
                child.text = result.explanation()
                if tag != "system-out":
                    child.set("message", child.text)
    ElementTree.indent(root)
    text = ElementTree.tostring(root, encoding="unicode")
    # XML cannot carry control characters, which a backend's own error message might hold.
    return '<?xml version="1.0" encoding="utf-8"?>\n' + re.sub(r"[\0-\10\13-\37]", "", text) + "\n"


def _table(rows: list[list[str]]) -> str:
    def line(cells: list[str]) -> str:
        return f"| {' | '.join(markdown(' '.join(cell.split())) for cell in cells)} |"

    return "\n".join([line(rows[0]), "|---" * len(rows[0]) + "|", *map(line, rows[1:])])


def as_markdown(outcome: Outcome) -> str:
    """The summary, the cases beside the backends, and the evidence for all that is not right."""
    seed = "" if outcome.seed is None else f" Seed {outcome.seed}."
    parts = ["# emlab check", f"{conclusion(outcome)}{seed}", _table(summary(outcome))]
    if outcome.notes:
        parts.append(_table([["note"], *([note] for note in outcome.notes)]))
    suite = [result for result in outcome.results if result.tier in ("core", "hard")]
    if backends := list(dict.fromkeys(result.backend for result in suite)):
        rows = [["case", *backends]]
        for (case,), group in _grouped(suite, "case").items():
            if shown := {r.backend: r.status for r in group if r.status != "unsupported"}:
                rows.append([case, *(shown.get(backend, "–") for backend in backends)])
        key = "A dash is a case that the backend does not support. One that none does is left out."
        parts += ["## Cases", key, _table(rows)]
    notable = [r for r in outcome.results if r.status not in ("agrees", "unsupported")]
    for (backend,), group in _grouped(notable, "backend").items():
        rows = [[result.case, result.status, result.explanation()] for result in group]
        parts += [f"## {markdown(backend)}", _table([["case", "status", "evidence"], *rows])]
    return "\n\n".join(parts) + "\n"
