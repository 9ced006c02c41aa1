"""On PYTHONPATH, this fails any process that ends while gloo's threads still run.

Such a process aborts now and then. Looking for the threads finds the fault every time, on Linux.
"""

import atexit
import contextlib
import os
import sys
from pathlib import Path


@atexit.register
def fail_if_gloo_runs():
    for name in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):  # a thread may end meanwhile
            if "gloo_runloop" in name.read_text():
                print("gloo's threads still run at exit", file=sys.stderr, flush=True)
                os._exit(1)
