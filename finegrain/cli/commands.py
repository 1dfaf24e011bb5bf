"""The program, with its commands under headings. Nothing heavy is imported until one runs."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer
from typer.core import TyperGroup
from typer.main import get_group

import finegrain
from finegrain._util.plugins import load_plugins
from finegrain.cli import detector, heap, study

_HEADINGS = {"Detector": detector.app, "Unlabelled pictures": heap.app, "Study": study.app}


class _UnderHeadings(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        left = dict(self.commands)
        sections = {heading: list(get_group(part).commands) for heading, part in _HEADINGS.items()}
        rows = {heading: [(name, left.pop(name)) for name in names] for heading, names in sections.items()}
        for heading, commands in (rows | {"Other": list(left.items())}).items():
            with formatter.section(heading):
                formatter.write_dl([(name, command.get_short_help_str(120)) for name, command in commands])


app = Typer(
    cls=_UnderHeadings,
    help="Fine-grained out-of-distribution detection for images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for part in _HEADINGS.values():
    app.add_typer(part)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(finegrain.__version__)
        raise Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
    plugin: Annotated[
        list[Path] | None,
        Option(metavar="FILE.py", help="Run this file first, to register its methods, scores or sources."),
    ] = None,
    device: Annotated[
        str | None, Option(help="Such as cpu, cuda:1 or mps. [default: $FINEGRAIN_DEVICE, or auto]")
    ] = None,
) -> None:
    # Worker processes and Slurm jobs inherit the environment.
    if device:
        os.environ["FINEGRAIN_DEVICE"] = device
    load_plugins(plugin or [])


@app.command()
def cache(
    parts: Annotated[list[str] | None, Argument(help="Only these parts, such as `images`.")] = None,
    clear: Annotated[bool, Option("--clear", help="Delete them. They are made again when they are needed.")] = False,
) -> None:
    """Show where the cache is and what it holds, or clear it."""
    print(finegrain.cache(parts or [], clear=clear))
