"""Which model to build. Free of torch, so that the command line can show the defaults at once."""

from dataclasses import dataclass, field

from tabs.errors import InputError
from tabs.keywords import check_range

BILSTM = "bilstm"
# These limits only turn a mistyped number into a message, before it uses up the memory.
_WIDEST, _MOST_LAYERS = 2**14, 100
MOST_PATHS = 10_000  # in a beam or an n-best list


@dataclass(frozen=True)
class BiLSTMSettings:
    """The defaults are the paper's."""

    embedding_size: int = 768
    hidden_size: int = 384  # per direction
    layers: int = 2
    dropout: float = 0.2
    char_features: int = 0

    def __post_init__(self) -> None:
        for name, least in (("embedding_size", 1), ("hidden_size", 1), ("char_features", 0)):
            check_range(name, getattr(self, name), least, _WIDEST)
        check_range("layers", self.layers, 1, _MOST_LAYERS)
        if not 0 <= self.dropout < 1:
            raise InputError(f"dropout must be from 0 to below 1, got {self.dropout}")


@dataclass(frozen=True)
class ModelSettings:
    model: str  # "bilstm", a folder or a name on the hub
    bilstm: BiLSTMSettings = field(default_factory=BiLSTMSettings)
    head: str = "softmax"
    beam: int | None = None  # the width of the autoregressive head's search
    freeze: int = 0  # how many of the lowest layers
    lora: int | None = None  # the adapters' rank
    new_classifier: bool = False  # if the data has new tags, replace the last layer instead of extending it

    def __post_init__(self) -> None:
        if self.beam is not None and (self.head != "autoregressive" or self.beam < 1):
            raise InputError("--beam must be at least 1, and needs --head autoregressive")
        if self.model != BILSTM and self.bilstm != BiLSTMSettings():
            raise InputError(f"the BiLSTM's sizes do not apply to the model {self.model!r}")
        check_range("freeze", self.freeze, 0)
        if self.lora is not None and self.lora < 1:
            raise InputError(f"lora must be a rank of at least 1, got {self.lora}")
        check_range("beam", self.beam, 1, MOST_PATHS)
