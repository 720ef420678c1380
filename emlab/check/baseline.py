"""Run a stored study again, and report what has changed since."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, PositiveInt

from emlab.check.result import Difference, Outcome, Result, Status
from emlab.study import statistics
from emlab.study.config import Study
from emlab.study.errors import StudyError
from emlab.study.pairing import pair_problems
from emlab.study.record import StudyInfo
from emlab.study.results import load_config, load_details, load_info, load_results
from emlab.study.runner import run_study
from emlab.study.store import connect, read_trials
from emlab.study.validation import read_config, validate

SLOWDOWN = 1.5
# A change counts from here: absolute for the parameter error, and otherwise relative.
_TOLERANCES = {
    "log_likelihood": {"float64": 1e-8, "float32": 1e-4},
    "elbo": {"float64": 1e-8, "float32": 1e-4},
    "parameter_error": {"float64": 1e-6, "float32": 1e-2},
}
_COMPARED = ("log_likelihood", "parameter_error", "monotonicity", "failures")
_TRIAL = ["backend", "cell", "replicate"]
# Under any other key of a config, text with a colon is taken to name code.
_TEXT_KEYS = ("title", "description", "name", "data", "labels", "folder")


def check_baseline(
    folder: Path, names: Sequence[str] = (), config_file: Path | None = None
) -> Outcome:
    """Rerun the study in `folder`, which is left as it is, for all its backends or for `names`.

    The stored config is rerun only if it names no code. Otherwise it must come from `config_file`.
    """
    info, old = _read_whole(folder)
    config = _restricted(_from_file(config_file) if config_file else _stored(folder), names)
    if not config_file and (code := [name for name in _code_in(config) if name not in names]):
        raise StudyError(
            f"The study in {folder} runs {code[0]}, and stored results never run the code that "
            "they name. Add --config with the study's config file."
        )
    if old.empty:
        raise StudyError(f"{folder} holds no finished trial. Complete it with `emlab run` first.")
    new_info, new = _rerun(config, info)
    outcome = compare_runs(info, old, new_info, new)
    if slower := {(r.backend, r.case) for r in outcome.results if _is_slower(r)}:
        # A busy moment slows every repeat alike, which no test within one run can see.
        config = _restricted(config, sorted({backend for backend, _ in slower}))
        second = compare_runs(info, old, *_rerun(config, info)).results
        passing = slower - {(r.backend, r.case) for r in second if _is_slower(r)}
        results = [_cleared(r) if (r.backend, r.case) in passing else r for r in outcome.results]
        outcome = replace(outcome, results=results)
    if names:  # A backend that was asked for by name must be installed, whatever the baseline had.
        results = [
            replace(r, status="error") if r.status == "unavailable" else r for r in outcome.results
        ]
        outcome = replace(outcome, results=results)
    return outcome


def compare_runs(
    old_info: StudyInfo, old: pd.DataFrame, new_info: StudyInfo, new: pd.DataFrame
) -> Outcome:
    """A result for each backend at each grid point. The tables need a column `timings`."""
    old, new = pair_problems([old, new], [old_info, new_info])
    # The copy joins up the many separate columns, about which pandas would otherwise warn.
    pairs = old.merge(new, on=_TRIAL, suffixes=("_old", "")).copy()
    before, now = old_info.provenance, new_info.provenance
    was, are = ({"python": p["python"], **p["versions"]} for p in (before, now))
    changed = [
        f"{name} {was.get(name, 'absent')} to {version}"
        for name, version in are.items()
        if was.get(name) != version
    ]
    notes = [f"Versions changed: {', '.join(changed)}." if changed else "No version has changed."]
    same_machine = (pairs["machine_old"] == pairs["machine"]) & (before["cores"] == now["cores"])
    pairs["timed"] = same_machine & (pairs["threads_old"] == pairs["threads"])
    if (~pairs["timed"] & (pairs["status_old"] == "ok") & (pairs["status"] == "ok")).any():
        notes.append(
            f"Time is not judged across machines. The baseline ran on {before['machine']} "
            f"({before['cores']} usable); this is {now['machine']} ({now['cores']} usable)."
        )
    if redrawn := int((pairs["problem_old"] != pairs["problem"]).sum()):
        notes.append(f"{redrawn} trials no longer get the baseline's data or true parameters.")
    if len(pairs) < len(new):
        notes.append(
            f"{len(new) - len(pairs)} trials are not compared, since the baseline lacks them. It "
            "is unfinished, or of another config."
        )
    if dropped := int(old["backend"].isin(new["backend"]).sum()) - len(pairs):
        notes.append(f"{dropped} of the baseline's trials are no longer in the config.")
    groups = pairs.groupby(["backend", "cell"], sort=False)
    versions = {backend.name: backend.version for backend in new_info.backends}
    level = statistics.LEVEL / max(len(groups), 1)
    results = [_judge(b, versions[b], cell, trials, level) for (b, cell), trials in groups]
    return Outcome(results, notes=notes)


class _Provenance(BaseModel):
    """What the check reads of a stored study's provenance."""

    python: str
    versions: dict[str, str | None]
    machine: str
    cores: int
    jobs: PositiveInt


def _read_whole(folder: Path) -> tuple[StudyInfo, pd.DataFrame]:
    """The description and the trials. Damage must show now, not after a rerun that takes hours."""
    remedy = "Restore the folder, or make a new baseline with `emlab run`."

    def refuse(damage: str) -> None:
        # A report can do without one trial. A check would let a regression in it pass.
        raise StudyError(f"{damage} {remedy}")

    try:
        with connect(folder) as db:
            list(read_trials(db, refuse))
        info, trials = load_info(folder), _trials(folder)
        _Provenance.model_validate(info.provenance, strict=True)
        load_config(folder)
        pair_problems([trials], [info])
    except StudyError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
        raise StudyError(f"The study in {folder} is damaged. {remedy}") from None
    return info, trials


def _stored(folder: Path) -> dict[str, Any]:
    """With every shorthand written out, so that `_code_in` reads what a run would."""
    return validate(Study, load_config(folder)).model_dump()


def _from_file(path: Path) -> dict[str, Any]:
    """A config that `run_study` takes from any working directory."""
    study, _ = read_config(path)
    config = study.model_dump()
    config["backends"] = [entry.seen_from(path.parent).model_dump() for entry in study.backends]
    for scenario in config["scenario"]:
        if data := scenario["data"]:
            data["path"] = str((path.parent / data["path"]).resolve())
    return config


def _code_in(value: Any, key: str = "") -> Iterator[str]:
    """The programs, and the `module:name` of all else, that a part of a config would run."""
    if isinstance(value, dict):
        if key == "backends" and (value.get("python") or value.get("command")):
            yield f"a program for {value.get('name')!r}"
        for inner_key, inner in value.items():
            if inner_key not in _TEXT_KEYS:
                yield from _code_in(inner, inner_key)
    elif isinstance(value, list):
        for item in value:
            yield from _code_in(item, key)
    elif isinstance(value, str) and ":" in value and key != "backends":
        yield value


def _trials(folder: Path) -> pd.DataFrame:
    table = load_results(folder)
    benchmarks = table.loc[table["operation"] != "fit", "key"]
    repeats = {key: details.timings for key, details in load_details(folder, benchmarks)}
    table["timings"] = [repeats.get(row.key) or [row.seconds] for row in table.itertuples()]
    return table


def _rerun(config: dict[str, Any], info: StudyInfo) -> tuple[StudyInfo, pd.DataFrame]:
    with TemporaryDirectory() as scratch:
        run_study(config, scratch, jobs=info.provenance["jobs"])
        return load_info(scratch), _trials(Path(scratch))


def _restricted(config: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    if not names:
        return config
    for name in names:
        if not any(name in (b["name"], b["library"]) for b in config["backends"]):
            stored = ", ".join(b["name"] for b in config["backends"])
            raise StudyError(f"The baseline has no backend {name!r}. It has {stored}.")
    backends = [b for b in config["backends"] if b["name"] in names or b["library"] in names]
    kept = [b["name"] for b in backends]
    scenarios = [
        {**scenario, "backends": entrants}
        for scenario in config["scenario"]
        if (entrants := [name for name in scenario["backends"] or kept if name in kept])
    ]
    return {**config, "backends": backends, "scenario": scenarios}


def _judge(backend: str, version: str | None, cell: str, trials: Any, level: float) -> Result:
    labels = backend, version, "baseline", cell
    was_ok, is_ok = trials["status_old"] == "ok", trials["status"] == "ok"
    absent = ["unavailable", "unsupported"]
    message = trials["message"].iloc[0]
    if (trials["status"] == "unavailable").all():
        ran = not trials["status_old"].isin(absent).all()
        return Result(*labels, "error" if ran else "unavailable", note=message)
    if trials["status_old"].isin(absent).all():
        return Result(*labels, "unsupported", note=message or "The baseline has no result for it.")
    both = trials[was_ok & is_ok]
    differences, notes = list(_changed_numbers(both)), []
    if len(broken := trials[was_ok & ~is_ok]):
        first = broken.iloc[0]
        detail = f"{_share(broken, trials)} ran before, and now end as {first['status']}."
        differences.insert(0, Difference("failures", "changed", f"{detail} {first['message']}"))
    if len(mended := trials[~was_ok & is_ok]):
        notes.append(f"{_share(mended, trials)} no longer fail.")
    if len(falling := both[both["monotone_old"] & ~both["monotone"]]):
        detail = f"{_share(falling, both)} now fall, by up to {falling['largest_fall'].max():.3g}."
        differences.append(Difference("monotonicity", "changed", detail))
    if len(rising := both[~both["monotone_old"] & both["monotone"]]):
        notes.append(f"{_share(rising, both)} no longer fall.")
    ratio = _time_ratio(both[both["timed"]])
    if ratio.differs_from(0.0, level) and abs(ratio.value) >= math.log(SLOWDOWN):
        factor, (lower, upper) = math.exp(ratio.value), np.exp(ratio.interval())
        detail = f"It takes {factor:.2f} times as long (95% interval {lower:.2f} to {upper:.2f})."
        if factor > 1:
            differences.append(Difference("time", "changed", detail, factor, SLOWDOWN))
        else:
            notes.append(detail)
    status: Status = "differs" if differences else "gone" if notes else "agrees"
    compared = _COMPARED if was_ok.any() else ()
    return Result(*labels, status, compared, tuple(differences), " ".join(notes))


def _share(some: pd.DataFrame, whole: pd.DataFrame) -> str:
    return f"{len(some)} of {len(whole)} trials"


def _changed_numbers(both: pd.DataFrame) -> Iterator[Difference]:
    for column, tolerances in _TOLERANCES.items():
        old, new = both[f"{column}_old"], both[column]
        scale = 1 if column == "parameter_error" else np.maximum(old.abs(), both["n_observations"])
        change = (new - old).abs() / scale
        # A change from an infinity, or to no number at all, has no size, and must count anyway.
        change = change.mask(change.isna() & old.notna() & (new != old), np.inf)
        if len(moved := both[change > both["precision_old"].map(tolerances).astype(float)]):
            at = change[moved.index].idxmax()
            detail = (
                f"It moved in {_share(moved, both)}, most in replicate {both['replicate'][at]}: "
                f"from {old[at]:.10g} to {new[at]:.10g}."
            )
            tolerance = tolerances[both["precision_old"][at]]
            yield Difference(column, "changed", detail, float(change[at]), tolerance)


def _time_ratio(both: pd.DataFrame) -> statistics.Estimate:
    """The log of new time over old: from paired replicates or, if they are few, from repeats."""
    if len(both) >= 3:
        return statistics.mean(np.log(both["seconds"] / both["seconds_old"]))
    old, new = (
        statistics.mean(np.log([seconds for repeats in both[column] for seconds in repeats]))
        for column in ("timings_old", "timings")
    )
    error = math.hypot(old.error, new.error)
    return statistics.Estimate(new.value - old.value, error, min(old.draws, new.draws))


def _is_slower(result: Result) -> bool:
    return any(difference.quantity == "time" for difference in result.differences)


def _cleared(result: Result) -> Result:
    rest = tuple(d for d in result.differences if d.quantity != "time")
    status: Status = "differs" if rest else "gone" if result.note else "agrees"
    return replace(result, status=status, differences=rest)
