"""Hashes of the code that a trial runs, so that a stored result never outlives a change to it.

Before a study runs, the import statements in a backend's source are followed, those inside
functions too, and what they reach goes into each trial's key. What no statement names, such as
`import_module(name)`, shows only as it runs. So workers also note each file that they load, and
the notes are checked when the study is resumed.
"""

import ast
import functools
import hashlib
import importlib
import importlib.metadata
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

import cloudpickle

from emlab.study.seeds import digest

_PACKAGE = Path(__file__).resolve().parents[1]
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
# These parts of emlab only read results, or never take part in a study.
_BYSTANDERS = ("analysis", "check", "cli", "estimators", "plot", "report")


class LoadedFile(NamedTuple):
    module: str  # empty if the file was loaded by its path, and no import would find it
    path: str
    hash: str

    def hash_here(self) -> str | None:
        """Of the file that this machine would load in its place now; None if there is none."""
        path = _file_of(self.module) or Path(self.path)
        return _hash(path.read_bytes()) if path.is_file() else None


def own_code() -> str:
    """A hash of emlab's code, which changes under one version number in a checkout."""
    hashes = []
    for folder, subfolders, names in os.walk(_PACKAGE):
        skipped = {"__pycache__", *_BYSTANDERS} if Path(folder) == _PACKAGE else {"__pycache__"}
        subfolders[:] = sorted(set(subfolders) - skipped)
        sources = sorted(name for name in names if name.endswith(".py"))
        hashes += [_hash(Path(folder, name).read_bytes()) for name in sources]
    return digest(hashes)


def users_code(roots: Iterable[str]) -> dict[str, str]:
    """By module: a hash of each of the user's that these reach, and the version of each library
    that those import. Nothing is imported, and the files are read as they are now."""
    importlib.invalidate_caches()
    _installed_from_source.cache_clear()
    found: dict[str, str] = {}
    libraries: dict[str, Path] = {}
    waiting, seen = list(roots), set()
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        package = name.rpartition(".")[0]
        if package:
            waiting.append(package)
        if (path := _file_of(name)) is None:
            continue
        if is_users(path):
            source = path.read_bytes()
            found[name] = _hash(source)
            if path.suffix == ".py":
                waiting += _imports(source, name if path.stem == "__init__" else package)
        elif not package and _is_installed(path) and name != "emlab":
            libraries[name] = path
    if not found:
        return {}  # No code of the user's is involved, and the library's version is known anyway.
    return found | {name: _release(name, path) for name, path in libraries.items()}


def code_of_class(cls: type) -> Any:
    """Hashes of the code that a user's class can reach, wherever it was defined."""
    if cls.__module__ != "__main__":
        return users_code([cls.__module__])
    if script := _script():
        return _hash(script), users_code(script_imports())
    # A notebook has no file to compare. Each definition pickles differently, so its trials rerun.
    return _hash(cloudpickle.dumps(cls))


def script_imports() -> Iterator[str]:
    """Every name that the running script imports."""
    return _imports(_script(), "")


def _script() -> bytes:
    path = Path(getattr(sys.modules["__main__"], "__file__", ""))
    return path.read_bytes() if path.is_file() else b""


def watch_imports() -> set[LoadedFile]:
    """From now on, note in the returned set each of the user's files that this process loads.

    They are also compiled from their source. Python's cached bytecode is trusted on a file's size
    and the second of its last change, so it can miss a quick edit.
    """
    loaded: set[LoadedFile] = set()
    usual = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if not is_users(Path(loader.path)):
            return usual(loader, name)
        source = loader.get_data(loader.path)
        module = name if _file_of(name) == Path(loader.path) else ""
        loaded.add(LoadedFile(module, str(Path(loader.path).resolve()), _hash(source)))
        return loader.source_to_code(source, loader.path)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
    return loaded


def other_code_message(modules: Iterable[str]) -> str:
    return (
        f"A worker's code differs from what this study started with, in {', '.join(modules)}. "
        "Give every machine the same code, and do not edit it during a run; then run again."
    )


def _hash(content: bytes) -> str:
    """The same for a Windows checkout, so that its workers may run Linux."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:24]


def is_users(path: Path) -> bool:
    """Whether a file can change while every version number stays as it is."""
    path = path.resolve()
    if path.is_relative_to(_PACKAGE):
        return False
    if _is_installed(path):
        return path in _installed_from_source()
    return not path.is_relative_to(_STANDARD_LIBRARY)


def _is_installed(path: Path) -> bool:
    return "site-packages" in path.parts or "dist-packages" in path.parts


@functools.cache
def _installed_from_source() -> set[Path]:
    """The files that came from a folder or a repository, as by `pip install .`."""
    return {
        Path(str(distribution.locate_file(file))).resolve()
        for distribution in importlib.metadata.distributions()
        if distribution.read_text("direct_url.json")
        # conda's releases have that file too, left over from their builds.
        and "conda" not in (distribution.read_text("INSTALLER") or "")
        for file in distribution.files or []
    }


_distributions = functools.cache(importlib.metadata.packages_distributions)


def _release(module: str, path: Path) -> str:
    """An installed module's version, or its hash if no distribution claims it."""
    versions = map(importlib.metadata.version, _distributions().get(module, []))
    return " ".join(sorted(set(versions))) or _hash(path.read_bytes())


def _file_of(module: str) -> Path | None:
    spec = _find(module) if module else None
    path = Path(spec.origin) if spec and spec.has_location and spec.origin else None
    return path if path and path.is_file() else None


def _find(name: str) -> ModuleSpec | None:
    """Where `import name` would look. Unlike `find_spec`, this imports no parent package."""
    package, _, last = name.rpartition(".")
    folders = None
    if package:
        parent = _find(package)
        if parent is None or parent.submodule_search_locations is None:
            return None
        folders = list(parent.submodule_search_locations)
    for finder in sys.meta_path:
        # Given a dotted name, the usual finder expects the package to have been imported.
        if spec := finder.find_spec(last if finder is PathFinder else name, folders):
            return spec
    return None


def _imports(source: bytes, package: str) -> Iterator[str]:
    """Every name that a module imports anywhere. Some are not modules, and will not be found."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # The trial that imports it will report this.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parts = package.split(".")
            above = parts[: len(parts) - node.level + 1] if node.level else []
            module = ".".join(filter(None, [*above, node.module]))
            yield from (f"{module}.{alias.name}" for alias in node.names if module)
