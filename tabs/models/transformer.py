"""Any transformers encoder with a token-classification head."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from tabs.errors import InputError
from tabs.models import bert_layout
from tabs.models.classifier import find_classifier
from tabs.models.student import Student, padded
from tabs.models.subwords import Windows, WordSplitter
from tabs.models.used_rows import UsedRows

_USUAL_POSITIONS = 512


class TransformerStudent(Student):
    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__()
        self.model, self.tokenizer = model, tokenizer
        self.labels = [model.config.id2label[index] for index in range(model.config.num_labels)]
        # Small encoders want far larger steps: 5e-4 at width 128, 4e-5 at 768.
        self.learning_rate = float(np.interp(self.classifier.in_features, [128, 384, 768], [5e-4, 3e-4, 4e-5]))
        self._splitter = WordSplitter(tokenizer, _max_positions(model, tokenizer))
        self._padding = tokenizer.pad_token_id or 0

    @classmethod
    def load(cls, name: str, labels: Sequence[str] | None = None) -> "TransformerStudent":
        """With `labels`, a model to train on them; without, a trained token classifier."""
        try:
            with _quietly():
                config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
                keeps_head = labels is None or set(labels) <= set(config.id2label.values())
                if labels is not None and not keeps_head:
                    config.id2label = dict(enumerate(labels))
                    config.label2id = {label: index for index, label in enumerate(labels)}
                model, loading = transformers.AutoModelForTokenClassification.from_pretrained(
                    name,
                    config=config,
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
        student = cls(model, tokenizer)
        if labels is None and loading["missing_keys"]:
            raise InputError(f"{name!r} is not a trained token classifier: it lacks {min(loading['missing_keys'])}")
        if not keeps_head:
            # A head of the right size may have been loaded, trained for other tags.
            nn.init.normal_(student.classifier.weight, std=getattr(config, "initializer_range", 0.02))
            if student.classifier.bias is not None:
                nn.init.zeros_(student.classifier.bias)
        return student

    @cached_property
    def classifier(self) -> nn.Linear:
        head = find_classifier(self.model)
        if head is None:
            raise InputError(f"{type(self.model).__name__} does not end in a linear layer named classifier or score")
        return head

    def encode(self, sentences: Sequence[Sequence[str]]) -> list[Windows]:
        return self._splitter.split(sentences)

    def collate(self, encoded: Sequence[Windows]) -> dict[str, Tensor]:
        windows = [ids for sentence in encoded for ids in sentence.ids]
        input_ids = padded(windows, self._padding)
        width = input_ids.shape[1]
        starts = iter(range(0, len(windows) * width, width))
        positions = [np.concatenate([at + next(starts) for at in sentence.first_pieces]) for sentence in encoded]
        words = torch.tensor([len(row) for row in positions])
        is_word = torch.arange(int(words.max())) < words[:, None]
        return {
            "input_ids": input_ids,
            "attention_mask": (torch.arange(width) < torch.tensor([len(ids) for ids in windows])[:, None]).long(),
            "first_pieces": torch.from_numpy(np.concatenate(positions)).long(),
            "word_numbers": is_word.flatten().cumsum(0).view_as(is_word) - 1,
        }

    def forward(self, input_ids: Tensor, attention_mask: Tensor, first_pieces: Tensor, word_numbers: Tensor) -> Tensor:
        """`first_pieces` has each word's place in the flat batch; `word_numbers` lays the words out by sentence."""
        if bert_layout.takes_additive_mask(self.model):
            attention_mask = attention_mask[:, None, None, :].log()
        with ExitStack() as hooks:
            if (after_attention := bert_layout.after_last_attention(self.model)) is None:
                word_numbers = first_pieces[word_numbers]
            else:
                hooks.enter_context(after_attention.register_forward_pre_hook(_picking(first_pieces[None])))
            # Picking the words just before the classifier works whatever layers a model puts in front of it.
            hooks.enter_context(self.classifier.register_forward_pre_hook(_picking(word_numbers)))
            return self.model(input_ids=input_ids, attention_mask=attention_mask).logits

    def for_export(self, batch: dict[str, Tensor]) -> tuple[nn.Module, dict[str, Tensor]]:
        """The usual signature, with a row of logits for each sub-word."""
        return _Logits(self.model).eval(), {name: batch[name] for name in ("input_ids", "attention_mask")}

    def freeze_unused_words(self, encoded: Sequence[Windows]) -> None:
        embedding = self.model.get_input_embeddings()
        if type(embedding) is nn.Embedding:
            ids = np.concatenate([[self._padding], *(ids for sentence in encoded for ids in sentence.ids)])
            self.model.set_input_embeddings(UsedRows(embedding, torch.from_numpy(np.unique(ids)).long()))

    def save(self, folder: Path) -> None:
        embedding = self.model.get_input_embeddings()
        if isinstance(embedding, UsedRows):
            self.model.set_input_embeddings(embedding.merged())
        try:
            with _quietly():
                self.model.save_pretrained(folder)
                self.tokenizer.save_pretrained(folder)
        finally:
            self.model.set_input_embeddings(embedding)


class _Logits(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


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


def _picking(places: Tensor) -> Callable[[nn.Module, tuple[Tensor, ...]], tuple[Tensor, ...]]:
    """A hook that keeps these places of a layer's `[batch, length, hidden]` inputs, counted through the batch."""
    return lambda _, inputs: tuple(nn.functional.embedding(places, states.flatten(0, 1)) for states in inputs)


def _max_positions(model: Any, tokenizer: Any) -> int:
    positions = getattr(model.config, "max_position_embeddings", None) or _USUAL_POSITIONS
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    if getattr(table, "padding_idx", None) is not None:  # RoBERTa counts positions from after its padding index
        positions -= table.padding_idx + 1  # type: ignore[union-attr]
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
