"""Finding a family by its name, and making one of its emissions."""

from importlib import import_module
from typing import Any

from emlab.arguments import check_arguments, whole
from emlab.data.dataset import Data
from emlab.data.sheet import shortened
from emlab.data.values import Raw
from emlab.family.base import FAMILIES, Emission
from emlab.family.inputs import Unlearnt

MAX_LAGS = 1000

_REGRESSION_OPTIONS = ("regression", "lags", "shared", "exposure")


def families() -> dict[str, type[Emission]]:
    """Every family, by name. Their regressions, which need covariates, are not listed."""
    import_module("emlab.emissions")  # The built-in ones register themselves as they are imported.
    return {name: cls for name, cls in sorted(FAMILIES.items()) if not cls.regression_of}


def family(name: Any) -> type[Emission]:
    """The family, or the regression, of that name."""
    choices = families()
    if not isinstance(name, str) or name not in FAMILIES:
        given = "missing" if name is None else shortened(repr(name))
        raise ValueError(f"emission is {given}; choose one of {', '.join(choices)}")
    return FAMILIES[name]


def emission_from_dict(entries: dict[str, Any]) -> Emission:
    """The inverse of `Emission.to_dict`."""

    def built(value: Any) -> Any:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return [built(item) for item in value]
        return emission_from_dict(value) if isinstance(value, dict) else value

    cls = family(entries.get("emission"))
    arguments = {
        name: value if name == "design" else built(value)
        for name, value in entries.items()
        if name != "emission"
    }
    check_arguments(cls, arguments, f"a {cls.name} emission")
    return cls(**arguments)


def template_of(raw: Raw, name: Any, n_states: int, options: dict[str, Any]) -> Emission:
    """The template of a family, with its options and its number of columns checked."""
    if name == "independent" and options.get("parts") is None and _regression_options(options):
        options = options | template_of(raw, name, n_states, {}).options
    name, options = _spelt_out(name, options, raw.shape[1])
    cls = family(name)
    check_arguments(cls.template, options, f"a {name} emission", skip=2)
    if cls.fixed_features not in (None, raw.shape[1]):
        raise ValueError(
            f"x has {raw.shape[1]} columns for a {name} emission, which takes {cls.fixed_features}"
        )
    if name != "independent" and isinstance(formula := options.get("regression"), Unlearnt):
        options = options | {"regression": formula.learnt(raw, options.get("lags", 0))}
    return cls.template(raw, n_states, **options)


def template_for(data: Data, name: Any, n_states: int, options: dict[str, Any]) -> Emission:
    """`template_of` these data, with a value that it refuses named as the user knows it."""
    return data.read_by(template_of, name, n_states, _beside(options, data))


def _beside(options: dict[str, Any], data: Data) -> dict[str, Any]:
    """The options, with the data beside each formula in them, so that it can learn its columns."""
    if isinstance(options.get("parts"), list | tuple):
        options = _handed_down(options)
        parts = [_beside(p, data) if isinstance(p, dict) else p for p in options["parts"]]
        return options | {"parts": parts}
    if _has_terms(options):
        formula = _regression_options(options).get("regression", "~ 1")
        return options | {"regression": Unlearnt(formula, data)}
    return options


def _handed_down(options: dict[str, Any]) -> dict[str, Any]:
    """With the options of a regression moved to each of the `parts` that does not set its own."""
    asked = _regression_options(options)

    def with_asked(part: Any) -> Any:
        own = part if isinstance(part, dict) else {"emission": part}
        has_opted_out = asked.keys() & own.keys() and not _has_terms(asked | own)
        return own if has_opted_out else asked | own

    rest = {key: value for key, value in options.items() if key not in _REGRESSION_OPTIONS}
    return rest | {"parts": [with_asked(part) if asked else part for part in options["parts"]]}


def _has_terms(options: dict[str, Any]) -> bool:
    """Whether the options ask for a regression. `shared` only says something about one."""
    return bool(_regression_options(options).keys() - {"shared"})


def _regression_options(options: dict[str, Any]) -> dict[str, Any]:
    """Those options of a regression that ask for something, as None and no lags do not."""
    asked = {key: options[key] for key in _REGRESSION_OPTIONS if options.get(key) is not None}
    if "lags" in asked and not whole("lags", asked["lags"], 0, MAX_LAGS):
        del asked["lags"]
    if isinstance(asked.get("shared"), list | tuple) and not asked["shared"]:
        del asked["shared"]
    return asked


def draw_of(
    name: Any,
    rng: Any,
    n_states: int,
    n_features: int,
    separation: float,
    *,
    options: dict[str, Any],
) -> Emission:
    """Random parameters of a family, with its options checked."""
    name, options = _spelt_out(name, options, n_features)
    cls = family(name)
    check_arguments(cls.draw, options, f"a random {name} emission", skip=4)
    return cls.draw(rng, n_states, n_features, separation, **options)


def _spelt_out(name: Any, options: dict[str, Any], n_features: int) -> tuple[Any, dict[str, Any]]:
    """The family and the options for which a request is shorthand.

    A point mass wraps the family in `inflated`. A family of one column, given several, becomes
    `independent` with a part for each. A formula or lags make a family its regression, and in
    `independent` every part that has none of its own.
    """
    cls, asked = family(name), _regression_options(options)
    if name == "independent" and asked and isinstance(options.get("parts"), list | tuple):
        return name, _handed_down(options)
    options = {key: value for key, value in options.items() if key not in _REGRESSION_OPTIONS}
    options |= asked
    if name != "inflated":
        masses = {key: options.get(key, False) for key in ("zero_mass", "one_mass")}
        options = {key: value for key, value in options.items() if key not in masses}
        if any(masses.values()):
            is_diagonal = name == "gaussian" and options.get("covariance_type") == "diag"
            if n_features > 1 and not cls.independent_columns and not is_diagonal:
                raise ValueError(
                    f"a point mass belongs to one column, but the columns of this {name} emission "
                    'are tied together; use "independent", with a part for each column'
                )
            cls, name, options = FAMILIES["inflated"], "inflated", {"base": name} | masses | options
    if cls.fixed_features == 1 and n_features > 1:
        return "independent", {"parts": [{"emission": name} | options] * n_features}
    if asked and name != "inflated" and not cls.regression_of:
        return _regression_of(name, asked), options
    return name, options


def _regression_of(name: str, asked: dict[str, Any]) -> str:
    """The name of the family's regression."""
    if asked.keys() == {"shared"}:
        raise ValueError("shared names terms of a regression; give regression or lags as well")
    regressions = {cls.regression_of: cls.name for cls in FAMILIES.values() if cls.regression_of}
    if name not in regressions:
        raise ValueError(
            f"the {name} family has no regression, so it takes no covariates or lags; those that "
            f"have one are {', '.join(sorted(regressions))}"
        )
    return regressions[name]
