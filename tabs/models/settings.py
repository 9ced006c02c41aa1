"""Which model to build. Free of torch, so that the command line can show the defaults at once."""

from dataclasses import dataclass, field

from tabs.errors import InputError
from tabs.keywords import check_range

BILSTM = "bilstm"
_WIDEST = 2**14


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
        check_range("layers", self.layers, 1, 100)
        if not 0 <= self.dropout < 1:
            raise InputError(f"dropout must be from 0 to below 1, got {self.dropout}")


@dataclass(frozen=True)
class ModelSettings:
    model: str  # "bilstm", a folder or a name on the hub
    bilstm: BiLSTMSettings = field(default_factory=BiLSTMSettings)
    head: str = "softmax"
    beam: int | None = None  # the autoregressive head's
    freeze: int = 0  # the lowest layers
    lora: int | None = None  # the adapters' rank
    new_classifier: bool = False  # where the data has tags that a trained model lacks, in place of adding them

    def __post_init__(self) -> None:
        if self.beam is not None and (self.head != "autoregressive" or self.beam < 1):
            raise InputError("--beam must be at least 1, and needs --head autoregressive")
        if self.model != BILSTM and self.bilstm != BiLSTMSettings():
            raise InputError(f"the BiLSTM's sizes do not apply to the model {self.model!r}")
        if self.freeze < 0:
            raise InputError(f"freeze must be at least 0, got {self.freeze}")
        if self.lora is not None and self.lora < 1:
            raise InputError(f"lora must be a rank of at least 1, got {self.lora}")
        check_range("beam", self.beam, 1, 10_000)
