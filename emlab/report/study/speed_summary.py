"""A benchmark's scorecard and findings."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

from emlab.report.page.document import Cell, Finding, Table
from emlab.report.page.tables import Columns, tabulate
from emlab.report.page.text import MISSING, count, duration, listing, size, times
from emlab.report.study.ratios import (
    HMMS,
    MIXTURES,
    OPERATIONS,
    SMALL,
    SMALL_INPUTS,
    UPDATES,
    Headline,
    Ratio,
    headline,
    on_most_threads,
    threads_label,
)

_FASTEST = "the fastest peer"
_SHORT_NAMES = {"em": "EM", "variational": "Variational"}


class _Row(NamedTuple):
    group: str
    against: str
    operation: str


def by_native_backend(ratios: list[Ratio]) -> dict[str, list[Ratio]]:
    names = dict.fromkeys(ratio.ours.backend for ratio in ratios)
    return {name: [r for r in ratios if r.ours.backend == name] for name in names}


def ratio_cell(ratio: Ratio, note: str = "") -> Cell:
    text = times(ratio.value) if ratio.ours.status == "ok" else ratio.ours.status.replace("_", " ")
    remark = "a loss" if ratio.lost else "within noise" if ratio.level else ""
    return Cell(text, ", ".join(filter(None, [note, remark])), tone="bad" if ratio.lost else "")


def _headlines(ratios: list[Ratio]) -> dict[_Row, dict[str, Headline]]:
    """By row, then by thread setting.

    Every shape counts among the HMMs or the mixtures, and small inputs get rows of their own too.
    Those and sampling are also set against hmmlearn, the library that most people would otherwise
    call. Where it is the fastest peer throughout, one row says both.
    """
    order = product((HMMS, MIXTURES, SMALL_INPUTS), (_FASTEST, "hmmlearn"), OPERATIONS)
    found: dict[_Row, list[Ratio]] = {_Row(*row): [] for row in order}
    for ratio in ratios:
        operation, known = ratio.ours.operation, ratio.against("hmmlearn")
        for group in [ratio.group, SMALL_INPUTS] if ratio.small else [ratio.group]:
            found[_Row(group, _FASTEST, operation)].append(ratio)
            if known and (group == SMALL_INPUTS or operation == "sample"):
                found[_Row(group, "hmmlearn", operation)].append(known)
    rows = {}
    for row, shapes in found.items():
        twin = found[row._replace(against="hmmlearn")] if row.against == _FASTEST else []
        if [ratio.peer for ratio in shapes] != [ratio.peer for ratio in twin]:
            settings = dict.fromkeys(ratio.ours.threads for ratio in shapes)
            rows[row] = {s: headline(r for r in shapes if r.ours.threads == s) for s in settings}
    return rows


def speed_scorecard(ours: str, ratios: list[Ratio]) -> Table:
    rows = _headlines(ratios)

    def thread_columns(threads: str) -> Columns[_Row]:
        def mean(row: _Row) -> Cell | str:
            if (line := rows[row].get(threads)) is None:
                return MISSING
            finished = sum(ratio.value > 0 for ratio in line.ratios)
            return Cell(times(line.mean), count(finished, "shape"))

        def worst(row: _Row) -> Cell | str:
            line = rows[row].get(threads)
            return ratio_cell(line.worst, line.worst.ours.shape) if line else MISSING

        label = threads_label(threads)
        return {f"Geometric mean, {label}": mean, f"Worst shape, {label}": worst}

    columns: Columns[_Row] = {
        "Shapes": lambda row: Cell(row.group, f"against {row.against}"),
        "Operation": lambda row: OPERATIONS[row.operation],
    }
    for threads in dict.fromkeys(ratio.ours.threads for ratio in ratios):
        columns = {**columns, **thread_columns(threads)}
    note = (
        f"Each ratio is a peer's time over that of {ours}, so under 1× is a loss. The peer is "
        "chosen anew for each shape and operation, at its fastest verified setting on as many "
        f"threads or fewer. Inputs under {SMALL:,} observations count among the HMMs, and are "
        "shown again by themselves."
    )
    return tabulate(f"Speed of {ours}, relative to its peers", rows, columns, note, 2, False)


def speed_digest(ours: str, ratios: list[Ratio]) -> Table:
    """The scorecard's geometric means alone, in a table that fits 80 characters."""
    lines: dict[tuple[str, str, str], dict[str, Headline]] = {}
    for row, by_threads in _headlines(ratios).items():
        for threads, line in by_threads.items():
            lines.setdefault((row.group, row.against, threads), {})[row.operation] = line

    def mean(operation: str, key: tuple[str, str, str]) -> Cell | str:
        if (line := lines[key].get(operation)) is None:
            return MISSING
        if any(ratio.lost for ratio in line.ratios):
            return Cell(f"!{times(line.mean)}", tone="bad")
        return times(line.mean)

    columns: Columns[tuple[str, str, str]] = {
        "Shapes": lambda key: "Small" if key[0] == SMALL_INPUTS else key[0],
        "Peer": lambda key: "fastest" if key[1] == _FASTEST else key[1],
        "Threads": lambda key: key[2],
        **{name: partial(mean, op) for op, name in (OPERATIONS | _SHORT_NAMES).items()},
    }
    note = (
        f"Geometric means of a peer's time over that of {ours}; ! marks a loss on at least one "
        f"shape. Small: those of the HMMs on under {SMALL:,} observations."
    )
    return tabulate(f"Speed of {ours}, relative to its peers", lines, columns, note, 3)


def speed_findings(ours: str, ratios: list[Ratio]) -> Iterator[Finding]:
    rows = _headlines(ratios)
    for row in [row for row in rows if row.operation in UPDATES] or list(rows)[:1]:
        line = headline(on_most_threads(r for each in rows[row].values() for r in each.ratios))
        if not line.mean > 0:
            continue
        worst = line.worst
        level = all(ratio.level for ratio in line.ratios)
        pace = "is level with" if level else f"runs at {times(line.mean)} the speed of"
        shapes = count(sum(ratio.value > 0 for ratio in line.ratios), "shape")
        name, peer = f"“{worst.ours.shape}”", worst.peer.backend
        scope = f"Geometric mean of {shapes}; the worst is {name}: {ratio_cell(worst).text}"
        if len(line.ratios) == 1:
            scope = f"One shape, {name},"
        settings = list(dict.fromkeys(threads_label(r.ours.threads) for r in line.ratios))
        threads = f"On {settings[0]}."
        if len(settings) > 1:
            threads = f"Each shape on the most threads that it ran on: {listing(settings)}."
        detail = f"{threads} {scope} against {peer}."
        if unfinished := sum(not ratio.value > 0 for ratio in line.ratios):
            detail += f" The mean lacks {count(unfinished, 'shape')} that {ours} did not finish."
        yield Finding(
            f"{row.group}, {OPERATIONS[row.operation]}: {ours} {pace} {row.against}.",
            detail,
            warning=unfinished > 0 or (line.mean < 1 and not level),
        )
    yield _losses(ours, ratios)
    yield from _memory(ours, ratios)


def _memory(ours: str, ratios: list[Ratio]) -> Iterator[Finding]:
    measured = [r for r in ratios if r.ours.peak_memory >= 0 and r.peer.peak_memory >= 0]
    if not measured:
        return
    top = max(measured, key=lambda r: (r.ours.n_observations, r.ours.peak_memory))
    # A peer may have several runs. The dict keeps the last, which is its leanest.
    runs = sorted((t for t in top.rivals if t.peak_memory >= 0), key=lambda t: -t.peak_memory)
    peers = {timing.backend: timing.peak_memory for timing in runs}
    yield Finding(
        f"Peak memory: {ours} adds {size(top.ours.peak_memory)} on the largest shape measured.",
        f"That is “{top.ours.shape}” ({OPERATIONS[top.ours.operation]}, "
        f"{threads_label(top.ours.threads)}), where "
        f"{listing(f'{peer} adds {size(added)}' for peer, added in peers.items())}.",
        warning=top.ours.peak_memory > min(peers.values()),
    )


def _losses(ours: str, ratios: list[Ratio]) -> Finding:
    lost = [ratio for ratio in ratios if ratio.lost]
    level = f"Too close to call: {sum(ratio.level for ratio in ratios):,}."
    if not lost:
        return Finding(f"{ours} loses none of {count(len(ratios), 'timed comparison')}.", level)
    worst = headline(lost).worst
    outcome = duration(worst.ours.seconds.median) if worst.ours.status == "ok" else "no answer"
    return Finding(
        f"{ours} loses {len(lost):,} of {count(len(ratios), 'timed comparison')}.",
        f"They go to {listing(dict.fromkeys(ratio.peer.backend for ratio in lost))}. The worst is "
        f"“{worst.ours.shape}” ({OPERATIONS[worst.ours.operation]}, "
        f"{threads_label(worst.ours.threads)}): {outcome} against "
        f"{duration(worst.peer.seconds.median)}. {level}",
        warning=True,
    )
