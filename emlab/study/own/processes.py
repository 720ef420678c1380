"""A scenario's generator or own model, as its table in the config describes it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from emlab.study.axes import axes_of, column_of
from emlab.study.config import Scenario
from emlab.study.errors import StudyError
from emlab.study.own.functions import Function
from emlab.study.own.generators import Generator, OwnTruth
from emlab.study.validation import located


@dataclass(frozen=True)
class Process:
    """A scenario's generator or own model, with the options that it is to be called with."""

    kind: type[Generator]
    function: Function
    fixed: dict[str, Any]
    axes: dict[str, list[Any]]  # by column
    options: dict[str, str]  # the option that each column stands for

    def at(self, point: Mapping[str, Any]) -> Generator:
        varied = {option: point[column] for column, option in self.options.items()}
        return self.kind.of(self.function, self.fixed | varied)


def process_of(scenario: Scenario, taken: list[str]) -> Process | None:
    """`taken` has names that the options' columns must avoid, beside the built-in ones."""
    if scenario.generator is not None:
        kind, place, table = Generator, "generator", dict(scenario.generator)
        if "function" not in table:
            raise StudyError('generator.function is missing. Add `function = "module:name"`.')
        given, fixed, varied = table.pop("function"), table.pop("options", {}), table
    elif scenario.has_own_model:
        kind, place, table = OwnTruth, "truth", dict(scenario.truth or {})
        given, varied, fixed = table.pop("model"), table.pop("axes", {}), table
    else:
        return None
    with located(place):
        if not (isinstance(fixed, Mapping) and isinstance(varied, Mapping)):
            raise ValueError("`options` and `axes` must be tables, such as { rates = [2, 9] }.")
        if both := fixed.keys() & varied.keys():
            raise ValueError(f"{min(both)} is given twice. Remove one.")
        role = "model" if kind is OwnTruth else "generator"
        function, axes = Function.of(given, role), axes_of(varied)
    options = {column_of(option, role, taken): option for option in axes}
    by_column = {column: axes[option] for column, option in options.items()}
    return Process(kind, function, dict(fixed), by_column, options)
