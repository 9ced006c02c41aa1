"""Turns Ctrl-C and SIGTERM into a request that waits for the step under way."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class StopRequest:
    signal: int = 0  # its number, once one has come


@contextmanager
def stop_requests(processes: int) -> Iterator[StopRequest]:
    """A second Ctrl-C ends the run at once."""
    request = StopRequest()

    def ask_to_stop(number: int, _: object) -> None:
        # torchrun passes on a Ctrl-C that its workers have already had.
        if request.signal and number == signal.SIGINT and processes == 1:
            raise KeyboardInterrupt
        request.signal = number

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, ask_to_stop) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
