"""Finding a family by its name, and making one of its emissions."""

from importlib import import_module
from typing import Any

from emlab.arguments import check_arguments
from emlab.data.dataset import Data
from emlab.data.values import Raw
from emlab.family.base import FAMILIES, Emission


def families() -> dict[str, type[Emission]]:
    """Every family, by name."""
    import_module("emlab.emissions")  # The built-in ones register themselves as they are imported.
    return dict(sorted(FAMILIES.items()))


def family(name: Any) -> type[Emission]:
    """The family of that name."""
    if not isinstance(name, str) or name not in families():
        given = "missing" if name is None else repr(name)
        raise ValueError(f"emission is {given}; choose one of {', '.join(families())}")
    return FAMILIES[name]


def emission_from_dict(entries: dict[str, Any]) -> Emission:
    """The inverse of `Emission.to_dict`."""

    def built(value: Any) -> Any:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return [built(item) for item in value]
        return emission_from_dict(value) if isinstance(value, dict) else value

    cls = family(entries.get("emission"))
    arguments = {name: built(value) for name, value in entries.items() if name != "emission"}
    check_arguments(cls, arguments, f"a {cls.name} emission")
    return cls(**arguments)


def template_of(raw: Raw, name: Any, n_states: int, options: dict[str, Any]) -> Emission:
    """The template of a family, with its options and its number of columns checked."""
    name, options = _spelt_out(name, options, raw.shape[1])
    cls = family(name)
    check_arguments(cls.template, options, f"a {name} emission", skip=2)
    if cls.fixed_features not in (None, raw.shape[1]):
        raise ValueError(
            f"x has {raw.shape[1]} columns for a {name} emission, which takes {cls.fixed_features}"
        )
    return cls.template(raw, n_states, **options)


def template_for(data: Data, name: Any, n_states: int, options: dict[str, Any]) -> Emission:
    """`template_of` these data, with a value that it refuses named as the user knows it."""
    return data.read_by(template_of, name, n_states, options)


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
    `independent` with a part for each.
    """
    cls = family(name)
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
    return name, options
