"""A Python backend that runs in another interpreter, as a program. `guest/` is that program."""

import copy
import inspect
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from emlab.backends import backend_path, get_backend
from emlab.backends.base import Backend
from emlab.backends.programs.messages import Description
from emlab.backends.programs.program import Program
from emlab.family import families
from emlab.family.base import FAMILIES
from emlab.importing import module_of

_GUEST = Path(__file__).with_name("guest") / "launch.py"
_SETTING = str | int | float | tuple | None


class OtherPython(Program):
    """The backend `library` in the interpreter `python`, which a config calls `label`."""

    start_seconds = (120.0, 120.0)  # Importing a large library from a cold disk is slow.

    def __init__(
        self,
        library: str,
        python: str,
        label: str | None = None,
        folder: str | Path = ".",
        sources: Sequence[str] = (),
        options: Mapping[str, Any] | None = None,
    ) -> None:
        path = backend_path(library)
        # Only emlab's own are built here, to check the options: a user's may import only there.
        if path.startswith("emlab.") and isinstance(get_backend(library, options), Program):
            raise ValueError(f"{library} does not run in Python, so it takes no `python`.")
        self.module = module_of(path)
        if self.module == "__main__":
            raise ValueError(f"Another interpreter cannot import {library}. Move it to a module.")
        self.search_path = _folders_with(self.module.partition(".")[0], Path(folder))
        job = {
            "backend": f"{self.module}:{path.partition(':')[2]}",
            "folders": self.search_path,
            "options": dict(options or {}),
            "families": _signatures(),
        }
        # -E keeps this environment's PYTHONPATH out of that one.
        command = [python, "-E", "-B", str(_GUEST)]
        super().__init__(library.rpartition(":")[2], command, folder, sources, job)
        self.label = label or library
        self.package = f"{self.name} ({self.label})"  # type: ignore[misc]

    def sources(self) -> list[Path]:
        # The interpreter is known by its version, and the guest is part of emlab's code.
        known = self.folder / self.command[0], _GUEST
        return [file for file in super().sources() if file not in known]

    def routes(self) -> dict[str, Backend]:
        """The first route is this program, and each other one a program of its own."""
        first, *others = self.description().routes or [self.name]
        routes: dict[str, Backend] = {first: self}
        for label in others:
            route = routes[label] = copy.copy(self)
            route.options = self.options | {"route": label}
            route._connection = route._data = None
        return routes

    def _seed(self, seed: int) -> int:
        return seed  # in full, so that it draws what the same backend draws in this process

    def _adopt(self, description: Description) -> None:
        super()._adopt(description)
        package = description.package or description.name
        vars(self).update(name=description.name, package=f"{package} ({self.label})")

    def _remedy_for_no_program(self) -> str:
        return f"create the environment that holds {self.command[0]}, with the library in it"


def _folders_with(module: str, folder: Path) -> list[str]:
    """Where a module of the user's lies. Installed packages stay out of the other's reach."""
    if module == "emlab":
        return []
    places = [os.path.abspath(place) for place in [*sys.path, os.getcwd(), str(folder)]]
    own = [place for place in places if not place.endswith(("site-packages", "dist-packages"))]
    return [place for place in own if PathFinder.find_spec(module, [place])][:1]


def _signatures() -> dict[str, Any]:
    """What the guest needs to make a stand-in for each family: its class and its arguments."""
    signatures = {}
    for name, cls in (families() | FAMILIES).items():  # The first loads them, regressions too.
        arguments = inspect.signature(cls).parameters.values()
        defaults = {a.name: a.default for a in arguments if isinstance(a.default, _SETTING)}
        fields = [argument.name for argument in arguments]
        signatures[name] = {"class": cls.__name__, "fields": fields, "defaults": defaults}
    return signatures
