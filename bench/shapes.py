"""Well-known encoders' shapes with random weights, for timings that need no download."""

from typing import Any

import tokenizers
import transformers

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
}


def random_model(family: str, labels: int, is_tiny: bool = False) -> Any:
    kind, sizes = SHAPES[family]
    sizes = sizes | {"hidden_size": 48, "num_hidden_layers": 1, "intermediate_size": 48} if is_tiny else sizes
    config = transformers.AutoConfig.for_model(kind, num_labels=labels, **sizes)
    return transformers.AutoModelForTokenClassification.from_config(config)


def word_tokenizer(words: tuple[str, ...] = ()) -> Any:
    """With a piece for each word."""
    numbers = {word: at for at, word in enumerate(dict.fromkeys(["[PAD]", "[UNK]", *words]))}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(numbers, "[UNK]"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]", unk_token="[UNK]")
