"""Any transformers encoder with a token-classification head."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from tabs.encoder.dropout import QuickDropout
from tabs.encoder.quick_encoder import HeadCall, QuickEncoder
from tabs.encoder.tokens import first_position, from_packing
from tabs.encoder.views import shallow_copy
from tabs.errors import InputError
from tabs.models.batch import Batch, Windows
from tabs.models.partial_embedding import PartialEmbedding
from tabs.models.student import CLASSIFIER_NAMES, Student
from tabs.models.subwords import WordSplitter
from tabs_kernels.encoder import Grid

_USUAL_POSITIONS = 512  # BERT's, for a model that states no longest input


class TransformerStudent(Student):
    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__()
        self.model, self.tokenizer = model, tokenizer
        names = [name for name in CLASSIFIER_NAMES if isinstance(getattr(model, name, None), nn.Linear)]
        if not names:
            raise InputError(f"{type(model).__name__} does not end in a linear layer named classifier or score")
        self._classifier_name = names[0]
        if sorted(model.config.id2label) != list(range(model.config.num_labels)):
            raise InputError(f"{model.name_or_path}: a damaged model: its id2label does not count from 0 without a gap")
        self.labels = [model.config.id2label[index] for index in range(model.config.num_labels)]
        self.saved_with = getattr(model.config, "tabs_head", None)
        self.splitting = getattr(model.config, "tabs_splitting", None)
        # Small encoders need far larger steps: 5e-4 at width 128, 4e-5 at 768.
        self.learning_rate = float(np.interp(self.classifier.in_features, [128, 384, 768], [5e-4, 2e-4, 4e-5]))
        self._splitter = WordSplitter(tokenizer, _max_positions(model, tokenizer))
        self._padding = tokenizer.pad_token_id or 0
        self.quick_encoder: QuickEncoder = QuickEncoder(samples=False)

    @classmethod
    def load(cls, name: str) -> tuple["TransformerStudent", list[str]]:
        """The student, and the names of the weights that its files lack, which start at random."""
        try:
            with _quietly():
                model, loading = transformers.AutoModelForTokenClassification.from_pretrained(
                    name,
                    ignore_mismatched_sizes=True,
                    dtype=torch.float32,
                    output_loading_info=True,
                    trust_remote_code=False,
                )
                tokenizer = _load_tokenizer(name)
        except Exception as error:  # transformers, the hub and safetensors each raise their own kinds
            cause = str(error).strip().split("\n")[0]
            raise InputError(f"cannot load the model {name!r}, as a folder or from the hub: {cause}") from error
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise InputError(f"the model {name!r} has no tokenizer files")
        misfits = sorted(key if isinstance(key, str) else key[0] for key in loading["mismatched_keys"])
        shape = f"of the shape that config.json, with its {model.config.num_labels} labels, asks for"
        return cls(model, tokenizer), [*sorted(loading["missing_keys"]), *(f"a {key} {shape}" for key in misfits)]

    @property
    def classifier(self) -> nn.Linear:
        return getattr(self.model, self._classifier_name)

    def relabel(self, labels: Sequence[str], classifier: nn.Linear) -> None:
        setattr(self.model, self._classifier_name, classifier)
        self.labels, self.model.num_labels, config = list(labels), len(labels), self.model.config
        config.id2label, config.label2id = dict(enumerate(labels)), {label: at for at, label in enumerate(labels)}

    def encode(self, sentences: Sequence[Sequence[str]]) -> list[Windows]:
        return self._splitter.split(sentences)

    def forward(self, batch: Batch) -> Tensor:
        encoder, wanted = self.model.base_model, batch.first_tokens
        tokens = from_packing(encoder, batch.tokens, batch.packing)
        verdict = self.quick_encoder.verdict(encoder, tokens)
        if verdict.packed_path is None:
            grid = batch.packing.grid
            padded = _classifier_input(
                self.model, self._classifier_name, self._encode_padded, self._padded(batch, grid)
            )
            return batch.by_sentence(padded.flatten(0, 1).index_select(0, grid.cells[wanted]))
        states = self.quick_encoder.encode(encoder, verdict.packed_path, tokens, wanted)
        output = verdict.output_type(last_hidden_state=states[None])
        features = _classifier_input(
            self.model, self._classifier_name, lambda *_, **__: output, {"input_ids": wanted[None]}
        )
        return batch.by_sentence(features.squeeze(0))

    def skips_padding(self, batch: Batch) -> bool:
        encoder = self.model.base_model
        verdict = self.quick_encoder.verdict(encoder, from_packing(encoder, batch.tokens, batch.packing))
        return verdict.packed_path in ("fused", "packed")

    def layer_stack(self) -> nn.ModuleList:
        count = getattr(self.model.config, "num_hidden_layers", None)
        for module in self.model.base_model.modules():
            if isinstance(module, nn.ModuleList) and len(module) == count:
                return module
        raise InputError(f"{type(self.model).__name__} has no plain stack of layers, so none can be frozen")

    def for_export(self, batch: Batch) -> tuple[nn.Module, dict[str, Tensor]]:
        """It takes the tokenizer's output, and gives a row of logits for each sub-word."""
        inputs = self._padded(batch, batch.packing.grid)
        if getattr(self.model.config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = torch.zeros_like(inputs["input_ids"])
        return _Logits(self.model).eval(), inputs

    def freeze_unused_words(self, encoded: Sequence[Windows]) -> None:
        embedding = self.model.get_input_embeddings()
        if type(embedding) is nn.Embedding and embedding.weight.requires_grad:
            ids = np.concatenate([[self._padding], *(ids for sentence in encoded for ids in sentence.tokens)])
            self.model.set_input_embeddings(PartialEmbedding(embedding, torch.from_numpy(np.unique(ids)).long()))

    def save(self, folder: Path, head: str = "softmax") -> None:
        self.model.config.tabs_head, self.model.config.tabs_splitting = head, self.splitting
        self.tokenizer.model_max_length = _max_positions(self.model, self.tokenizer)  # pipelines cut long texts by it
        embedding = self.model.get_input_embeddings()
        if isinstance(embedding, PartialEmbedding):
            self.model.set_input_embeddings(embedding.merged())
        try:
            with _quietly():
                self.model.save_pretrained(folder)
                self.tokenizer.save_pretrained(folder)
        finally:
            self.model.set_input_embeddings(embedding)

    def _encode_padded(self, *args: Any, **kwargs: Any) -> Any:
        return self.quick_encoder(self.model.base_model, args, kwargs, HeadCall(labels=None))

    def _padded(self, batch: Batch, grid: Grid) -> dict[str, Tensor]:
        input_ids = batch.tokens[grid.rows].where(grid.filled, self._padding)
        return {"input_ids": input_ids, "attention_mask": grid.filled.long()}


def _classifier_input(
    model: Any, classifier_name: str, encode: Callable[..., Any], inputs: Mapping[str, Tensor]
) -> Tensor:
    """The input of the model's last layer. It runs a copy that has `encode` as its encoder, and lacks that layer."""
    view = shallow_copy(model, type(model))
    for name, child in model._modules.items():
        if child is model.base_model:
            view._modules[name] = _StandIn(child, encode)
        elif type(child) is nn.Dropout:
            view._modules[name] = shallow_copy(child, QuickDropout)
    view._modules[classifier_name] = nn.Identity()
    return type(view).forward(view, **inputs, return_dict=True).logits


class _StandIn:
    """Has the attributes of `encoder`, but calls `encode`."""

    def __init__(self, encoder: nn.Module, encode: Callable[..., Any]) -> None:
        self._encoder, self._encode = encoder, encode

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._encode(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._encoder, name)


class _Logits(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None) -> Tensor:
        # Broadcast, since the exported file's default is a single 0.
        types = {} if token_type_ids is None else {"token_type_ids": token_type_ids + torch.zeros_like(input_ids)}
        return self.model(input_ids=input_ids, attention_mask=attention_mask, **types).logits


def _load_tokenizer(name: str) -> Any:
    # Byte-level tokenizers would otherwise see every word as the rest of the one before.
    options = {"add_prefix_space": True, "trust_remote_code": False}
    try:
        return transformers.AutoTokenizer.from_pretrained(name, **options)
    except ValueError as error:
        if "TokenizersBackend" not in str(error):
            raise
        # transformers 5 saves its generic tokenizer under a name that transformers 4 does not know.
        return transformers.PreTrainedTokenizerFast.from_pretrained(name, **options)


def _max_positions(model: Any, tokenizer: Any) -> int:
    positions = getattr(model.config, "max_position_embeddings", None) or _USUAL_POSITIONS
    positions -= first_position(model.base_model)
    return min(positions if positions > 0 else _USUAL_POSITIONS, tokenizer.model_max_length)


@contextmanager
def _quietly() -> Iterator[None]:
    """Hides the report that the new head is untrained, and the progress bars of reading and writing weights."""
    logging = transformers.utils.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
