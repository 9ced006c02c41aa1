"""bench.gpu_check, with each step forked from this process, so that torch and transformers load only once."""

import multiprocessing
import os
import runpy
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import tabs.benchmarks.trainer_script  # noqa: F401
from bench import gpu_check, subprocesses


class Forked:
    """As much of Popen as a step uses."""

    def __init__(self, command, cwd, env, stdout, stderr, process_group, preexec_fn):
        def run():
            preexec_fn()
            os.setpgid(0, process_group)
            os.chdir(cwd)
            os.environ.update(env)
            os.dup2(stdout.fileno(), 1)
            os.dup2(stderr.fileno(), 2)
            sys.stdout, sys.stderr = (os.fdopen(number, "w", closefd=False) for number in (1, 2))
            sys.argv = command[command.index("-m") + 1 :]
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)

        self._process = multiprocessing.get_context("fork").Process(target=run)
        self._process.start()
        self.pid = self._process.pid

    def send_signal(self, number):
        if self._process.exitcode is None:
            os.kill(self.pid, number)

    def wait(self, seconds=None):
        self._process.join(seconds)
        if self._process.exitcode is None:
            raise subprocess.TimeoutExpired("a step", seconds)
        return self._process.exitcode


if __name__ == "__main__":
    subprocesses.subprocess = SimpleNamespace(Popen=Forked, TimeoutExpired=subprocess.TimeoutExpired)
    gpu_check.ThreadPoolExecutor = lambda workers: nullcontext(SimpleNamespace(map=map))  # threads and forks do not mix
    forking = multiprocessing.get_context("fork")
    multiprocessing.get_context = lambda method=None: forking  # for the scripts of a race
    sys.exit(gpu_check.main())
