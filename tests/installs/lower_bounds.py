"""Prints the lower bounds of what users install, as pip constraints."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = [
    line for name, lines in project["optional-dependencies"].items() if name not in ("dev", "bench") for line in lines
]
print(*(line.replace(">=", "==") for line in project["dependencies"] + extras), sep="\n")
