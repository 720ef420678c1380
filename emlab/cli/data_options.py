"""The options that `fit` and `apply` share, and how both end."""

import functools
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from emlab.importing import lasting_imports

if TYPE_CHECKING:
    from emlab.analysis.decoding import Decoding
    from emlab.analysis.streaming import StreamedDecoding
    from emlab.data.sheet import Style


def option(metavar: str, text: str, panel: str, *flags: str) -> Any:
    """An option with no default to show, under a heading of the help page."""
    return typer.Option(
        *flags, metavar=metavar, help=text, rich_help_panel=panel, show_default=False
    )


_ROLES, _FILE = "Other columns", "If the file leaves room for doubt"

DataPath = Annotated[
    Path,
    typer.Argument(help="A CSV file, a workbook, or a Parquet file or folder.", show_default=False),
]
SavedModel = Annotated[
    Path, typer.Argument(help="A model.json, or the folder that holds it.", show_default=False)
]
Stationary = Annotated[
    bool, typer.Option("--stationary", help="Start the chain in its stationary distribution.")
]
Sequence = Annotated[str | None, option("NAME", "Says which sequence a row is in.", _ROLES)]
Time = Annotated[str | None, option("NAME", "Times or dates, which must be in order.", _ROLES)]
Step = Annotated[
    str | None, option("row|LENGTH", "One step a row, or its length in --time, as 5min.", _ROLES)
]
Known = Annotated[str | None, option("NAME", "The state, on rows where it is known.", _ROLES)]
Encoding = Annotated[str | None, option("NAME", "Such as cp1252, if it is not UTF-8.", _FILE)]
Separator = Annotated[
    str | None, option("MARK", "Between cells: a character, tab or space.", _FILE)
]
Decimal = Annotated[Literal[".", ","] | None, option(".|,", "The decimal mark.", _FILE)]
Missing = Annotated[
    list[str] | None, option("TEXT", "Also means a missing value, such as -999.", _FILE)
]
BlankRows = Annotated[
    Literal["skip", "missing"] | None, option("skip|missing", "What an empty row is.", _FILE)
]
Header = Annotated[
    bool | None,
    typer.Option(
        "--header/--no-header",
        help="With no header, name columns by number, from 1.",
        rich_help_panel=_FILE,
        show_default=False,
    ),
]
Worksheet = Annotated[str | None, option("NAME", "Which of a workbook's sheets.", _FILE)]


def in_own_words(command: Callable[..., None]) -> Callable[..., None]:
    """Make the engine's messages name this command's options, rather than Python's keywords."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        with lasting_imports():
            from emlab.data.spelling import in_command

        with in_command(options):
            command(**options)

    return run


def names(values: list[str] | None) -> tuple[str, ...]:
    """Those of a repeated option, or of one with commas. Quotation marks protect a comma."""
    import csv

    return tuple(
        name.strip() for row in csv.reader(values or [], skipinitialspace=True) for name in row
    )


def style(
    encoding: str | None,
    separator: str | None,
    decimal: str | None,
    missing: list[str] | None,
    blank_rows: Literal["skip", "missing"] | None,
    header: bool | None,
    worksheet: str | None,
) -> "Style":
    from emlab.data.sheet import Style

    return Style(
        encoding or Style.encoding,
        separator,
        decimal,
        tuple(missing or ()),
        blank_rows,
        "command",
        header,
        worksheet,
    )


def import_report() -> None:
    """Load what `finish` will need, which takes as long as a small search."""
    with lasting_imports():
        for module in "emlab.report.fit.build", "matplotlib.backends.backend_svg":
            importlib.import_module(module)


def finish(decoding: "Decoding | StreamedDecoding", out: Path) -> None:
    """Write the results, and print their summary."""
    from rich.console import Console

    with lasting_imports():
        from emlab.analysis.decoding import Decoding
        from emlab.report.fit.build import for_terminal, write_fit_report
        from emlab.report.fit.streamed import write_streamed_report
        from emlab.report.page.terminal import render_terminal

    if isinstance(decoding, Decoding):
        document, written, kept = write_fit_report(decoding, out)
    else:
        document, written, kept = write_streamed_report(decoding, out)
    Console().print(render_terminal(for_terminal(document)))
    if kept:
        typer.echo(f"The earlier results are now in {kept}")
    typer.echo(f"Written to {out}: {', '.join(written)}")
