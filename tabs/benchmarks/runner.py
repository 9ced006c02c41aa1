"""Takes a plan through pytest, untouched by the user's own settings and plugins for it."""

import importlib.metadata
import io
import json
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import pytest
import torch
from tqdm import tqdm

from tabs.benchmarks.plan import Plan
from tabs.benchmarks.results import Row, row_of
from tabs.benchmarks.workloads import inputs

SUITES = [Path(__file__).with_name(name) for name in ("vote_suite.py", "crf_suite.py")]


def run(plan: Plan, suites: Sequence[Path] = SUITES, on_row: Callable[[Row], object] = id) -> dict[str, Any]:
    """pytest-benchmark's JSON, with the lists "skipped" and "failed" added. `on_row` gets each result as it passes."""
    plugin, output = _Plugin(plan, on_row), io.StringIO()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    with TemporaryDirectory() as folder, patch.dict(os.environ, environment, clear=True):
        settings, saved = Path(folder, "pytest.ini"), Path(folder, "benchmark.json")
        settings.touch()
        root = os.path.commonpath([suite.parent for suite in suites])
        flags = [f"--config-file={settings}", f"--rootdir={root}", f"--confcutdir={root}", "--noconftest"]
        flags += ["--import-mode=importlib", "--assert=plain", "--capture=no", "--tb=short"]
        flags += ["-p", "pytest_benchmark.plugin", "-p", "no:cacheprovider", "-p", "no:faulthandler"]
        flags += [f"--benchmark-json={saved}", f"--benchmark-storage=file://{folder}", "--benchmark-quiet"]
        with (
            redirect_stdout(output),
            torch.cuda.device(plan.device) if plan.device.type == "cuda" else nullcontext(),
            torch.compiler.set_stance("force_eager") if plan.rehearsal else nullcontext(),
        ):
            status = pytest.main([*flags, *map(str, suites)], [plugin])
        inputs.cache_clear()
        if plugin.interrupted:
            raise KeyboardInterrupt
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            raise RuntimeError(f"pytest could not run the benchmarks:\n{output.getvalue()}")
        return json.loads(saved.read_text(encoding="utf-8"))


class _Plugin:
    def __init__(self, plan: Plan, on_row: Callable[[Row], object]) -> None:
        self.planned, self.interrupted, self._on_row = plan, False, on_row
        self._skipped: dict[str, None] = {}
        self._failed: dict[str, str] = {}
        self.__name__ = "tabs"  # under which the suites find it

    @pytest.fixture
    def plan(self) -> Plan:
        return self.planned

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._progress = tqdm(total=len(session.items), desc="timing", leave=False, disable=None)
        session.config.add_cleanup(self._progress.close)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.interrupted = excinfo.type is KeyboardInterrupt  # pytest reports a broken suite here too

    def pytest_runtest_makereport(self, item: pytest.Function, call: pytest.CallInfo[None]) -> None:
        if call.when != "call":
            return
        self._progress.update()
        if call.excinfo is None:
            benchmark: Any = item.funcargs["benchmark"]
            self._on_row(row_of(benchmark.extra_info, benchmark.stats))
        elif call.excinfo.errisinstance(pytest.skip.Exception):
            self._skipped[str(call.excinfo.value)] = None
        else:
            self._failed[item.name] = call.excinfo.exconly().splitlines()[0]

    def pytest_benchmark_update_commit_info(self, commit_info: dict[str, Any]) -> None:
        """The version that was timed, since the repository that the user is in says nothing of it."""
        commit_info.clear()
        try:
            commit_info["id"] = importlib.metadata.version("tabs-select")
        except importlib.metadata.PackageNotFoundError:
            commit_info["id"] = "source tree"

    def pytest_benchmark_update_machine_info(self, machine_info: dict[str, Any]) -> None:
        for private in ("node", "release"):  # these files get shared
            machine_info.pop(private, None)
        machine_info["tabs"] = f"{self._hardware(machine_info)}, torch {torch.__version__}"

    def pytest_benchmark_update_json(self, output_json: dict[str, Any]) -> None:
        """A contender that failed its check has no time. Each round's time would make the file megabytes long."""
        output_json["benchmarks"] = [row for row in output_json["benchmarks"] if row["name"] not in self._failed]
        for row in output_json["benchmarks"]:
            row["stats"].pop("data", None)
            row["params"] = None
        output_json["skipped"] = list(self._skipped)
        output_json["failed"] = [f"{name}: {cause}" for name, cause in self._failed.items()]

    def _hardware(self, machine_info: dict[str, Any]) -> str:
        device, kernel = self.planned.device, self.planned.kernel
        if device.type == "cuda":
            return f"{torch.cuda.get_device_name(device)}, {kernel}"
        if kernel == "cpu":
            from tabs_kernels import native

            kernel = native.instruction_set()
        name = machine_info["cpu"].get("brand_raw", machine_info["machine"])
        return f"{name}, {kernel}, {torch.get_num_threads()} threads" if device.type == "cpu" else f"{name}, {device}"
