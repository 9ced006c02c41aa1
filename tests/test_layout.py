import ast
import re
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LOWEST_FIRST = [
    "errors",
    "keywords",
    "migrations",
    "storage",
    "state_file",
    "data",
    "encoder",
    "models",
    "selection",
    "reports",
    "integrations",
    "inference",
    "training",
    "benchmarks",
    "cli",
]


def imported_parts(path):
    """The parts of tabs that a file imports."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (f"{prefix}{alias.name}.".split(".") for alias in node.names)
            yield from (name[1] for name in names if name[0] == "tabs")


@pytest.mark.slow
def test_imports_point_one_way():
    assert [path for path in (ROOT / "kernels").rglob("*.py") if list(imported_parts(path))] == []
    for path in (ROOT / "tabs").rglob("*.py"):
        part = path.relative_to(ROOT / "tabs").parts[0].removesuffix(".py")
        if part == "migrations" and path.stem in ("splits", "checkpoints"):  # they serve training alone
            part = "models"
        if not part.startswith("__"):
            assert set(imported_parts(path)) <= set(LOWEST_FIRST[: LOWEST_FIRST.index(part) + 1]), path


def test_every_copy_that_does_not_wait_goes_through_one_function():
    sources = [*(ROOT / "tabs").rglob("*.py"), *(ROOT / "kernels").rglob("*.py")]
    assert [path.name for path in sources if "non_blocking" in path.read_text(encoding="utf-8")] == ["tensors.py"]


def test_triton_is_left_to_torch():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert [line for line in project["dependencies"] if line.startswith("triton")] == []


@pytest.mark.slow
def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    lines = [*project["dependencies"], *(line for extra in project["optional-dependencies"].values() for line in extra)]
    declared = {re.match(r"[\w-]+", line)[0].replace("-", "_") for line in lines}
    own = {"tabs", "tabs_kernels", "bench", *sys.stdlib_module_names}
    renamed = {"torchcrf": "pytorch_crf", "cpuinfo": "pytest_benchmark"}
    for path in (path for folder in ("tabs", "kernels", "bench") for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for name in [node.module] if isinstance(node, ast.ImportFrom) else names:
                package = name.partition(".")[0]
                assert package in own or renamed.get(package, package) in declared, (path, package)
