"""Writes docs/commands.md from each command's own `--help`. Run it after changing a flag."""

from pathlib import Path
from typing import Any

from typer.main import get_group

from finegrain.cli.commands import app

PAGE = Path(__file__).resolve().parents[1] / "docs/commands.md"
_LEAD = """# Commands

Every command and flag, as `finegrain COMMAND --help` prints them. `python .ci/command_reference.py` writes this page.

The exit code is 0 for success, 2 for bad input, and 1 for work that could not be finished."""


def _section(command: Any, name: str) -> str:
    context = command.context_class(command, info_name=name, terminal_width=110, max_content_width=110)
    return f"## {name}\n\n```text\n{command.get_help(context)}\n```"


def page() -> str:
    program = get_group(app)
    sections = [_section(command, f"finegrain {name}") for name, command in sorted(program.commands.items())]
    return "\n\n".join([_LEAD, _section(program, "finegrain"), *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
