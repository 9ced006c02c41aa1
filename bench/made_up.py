"""Well-known encoders with random weights, and random rows, for timings that need no download."""

import random
from typing import Any

import tokenizers
import transformers

TAGS, WORDS = 9, 1000
TOY = {"hidden_size": 48, "num_hidden_layers": 1, "intermediate_size": 48}  # for tests and rehearsals
_ENTITY_SHARE = 0.01
_DEBERTA_V3 = {
    **{"vocab_size": 128100, "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12},
    **{"intermediate_size": 3072, "relative_attention": True, "position_buckets": 256, "share_att_key": True},
    **{"pos_att_type": ["p2c", "c2p"], "norm_rel_ebd": "layer_norm", "position_biased_input": False},
}
SHAPES: dict[str, tuple[str, dict[str, Any]]] = {
    "MiniLM": ("bert", {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}),
    "BERT-base": ("bert", {}),
    "DistilBERT": ("distilbert", {}),
    "ModernBERT": ("modernbert", {}),
    "DeBERTa-v3": ("deberta-v2", _DEBERTA_V3),
    "Llama": ("llama", {"hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 2048}),
}


def random_model(family: str, labels: int, **changes: Any) -> Any:
    kind, sizes = SHAPES[family]
    config = transformers.AutoConfig.for_model(kind, num_labels=labels, **sizes | changes)
    return transformers.AutoModelForTokenClassification.from_config(config)


def random_rows(count: int, lengths: range | None) -> list[dict[str, list[int]]]:
    """Each word has one tag, and entities are rare. Without `lengths`, rows are as long as CoNLL-2003's sentences."""
    chance, rows = random.Random(0), []
    for _ in range(count):
        length = chance.choice(lengths) if lengths else 4 + round(chance.gammavariate(1.6, 10))
        ids = chance.choices(range(1, WORDS), k=length)
        labels = [1 + word % (TAGS - 1) if word <= _ENTITY_SHARE * WORDS else 0 for word in ids]
        rows.append({"input_ids": ids, "labels": labels})
    return rows


def word_tokenizer(words: tuple[str, ...] = ()) -> Any:
    """A tokenizer that keeps each of these words whole."""
    numbers = {word: at for at, word in enumerate(dict.fromkeys(["[PAD]", "[UNK]", *words]))}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(numbers, "[UNK]"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]", unk_token="[UNK]")
