"""`emlab backends`: what is installed, and what each supports."""

from typing import Annotated

import typer


def backends(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            help="Names or module:Class. Naming one also lists what its adapter changes."
        ),
    ] = None,
) -> None:
    """List the backends: what is installed, and what each supports."""
    from rich.console import Console
    from rich.table import Table

    from emlab.backends import backend_names, get_backend

    chosen = [get_backend(name) for name in names or backend_names()]
    console = Console(markup=False, highlight=False, emoji=False)
    for backend in chosen:
        state = backend.version() or f"is not installed. To install it: {backend.remedy()}"
        console.print(f"{backend.name} {state}", style="bold")
        rows = {
            "models": ", ".join(backend.models),
            "families": "all" if backend.families is None else ", ".join(backend.families),
            "operations": ", ".join(backend.operations),
            "missing values": "yes" if backend.missing_values else "no",
        }
        if names:
            rows["matched mode"] = "\n".join(backend.adjustments("matched")) or "unchanged"
            rows["default mode"] = "\n".join(backend.adjustments("default")) or "unchanged"
        table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
        table.add_column(no_wrap=True)
        table.add_column(overflow="fold")
        for label, text in rows.items():
            table.add_row(label, text)
        console.print(table)
