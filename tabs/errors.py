"""The one error that the command line shows without a traceback."""


class InputError(ValueError):
    """Something that the user gave cannot be used. The message names the cause."""


class Interrupted(Exception):
    """A signal stopped a run between two steps."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.signal_number = signal_number
