"""Which trials of different runs were given the same problem.

Two environments can compute true parameters that differ in their last digits. No hash of the
numbers survives that, since rounding them only moves the fault to the edges of the rounding. So
problems are matched on how they were made, and their numbers are compared with a tolerance.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd

from emlab.study.config import FORMULA_AXES, listed
from emlab.study.record import StudyInfo
from emlab.study.seeds import digest

_RECIPE = [
    *("scenario", "replicate", "model", "emission", "covariance_type", "states", "features"),
    *("separation", "band", "sequences", "length", "ragged", "missing", "outliers"),
    *("fit_states", "fit_emission", "fit_covariance_type"),
]
_FORMULAS = [*FORMULA_AXES, "effect", "ends", *(f"fit_{axis}" for axis in FORMULA_AXES)]
_PARAMETER_TOLERANCE = 1e-12
_LIKELIHOOD_TOLERANCE = 1e-7


def pair_problems(tables: Sequence[pd.DataFrame], infos: Sequence[StudyInfo]) -> list[pd.DataFrame]:
    """The runs' tables, with `problem` equal across them exactly where the problem is the same.

    The data of a user's file, generator or model is already named by its content, and keeps that.
    """
    met: dict[str, list[tuple[str, Any, float]]] = defaultdict(list)
    paired = []
    for number, (table, info) in enumerate(zip(tables, infos, strict=True)):
        scenarios = {scenario["name"]: scenario for scenario in info.config.get("scenario", [])}
        taken = {name for problems in met.values() for name, _, _ in problems}
        names = {}
        for problem, row in table.groupby("problem").first().to_dict("index").items():
            scenario = scenarios.get(row["scenario"], {})
            if scenario.get("generator") or "emission" not in (
                scenario.get("truth") or scenario.get("random") or {}
            ):
                continue
            # The likelihood of the data under the truth shows whether both came out the same.
            truth, score = scenario["truth"], row["true_log_likelihood"]
            candidates = met[_recipe(row, scenario, info.config)]
            for name, other_truth, other_score in candidates:
                if _is_close(truth, other_truth) and not _contradict(score, other_score):
                    names[problem] = name
                    break
            else:
                names[problem] = digest(problem, number) if problem in taken else problem
                candidates.append((names[problem], truth, score))
        paired.append(table.assign(problem=[names.get(name, name) for name in table["problem"]]))
    return paired


def _recipe(row: dict[str, Any], scenario: dict[str, Any], config: dict[str, Any]) -> str:
    """All that decides a simulated problem, apart from true parameters given in the config."""
    random = scenario["random"] or {}
    stay = random.get("stay", [None])
    if len(stay) > 1:  # Format 1 has no column for it, but a cell's name lists what varies.
        stay = [float(part[5:]) for part in row["cell"].split(", ") if part.startswith("stay=")]
    fit = config["fit"] | scenario["fit"]
    formulas = {name: row[name] for name in _FORMULAS if not pd.isna(row.get(name))}
    return digest(
        {name: _as_float(value) for name, value in formulas.items()},
        [scenario.get("covariates") or None, random.get("shared"), fit.get("shared")],
        [max(listed(fit.get("lags") or 0)), fit.get("structure")],
        [None if pd.isna(row[name]) else _as_float(row[name]) for name in _RECIPE],
        [config["seed"], scenario["outlier_size"], fit["options"]],
        [random.get("model"), random.get("options"), stay],
        [bool(random.get("redraw")), row.get("stationary") in (True,)],
        row.get("fit_method") == "variational",
    )


def _as_float(value: Any) -> Any:
    """A column of whole numbers becomes floats in a table where one of them is missing."""
    return value if isinstance(value, str) else float(value)


def _contradict(score: float, other: float) -> bool:
    """A benchmark has no score, and then contradicts nothing."""
    return abs(score - other) > _LIKELIHOOD_TOLERANCE * max(abs(score), 1.0)


def _is_close(one: Any, other: Any) -> bool:
    """Whether two values from a config are equal up to rounding error."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_is_close(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_is_close, one, other))
    if isinstance(one, int | float) and isinstance(other, int | float):
        return math.isclose(one, other, rel_tol=_PARAMETER_TOLERANCE, abs_tol=1e-16)
    return one == other
