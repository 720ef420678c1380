"""model.json: a model file that also names its columns and its states."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from emlab.emissions import Emission
from emlab.models import Model, load_model


@dataclass(frozen=True)
class NamedModel:
    model: Model
    columns: tuple[str, ...]  # empty for a model saved from Python
    states: tuple[str, ...]

    def save(self, path: Path) -> None:
        """The names go beside the model, where `load_model` passes over them."""
        self.model.save(path)
        names = {"columns": self.columns, "states": self.states}
        document = json.loads(path.read_bytes()) | names
        path.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")


def model_file(path: Path) -> Path:
    """A fit's folder stands for the model in it."""
    return path / "model.json" if path.is_dir() else path


def load_named(path: Path) -> NamedModel:
    model, document = load_model(path), json.loads(path.read_bytes())

    def names(key: str, count: int) -> tuple[str, ...]:
        if (given := document.get(key)) is None:
            return ()
        texts = isinstance(given, list) and all(isinstance(name, str) for name in given)
        if not texts or not len(given) == len(set(given)) == count:
            raise ValueError(f"{path}: {key} must be a list of {count} different names")
        return tuple(given)

    states = names("states", model.n_states) or tuple(map(str, range(model.n_states)))
    return NamedModel(model, names("columns", model.emission.n_features), states)


def alphabets(emission: Emission) -> list[tuple[Any, ...] | None]:
    """For each column its symbols, or None if it holds numbers."""
    own: Any = emission
    if emission.name == "categorical":
        return [own.labels or tuple(range(own.n_symbols))]
    if parts := emission.parts_by_prefix():
        return [a for part in parts.values() if isinstance(part, Emission) for a in alphabets(part)]
    return [None] * emission.n_features
