"""Prints pip constraints that hold each of the product's dependencies at its lower bound."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [
    own for name, needs in project["optional-dependencies"].items() if name not in ("dev", "all") for own in needs
]
print("\n".join(need.replace(">=", "==") for need in project["dependencies"] + extras))
