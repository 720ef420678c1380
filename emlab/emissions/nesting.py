"""What the families that are made of other families have in common."""

from typing import Any, Self

import numpy as np

from emlab.compute.arrays import Array
from emlab.emissions.base import Emission, check_arguments, family
from emlab.emissions.setting import Setting
from emlab.emissions.values import Raw


class Nested(Emission):
    """An emission whose `parts_by_prefix` are emissions."""

    def parts_by_prefix(self) -> dict[str, Any]:
        raise NotImplementedError

    @property
    def priors(self) -> tuple[str, ...]:
        parts = self.parts_by_prefix().items()
        return (*self.own_kinds(), *(prefix + name for prefix, p in parts for name in p.priors))

    def shared(self) -> tuple[str, ...]:
        parts = self.parts_by_prefix().items()
        return tuple(prefix + name for prefix, part in parts for name in part.shared())

    def _settings(self, setting: Setting) -> list[Setting]:
        """Each part's own."""
        return [setting.part(prefix) for prefix in self.parts_by_prefix()]

    def _from_parts(self, method: str, setting: Setting, *firsts: Any) -> dict[str, Any]:
        """What a method gives for each part's blocks; `firsts` hold each part's other arguments."""
        rows = zip(self.parts_by_prefix().items(), *firsts, self._settings(setting), strict=True)
        return {
            prefix + name: value
            for (prefix, part), *arguments in rows
            for name, value in getattr(part, method)(*arguments).items()
        }

    def at_limits(self, setting: Setting) -> dict[str, Array]:
        own = {name: np.zeros(getattr(self, name).shape, bool) for name in self.own_kinds()}
        return own | self._from_parts("at_limits", setting)

    def log_prior(self, setting: Setting) -> float:
        own = sum(setting.log_dirichlet(name, getattr(self, name)) for name in self.own_kinds())
        pairs = zip(self.parts_by_prefix().values(), self._settings(setting), strict=True)
        return own + sum(part.log_prior(inner) for part, inner in pairs)

    def moved_far(self, previous: Self) -> bool:
        parts = self.parts_by_prefix().values(), previous.parts_by_prefix().values()
        return any(new.moved_far(old) for new, old in zip(*parts, strict=True))


def template_of(name: Any, raw: Raw, n_states: int, options: dict[str, Any]) -> Emission:
    """The template of an inner family, with its options and its number of columns checked."""
    cls = family(name)
    check_arguments(cls.template, options, f"a {name} emission", skip=2)
    if cls.fixed_features not in (None, raw.shape[1]):
        raise ValueError(
            f"x has {raw.shape[1]} columns for a {name} emission, which takes "
            f"{cls.fixed_features}; use an independent emission with a part for each"
        )
    return cls.template(raw, n_states, **options)


def draw_of(name: Any, *arguments: Any, options: dict[str, Any]) -> Emission:
    """Random parameters of an inner family, with its options checked."""
    cls = family(name)
    check_arguments(cls.draw, options, f"a random {name} emission", skip=4)
    return cls.draw(*arguments, **options)


def positive_count(name: str, value: Any, most: int) -> int:
    """An option that says how many there are of something."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not 0 < value <= most:
        raise ValueError(f"{name} is {value!r}; give a whole number from 1 to {most:,}")
    return int(value)
