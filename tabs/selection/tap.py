"""A model that was pickled with the first release's hook on its head names this class."""


class Tap:
    def __call__(self, *_: object) -> None:
        pass
