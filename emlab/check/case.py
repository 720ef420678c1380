"""One input of the check, and the file that keeps it for a replay."""

import itertools
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from emlab.backends.native import as_arguments
from emlab.backends.programs.messages import with_nulls
from emlab.backends.variational.belief import Belief
from emlab.files import write_atomically
from emlab.models import Model, model_from_dict
from emlab.referee.lattice import Lattice
from emlab.study.data import Dataset
from emlab.study.errors import StudyError
from emlab.variational.priors import check_conjugate

FORMAT_VERSION = 1
MAX_FILE_BYTES = 50_000_000
MAX_STEPS = 10_000

Tier = Literal["core", "hard"]
Planned = tuple[str, Callable[[], "Case"]]  # a case's name, and what draws it if it is chosen


@dataclass(frozen=True, eq=False)
class Case:
    name: str  # such as "hmm/gaussian/diag/ragged" or "hard/offset"
    tier: Tier
    about: str
    model: Model  # where the likelihood, posteriors and path are compared, and EM starts
    x: np.ndarray
    lengths: np.ndarray
    n_steps: int  # EM updates to compare
    unique_update: bool = True  # if not, any valid update that raises the likelihood will do
    covariates: pd.DataFrame | None = None
    method: Literal["em", "variational"] = "em"

    @cached_property
    def start(self) -> Any:
        """Where the updates begin: at the model, or for variational Bayes at a `Belief` near it."""
        return self.model if self.method == "em" else Belief.near(self.model, self.x, self.lengths)

    @cached_property
    def data(self) -> Dataset:
        return Dataset(self.x, self.lengths, covariates=self.covariates)

    @cached_property
    def keywords(self) -> dict[str, Any]:
        """What a backend gets beside the model, `x` and `lengths`."""
        return self.data.keywords(self.model)

    def lattice(self, model: Model | None = None) -> Lattice:
        """The referee's, for the case's model or another."""
        return self._lattice if model is None or model is self.model else self.data.lattice(model)

    @cached_property
    def _lattice(self) -> Lattice:
        return self.data.lattice(self.model)

    def of_rows(self, sequences: list[np.ndarray]) -> "Case":
        """The case with other sequences, each given as the numbers of its rows."""
        rows, lengths = np.concatenate(sequences), np.array(list(map(len, sequences)))
        frame = (
            None if self.covariates is None else self.covariates.take(rows).reset_index(drop=True)
        )
        return replace(self, x=self.x[rows], lengths=lengths, covariates=frame)

    def joined(self) -> "Case":
        """The case with its sequences end to end as one."""
        return replace(self, lengths=np.array([len(self.x)]))

    @property
    def sequences(self) -> list[np.ndarray]:
        """The numbers of each sequence's rows."""
        return self.split(np.arange(len(self.x)))

    def split(self, rows: np.ndarray) -> list[np.ndarray]:
        """`x`, or anything else with a row for each observation, as one array a sequence."""
        return np.split(rows, np.cumsum(self.lengths)[:-1])


def save_case(case: Case, path: Path, backend: str, failure: str, plain: bool = True) -> Path:
    """Write a case with the backend that failed it, and return where. A missing value is null.

    A backend is not `plain` if it had options, an interpreter or a command. Those are never saved.
    No other file is replaced: if the name is taken, it gets a number.
    """
    content = {
        "emlab_check_case": FORMAT_VERSION,
        "backend": backend,
        "plain": plain,
        "failure": failure,
        **{k: getattr(case, k) for k in ("name", "tier", "about", "n_steps", "unique_update")},
        "method": case.method,
        "model": case.model.to_dict(),
        "lengths": case.lengths.tolist(),
        "x": with_nulls(case.x),
    }
    if case.covariates is not None:
        content["covariates"] = {
            name: with_nulls(np.array(c)) for name, c in case.covariates.items()
        }
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
    path.parent.mkdir(parents=True, exist_ok=True)
    text = ("{\n" + ",\n".join(lines) + "\n}\n").encode()
    numbered = (path.with_stem(f"{path.stem}-{n}") for n in itertools.count(2))
    place = path
    while os.path.lexists(place) and not (place.is_file() and place.read_bytes() == text):
        place = next(numbered)
    write_atomically(place, text)
    return place


def load_case(path: Path) -> tuple[Case, str, bool]:
    """The case in a file that `save_case` wrote, the backend that it names, and `plain`."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise StudyError(f"{path} is larger than the {MAX_FILE_BYTES:,} bytes a case may take.")
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        if (version := content["emlab_check_case"]) != FORMAT_VERSION:
            raise ValueError(f"its format is {version!r}, which needs a newer emlab")
        return _case_from(content), str(content["backend"]), content.get("plain", True) is True
    except json.JSONDecodeError as error:
        raise StudyError(f"Cannot replay {path}, which is not JSON: {error}.") from None
    except KeyError as error:
        raise StudyError(f"{path} is not a case saved by emlab check: it lacks {error}.") from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise StudyError(f"Cannot replay {path}: {str(error).rstrip('.')}.") from None


def _case_from(content: dict[str, Any]) -> Case:
    model, n_steps = model_from_dict(content["model"]), content["n_steps"]
    if content["tier"] not in ("core", "hard"):
        raise ValueError('tier must be "core" or "hard"')
    if n_steps not in range(MAX_STEPS + 1):
        raise ValueError(f"n_steps must be a whole number from 0 to {MAX_STEPS:,}")
    if not isinstance(content["unique_update"], bool):
        raise ValueError("unique_update must be true or false")
    if (method := content.get("method", "em")) not in ("em", "variational"):
        raise ValueError('method must be "em" or "variational"')
    if method == "variational":
        check_conjugate(model)
    x = np.array(content["x"], dtype=np.float64)
    columns = content.get("covariates")
    frame = None if columns is None else pd.DataFrame(dict(columns))
    # This names whatever is wrong with the data.
    model.log_likelihood(*as_arguments(x, content["lengths"], frame))
    lengths = np.array(content["lengths"], dtype=np.int64)
    if lengths.sum() != len(x):
        raise ValueError(f"lengths add up to {lengths.sum()}, but x has {len(x)} rows")
    like = model.sample(1, 0, None if frame is None else frame.dropna()[:1])[0]
    x = x.reshape(len(x), *like.shape[1:]).astype(x.dtype if np.isnan(x).any() else like.dtype)
    labels = str(content["name"]), content["tier"], str(content["about"])
    return Case(*labels, model, x, lengths, int(n_steps), content["unique_update"], frame, method)
