"""The pytest plugin that gives the suites their plan. `tabs bench` and `pytest bench` both run through it."""

import importlib.metadata
import io
import json
import os
from collections.abc import Generator
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import pytest
import torch
from tqdm import tqdm

from tabs.benchmarks import crf_suite, vote_suite
from tabs.benchmarks.results import Row, row_of
from tabs.benchmarks.workloads import Plan, inputs

SUITES = {"test_vote": vote_suite, "test_crf": crf_suite}  # each has that test, and `cases(plan)` to run it on


def run(plan: Plan) -> dict[str, Any]:
    """Runs the suites, without the user's own settings and plugins for pytest. Returns pytest-benchmark's JSON."""
    plugin, output = Plugin(plan), io.StringIO()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    with TemporaryDirectory() as folder, patch.dict(os.environ, environment, clear=True):
        settings, saved, root = Path(folder, "pytest.ini"), Path(folder, "benchmark.json"), Path(__file__).parent
        settings.touch()
        flags = [f"--config-file={settings}", f"--rootdir={root}", f"--confcutdir={root}", "--noconftest"]
        flags += ["--import-mode=importlib", "--assert=plain", "--capture=no", "--tb=short"]
        flags += ["-p", "pytest_benchmark.plugin", "-p", "no:cacheprovider", "-p", "no:faulthandler"]
        flags += [f"--benchmark-json={saved}", f"--benchmark-storage=file://{folder}", "--benchmark-quiet"]
        with redirect_stdout(output), torch.cuda.device(plan.device) if plan.device.type == "cuda" else nullcontext():
            status = pytest.main([*flags, *(str(suite.__file__) for suite in SUITES.values())], [plugin])
        inputs.cache_clear()
        if plugin.interrupted:
            raise KeyboardInterrupt
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            raise RuntimeError(f"pytest could not run the benchmarks:\n{output.getvalue()}")
        return json.loads(saved.read_text(encoding="utf-8"))


class Plugin:
    """It also keeps the results that passed, and adds the lists "skipped" and "failed" to the saved JSON."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self.interrupted = plan, False
        self.rows: list[Row] = []
        self._skipped: list[str] = []
        self._failed: list[str] = []

    @pytest.fixture
    def plan(self) -> Plan:
        return self._plan

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if suite := SUITES.get(metafunc.function.__name__):
            cases = suite.cases(self._plan)
            metafunc.parametrize("case", cases.values(), ids=list(cases))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._progress = tqdm(total=len(session.items), desc="timing", leave=False, disable=None)
        session.config.add_cleanup(self._progress.close)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.interrupted = excinfo.type is KeyboardInterrupt  # pytest reports a broken suite here too

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Function) -> Generator[None, None, None]:
        benchmark: Any = item.funcargs.get("benchmark")
        if benchmark is None:  # an ordinary test, as in `pytest bench tests`
            return (yield)
        self._progress.update()
        try:
            yield
        except pytest.skip.Exception as reason:
            self._skipped.append(str(reason))
            raise
        except BaseException as error:
            benchmark.has_error = True  # so that a contender which failed its check is saved with no time
            self._failed.append(f"{item.name}: {type(error).__name__}: {error}".splitlines()[0])
            raise
        if benchmark.stats:  # there are none under --benchmark-disable
            self.rows.append(row_of(benchmark.extra_info, benchmark.stats))

    def pytest_benchmark_update_commit_info(self, commit_info: dict[str, Any]) -> None:
        """Saves tabs' version in place of the commit, since the user's folder may be another project's repository."""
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
        for row in output_json["benchmarks"]:
            row["stats"].pop("data", None)  # each round's time would make the file megabytes long
            row["params"] = None  # they hold tensors
        output_json.update(skipped=list(dict.fromkeys(self._skipped)), failed=self._failed)

    def _hardware(self, machine_info: dict[str, Any]) -> str:
        device, kernel = self._plan.device, self._plan.kernel
        if device.type == "cuda":
            return f"{torch.cuda.get_device_name(device)}, {kernel}"
        if kernel == "cpu":
            from tabs_kernels import native

            kernel = native.instruction_set()
        name = machine_info["cpu"].get("brand_raw", machine_info["machine"])
        return f"{name}, {kernel}, {torch.get_num_threads()} threads" if device.type == "cpu" else f"{name}, {device}"
