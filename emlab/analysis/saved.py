"""model.json: a model file that also names its states."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from emlab.family import Emission
from emlab.models import Model, load_model
from emlab.models.files import write_model_file


@dataclass(frozen=True)
class NamedModel:
    model: Model
    states: tuple[str, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        """Empty for a model that was fitted to an array."""
        return self.model.columns or ()

    @property
    def covariates(self) -> list[str]:
        """The columns that its formulas read."""
        return list(dict.fromkeys(name for own in self.model.designs for name in own.variables))

    def save(self, path: Path) -> None:
        """The states' names go beside the model, where `load_model` passes over them."""
        write_model_file(path, self.model.to_dict(), self.model.columns, states=self.states)


def model_file(path: Path) -> Path:
    """A fit's folder stands for the model in it."""
    return path / "model.json" if path.is_dir() else path


def load_named(path: Path) -> NamedModel:
    model = load_model(path)
    names = json.loads(path.read_bytes()).get("states", list(map(str, range(model.n_states))))
    texts = isinstance(names, list) and all(isinstance(name, str) for name in names)
    if not texts or not len(names) == len(set(names)) == model.n_states:
        raise ValueError(f"{path}: states must be a list of {model.n_states} different names")
    return NamedModel(model, tuple(names))


def alphabets(emission: Emission) -> list[tuple[Any, ...] | None]:
    """For each column its symbols, or None if it holds numbers."""
    return [emission.labels_of(column) for column in range(emission.n_features)]
