"""The errors that the command line shows without a traceback."""

import re


def harmless(text: str) -> str:
    """Escapes control characters other than tab and newline, so that a user's text cannot control the terminal."""
    return re.sub("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda found: ascii(found[0])[1:-1], text)


class InputError(ValueError):
    """Something that the user gave cannot be used. It is a `ValueError`.

    Args:
        message: names the cause, with the file and line, or the argument.

    Example:
        >>> import tabs
        >>> try:
        ...     tabs.train([(["Ada"], ["B-PER"])], batch_size=0)
        ... except tabs.InputError as error:
        ...     print(error)
        batch_size must be at least 1, got 0
    """

    def __init__(self, message: str = "") -> None:
        super().__init__(harmless(message))


class Interrupted(Exception):
    """A signal stopped a run between two steps."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.signal_number = signal_number
