"""Runs commands in processes of their own, so that one which hangs or faults takes no other with it."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

ROOT = Path(__file__).parents[1]
PASSED, FAILED, OUT_OF_TIME = "passed", "FAILED", "out of time"
GRACE = 5  # seconds for a step that is out of time to print what it has measured
_MOST_CHARACTERS = 40_000  # of a step's output in the report: room for every table of the timings


@dataclass(frozen=True)
class Step:
    title: str
    arguments: list[str]  # Python's
    seconds: float
    prints_markdown: bool = False
    variables: dict[str, str] = field(default_factory=dict)


class Report:
    def __init__(self, path: Path, title: str, patience: float = 1) -> None:
        self.path, self._patience = path, patience
        with path.open("a") as file:  # an earlier run's figures stay
            file.write(f"\n# {title}\n")

    def add(self, text: str) -> None:
        """Written at once, so that a run which is cut short keeps what it found."""
        with self.path.open("a") as file:
            file.write(f"\n{text}\n")
        print(text, flush=True)

    def run(self, step: Step) -> str:
        """Returns the outcome. What the step printed is kept even if it is stopped."""
        start = time.monotonic()
        with TemporaryFile() as output, TemporaryFile() as errors:
            command = [sys.executable, "-u", *step.arguments]
            process = subprocess.Popen(
                command,
                cwd=ROOT,
                env=os.environ | step.variables,
                stdout=output,
                stderr=errors,
                process_group=0,
                preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
            )
            outcome = OUT_OF_TIME
            try:
                with suppress(subprocess.TimeoutExpired):
                    outcome = FAILED if process.wait(step.seconds * self._patience) else PASSED
            finally:
                process.send_signal(signal.SIGINT)  # does nothing once the step has ended
                with suppress(subprocess.TimeoutExpired):
                    process.wait(GRACE)
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # its own children too
                process.wait()
                printed = _text(output) if step.prints_markdown else f"```\n{_text(output)}\n```"
                printed += f"\n\n```\n{_text(errors)}\n```" * (outcome != PASSED)
                self.add(f"## {step.title}: {outcome} ({time.monotonic() - start:.0f} s)\n\n{printed}")
        return outcome


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")[-_MOST_CHARACTERS:].strip()
