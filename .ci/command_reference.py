"""A MkDocs hook that fills the page of commands with each one's own `--help`."""

from typing import Any

from typer.main import get_group

from finegrain.cli.commands import app

_MARK = "<!-- commands -->"


def _section(command: Any, name: str) -> str:
    context = command.context_class(command, info_name=name, terminal_width=100)
    return f"## {name}\n\n```text\n{command.get_help(context)}\n```"


def on_page_markdown(markdown: str, **_: Any) -> str:
    if _MARK not in markdown:
        return markdown
    program = get_group(app)
    sections = [_section(command, f"finegrain {name}") for name, command in sorted(program.commands.items())]
    return markdown.replace(_MARK, "\n\n".join([_section(program, "finegrain"), *sections]))
