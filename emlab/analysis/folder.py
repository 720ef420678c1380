"""Putting results into a folder without losing anything that was there."""

import itertools
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path


def check_destination(folder: Path, names: Iterable[str], inputs: Iterable[Path]) -> None:
    """Refuse, before any work, a folder that cannot be used or whose results would be an input."""
    if not (
        nearest := next(p for p in (folder, *folder.absolute().parents) if p.exists())
    ).is_dir():
        raise ValueError(f"{nearest} is a file; give --out a folder")
    for name, source in itertools.product(names, inputs):
        if (folder / name).exists() and source.exists() and (folder / name).samefile(source):
            raise ValueError(f"{source} is an input and would be replaced; choose another --out")


def publish(folder: Path, writers: Mapping[str, Callable[[Path], object]]) -> Path | None:
    """Write every file aside, then move them in. Return where any earlier ones were put."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as staging:
        for name, write in writers.items():
            write(Path(staging, name))
        kept = None
        if earlier := [name for name in writers if (folder / name).exists()]:
            places = (folder / f"earlier-{n}" for n in itertools.count(1))
            kept = next(place for place in places if not place.exists())
            kept.mkdir()
            for name in earlier:
                (folder / name).rename(kept / name)
        for name in writers:
            Path(staging, name).rename(folder / name)
    return kept
