"""Which paths hold Parquet. It is asked before PyArrow, which is slow to import, is needed."""

from pathlib import Path

PARQUET = ".parquet", ".pq"


def is_parquet(path: Path) -> bool:
    """Whether this is a Parquet file by its name, or a folder, which can only hold such files."""
    return path.is_dir() or (path.is_file() and path.suffix.lower() in PARQUET)
