"""An `emlab` for an environment that has none: the real adapters, over models that hold arrays.

An adapter reads a model's parameters and builds new models, and computes nothing with either. So
it runs unchanged on these. They check nothing; emlab checks each model that comes back to it.
"""

import importlib
import importlib.util
import inspect
import sys
from contextlib import nullcontext
from types import ModuleType
from typing import Any, ClassVar, Self

import numpy as np

from .environment import EMLAB

_FAMILIES: dict[str, type["Emission"]] = {}
_NEEDS_EMLAB = (
    "{} needs emlab itself, which this environment lacks. Install it there, or do without: a "
    "backend can still read a model's parameters and build new models"
)


class Holder:
    """Named fields: arrays of parameters, settings, and other holders."""

    signature: ClassVar[inspect.Signature]

    def __init__(self, *arguments: Any, **named: Any) -> None:
        bound = self.signature.bind(*arguments, **named)
        bound.apply_defaults()
        vars(self).update({name: _held(name, value) for name, value in bound.arguments.items()})

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(_NEEDS_EMLAB.format(f"{type(self).__name__}.{name}"))

    def parameters(self) -> dict[str, np.ndarray]:
        blocks = {name: v for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        for field, value in vars(self).items():
            for prefix, inner in _inside(field, value):
                blocks |= {prefix + name: block for name, block in inner.parameters().items()}
        return blocks

    def with_parameters(self, blocks: dict[str, Any]) -> Self:
        if unknown := blocks.keys() - self.parameters().keys():
            raise ValueError(f"{min(unknown)} is not one of {', '.join(self.parameters())}")
        fields = {name: blocks.get(name, value) for name, value in vars(self).items()}
        for field, value in vars(self).items():
            changed = []
            for prefix, inner in _inside(field, value):
                own = [name for name in inner.parameters() if prefix + name in blocks]
                changed.append(inner.with_parameters({n: blocks[prefix + n] for n in own}))
            if changed:
                fields[field] = changed[0] if isinstance(value, Holder) else changed
        return type(self)(**fields)

    def factors(self) -> list[tuple[str, "Holder"]]:
        return [pair for field, value in vars(self).items() for pair in _inside(field, value)]

    def evolve(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)

    def to_dict(self) -> dict[str, Any]:
        return {name: _plain(value) for name, value in vars(self).items() if value is not None}

    @property
    def _first(self) -> Any:
        return next(value for value in vars(self).values() if not isinstance(value, Design))


class Design:
    """A formula and its terms. Its matrices come ready-made, with the covariates."""

    def __init__(self, entries: dict[str, Any]) -> None:
        self._entries, self.formula = entries, entries["formula"]
        self.terms, self.variables = tuple(entries["terms"]), tuple(entries["variables"])

    def to_dict(self) -> dict[str, Any]:
        return self._entries


def _held(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        if name in ("design", "formula"):
            return Design(value)
        return Logit(**value) if "formula" in value else _emission_from_dict(value)
    if name in ("shared_terms", "typical", "allowed"):  # They are no parameters.
        return value if value is None else tuple(value)
    if name == "parts":
        return tuple(_held("part", part) for part in value)
    if name == "labels" or isinstance(value, Holder) or np.ndim(value) == 0:
        return value
    return np.array(value, dtype=np.float64)


def _inside(field: str, value: Any) -> list[tuple[str, Holder]]:
    """The holders in a field, each with the prefix of its blocks' names."""
    if field == "parts":
        return [(f"parts[{i}].", part) for i, part in enumerate(value)]
    prefix = "" if field == "emission" else f"{field}."
    return [(prefix, value)] if isinstance(value, Holder) else []


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.tolist()
    return value.to_dict() if isinstance(value, Holder | Design) else value


class Emission(Holder):
    name: ClassVar[str]

    def __init__(self, *arguments: Any, **named: Any) -> None:
        """As in emlab, the parameters of a single column may leave out their last axes."""
        super().__init__(*arguments, **named)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                kind = self.covariance_type if name == "covariances" else name
                n_axes = {"full": 3, "spherical": 1, "dof": 1}.get(kind, 2)
                if name == "coefficients" and value.ndim == 2:
                    value = value[:, None]
                vars(self)[name] = value.reshape(value.shape + (1,) * (n_axes - value.ndim))

    @property
    def n_states(self) -> int:
        return self.parts[0].n_states if self.name == "independent" else len(self._first)

    @property
    def n_features(self) -> int:
        match self.name:
            case "categorical" | "categorical_regression" | "inflated":
                return 1
            case "mixture":
                return self.components.n_features
            case "independent":
                return sum(part.n_features for part in self.parts)
        return self._first.shape[1]

    @property
    def designs(self) -> tuple[Design, ...]:
        own = (self.design,) if "design" in vars(self) else ()
        return own + tuple(design for _, inner in self.factors() for design in inner.designs)

    @property
    def lags(self) -> int:
        return max([vars(self).get("lags", 0), *(inner.lags for _, inner in self.factors())])

    @property
    def options(self) -> dict[str, Any]:
        match self.name:
            case _ if "design" in vars(self):
                return self._regression_options()
            case "categorical" if self.labels is None:
                return {"n_symbols": self.probabilities.shape[1]}
            case "mixture":
                own = {"n_components": self.mixing.shape[1], "components": self.components.name}
                return own | self.components.options
            case "inflated":
                masses = {"zero_mass": self.zero_mass, "one_mass": self.one_mass}
                return {"base": self.base.name} | masses | self.base.options
            case "independent":
                shapes = [{"emission": p.name, "n_features": p.n_features} for p in self.parts]
                return {"parts": [s | p.options for s, p in zip(shapes, self.parts, strict=True)]}
        return {k: v for k, v in vars(self).items() if not isinstance(v, np.ndarray) and v}

    def _regression_options(self) -> dict[str, Any]:
        settings = {"regression": self.design.formula, "shared": list(self.shared_terms)}
        settings |= {name: vars(self).get(name) for name in ("lags", "exposure", "covariance_type")}
        if self.name == "categorical_regression":
            settings["n_symbols"] = self.coefficients.shape[1]
        return {name: value for name, value in settings.items() if value}

    def to_dict(self) -> dict[str, Any]:
        return {"emission": self.name} | super().to_dict()


class Model(Holder):
    @property
    def n_states(self) -> int:
        first = self._first
        return len(first.coefficients if isinstance(first, Logit) else first)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | self.emission.to_dict()


def _signature(fields: list[str], defaults: dict[str, Any]) -> inspect.Signature:
    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    return inspect.Signature(
        [inspect.Parameter(name, kind, default=defaults.get(name, empty)) for name in fields]
    )


class Logit(Holder):
    signature = _signature(["formula", "coefficients", "allowed"], {"allowed": None})

    @property
    def design(self) -> Design:
        return self.formula


class HMM(Model):
    kind, is_chain = "hmm", True
    signature = _signature(["start", "transition", "emission", "ends"], {"ends": None})

    def parameters(self) -> dict[str, np.ndarray]:
        """As in emlab, any ends are the last column of the block `transition`."""
        blocks = super().parameters()
        if self.ends is not None:
            blocks["transition"] = np.column_stack([self.transition, blocks.pop("ends")])
        return blocks

    def with_parameters(self, blocks: dict[str, Any]) -> Self:
        if self.ends is None or "transition" not in blocks:
            return super().with_parameters(blocks)
        rows = np.asarray(blocks["transition"])
        moved = super().with_parameters(blocks | {"transition": rows[:, :-1]})
        return moved.evolve(ends=rows[:, -1])


class Mixture(Model):
    kind, is_chain = "mixture", False
    signature = _signature(["weights", "emission"], {})


def _emission_from_dict(entries: dict[str, Any]) -> Emission:
    if entries["emission"] not in _FAMILIES:
        raise ValueError(_NEEDS_EMLAB.format(f"The family {entries['emission']}"))
    return _FAMILIES[entries["emission"]](**{k: v for k, v in entries.items() if k != "emission"})


def model_from_dict(entries: dict[str, Any]) -> Model:
    cls, rest = Mixture if "weights" in entries else HMM, dict(entries)
    own = {n: rest.pop(n) for n in cls.signature.parameters if n != "emission" and n in rest}
    return cls(**own, emission=rest)


def define_families(signatures: dict[str, Any]) -> dict[str, type[Emission]]:
    """Make a class for each family that emlab has described. Returns them by the class's name."""
    for name, given in signatures.items():
        attributes = {"name": name, "signature": _signature(given["fields"], given["defaults"])}
        _FAMILIES[name] = type(given["class"], (Emission,), attributes)
    return {cls.__name__: cls for cls in _FAMILIES.values()}


def install(signatures: dict[str, Any]) -> None:
    """From now on `import emlab` gives these, and `emlab.backends` the study's own files."""
    models = {"HMM": HMM, "Mixture": Mixture, "Logit": Logit}
    package = _module("emlab", __path__=[str(EMLAB)], **models, **define_families(signatures))
    vars(package).update(
        models=_module("emlab.models", Model=Model, model_from_dict=model_from_dict, **models),
        family=_module("emlab.family", family=_FAMILIES.__getitem__, Emission=Emission),
    )
    sys.meta_path.insert(0, _EngineBar())
    # emlab has checked the options already, and limits threads through environment variables too.
    if not importlib.util.find_spec("annotated_types"):
        _module("annotated_types", Ge=lambda bound: None)
    if not importlib.util.find_spec("threadpoolctl"):
        _module("threadpoolctl", threadpool_limits=nullcontext)


class _EngineBar:
    """Turns an import of emlab's engine into a message that says what is wrong."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        package, *parts = name.split(".")
        if package == "emlab" and parts[0] not in ("backends", "arguments", "importing"):
            raise ImportError(_NEEDS_EMLAB.format(name))


def _module(name: str, **contents: Any) -> ModuleType:
    def missing(attribute: str) -> None:
        raise AttributeError(_NEEDS_EMLAB.format(f"{name}.{attribute}"))

    module = sys.modules[name] = ModuleType(name)
    vars(module).update(contents, __getattr__=missing)
    return module
