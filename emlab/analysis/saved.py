"""model.json: a model file that also names its states, and says how its data were read."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from emlab.family import Emission
from emlab.models import Model, load_model
from emlab.models.files import read_model_file, write_model_file


@dataclass(frozen=True)
class NamedModel:
    model: Model
    states: tuple[str, ...]
    reading: dict[str, Any] = field(default_factory=dict)  # See `Source.reading`.

    @property
    def columns(self) -> tuple[str, ...]:
        """Empty for a model that was fitted to an array."""
        return self.model.columns or ()

    @property
    def covariates(self) -> list[str]:
        """The columns that its formulas read."""
        return list(dict.fromkeys(name for own in self.model.designs for name in own.variables))

    @property
    def has_own_names(self) -> bool:
        """Whether the states go by other names than their numbers."""
        return self.states != tuple(map(str, range(len(self.states))))

    def save(self, path: Path) -> None:
        """All else goes beside the model, where `load_model` passes over it."""
        beside = {"states": self.states} | ({"reading": self.reading} if self.reading else {})
        write_model_file(path, self.model.to_dict(), self.model.columns, **beside)


def model_file(path: Path) -> Path:
    """A fit's folder stands for the model in it."""
    return path / "model.json" if path.is_dir() else path


def load_named(path: Path) -> NamedModel:
    if not path.is_file():
        raise ValueError(f"{path} does not exist; give a model.json, or the folder of a fit")
    model, document = load_model(path), read_model_file(path)
    names = document.get("states", list(map(str, range(model.n_states))))
    if not _are_texts(names) or not len(names) == len(set(names)) == model.n_states:
        raise ValueError(f"{path}: states must be a list of {model.n_states} different names")
    reading = document.get("reading", {})
    if not isinstance(reading, dict) or not all(
        _are_texts(value if name == "missing" else [value]) for name, value in reading.items()
    ):
        raise ValueError(f"{path}: reading must hold options as text, and missing a list of texts")
    return NamedModel(model, tuple(names), reading)


def _are_texts(values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)


def alphabets(emission: Emission) -> list[tuple[Any, ...] | None]:
    """For each column its symbols, or None if it holds numbers."""
    return [emission.labels_of(column) for column in range(emission.n_features)]
