"""Small corpora and models, made here so that the tests need no download."""

import io
import random

import torch

from tabs.reports import scores

PEOPLE, PLACES = ["Ada", "Bo", "Cyril", "Dana Eide", "Ngozi"], ["Oslo", "Lima", "New York", "Accra"]
FILLERS = ["met", "saw", "the", "old", "friend", "near", "in", "and", "left"]
LABELS = ["O", "B-LOC", "B-PER", "I-LOC", "I-PER"]
ARCHITECTURES = ["bert", "distilbert", "roberta", "xlm-roberta", "deberta-v2", "modernbert"]


def score(gold, predicted, *, entities):
    """Of tags as they are, without the reader's changes."""
    return scores.Matched(scores.items(gold, entities), scores.items(predicted, entities), gold, predicted).scores()


def sentences(count, seed=0):
    """(words, tags) pairs that a small model can learn."""
    chance, made = random.Random(seed), []
    for _ in range(count):
        words, tags = [], []
        for _ in range(chance.randint(1, 4)):
            fillers = chance.choices(FILLERS, k=chance.randint(1, 3))
            kind, names = chance.choice([("PER", PEOPLE), ("LOC", PLACES)])
            name = chance.choice(names).split()
            words += fillers + name
            tags += ["O"] * len(fillers) + [f"B-{kind}"] + [f"I-{kind}"] * (len(name) - 1)
        made.append((words, tags))
    return made


def unlike(others, count, seed):
    """Sentences for a dev set that takes none of `others` out of training."""
    return [pair for pair in sentences(2 * count, seed) if pair not in others][:count]


def write_conll(path, pairs):
    blocks = ["".join(f"{word} {tag}\n" for word, tag in zip(*pair, strict=True)) for pair in pairs]
    path.write_text("\n".join(blocks), encoding="utf-8")
    return str(path)


def word_piece_tokenizer():
    import tokenizers
    import transformers

    letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.,"
    pieces = [
        "[UNK]",
        "[PAD]",
        "[CLS]",
        "[SEP]",
        *FILLERS,
        "Os",
        "##lo",
        "Ada",
        "York",
        *letters,
        *(f"##{c}" for c in letters),
        "New",  # or it would share its first piece with Ngozi
    ]
    core = tokenizers.Tokenizer(
        tokenizers.models.WordPiece({piece: at for at, piece in enumerate(pieces)}, unk_token="[UNK]")
    )
    core.normalizer = tokenizers.normalizers.BertNormalizer(lowercase=False)
    core.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    core.post_processor = tokenizers.processors.TemplateProcessing(
        "[CLS] $A [SEP]", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    special = {"unk_token": "[UNK]", "pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, model_input_names=["input_ids", "attention_mask"], **special
    )


def small_transformer(architecture="bert", positions=64, labels=LABELS, layers=1, **options):
    import transformers

    sizes = {"hidden_size": 32, "num_hidden_layers": layers, "num_attention_heads": 2}
    sizes["hidden_dim" if architecture == "distilbert" else "intermediate_size"] = 32
    if architecture == "modernbert":
        sizes |= {"bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3, "num_hidden_layers": 2}
    config = transformers.AutoConfig.for_model(
        architecture,
        vocab_size=160,
        max_position_embeddings=positions,
        pad_token_id=1,
        id2label=dict(enumerate(labels)),
        **sizes | options,
    )
    config.label2id = {label: index for index, label in enumerate(labels)}
    torch.manual_seed(0)
    return transformers.AutoModelForTokenClassification.from_config(config)


def save_transformer(folder, *arguments, **options):
    small_transformer(*arguments, **options).save_pretrained(folder)
    word_piece_tokenizer().save_pretrained(folder)
    return str(folder)


def workbook(*rows):
    import openpyxl

    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(file)
    return file.getvalue()
