"""results.csv, the copy of the results that a spreadsheet opens."""

from pathlib import Path
from typing import Any

from emlab.study.results import OPTIONAL_COUNTS, load_results


def write_csv(folder: Path) -> None:
    """Replace the file in one step, so that an interrupted run never leaves half of it."""
    table = load_results(folder).astype(dict.fromkeys(OPTIONAL_COUNTS, "Int64"))
    for column in table.select_dtypes(include=["object", "string"]):
        table[column] = table[column].map(as_text)
    partial = folder / ".results.csv.partial"
    try:
        table.to_csv(partial, index=False)
        partial.replace(folder / "results.csv")
    finally:
        partial.unlink(missing_ok=True)


def as_text(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{cell}"
    return cell
