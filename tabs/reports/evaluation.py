"""`tabs.evaluate`: predicted tags against gold ones."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from tabs.data import schemes
from tabs.data.api import Data, announce, is_table, plain_list, read_options
from tabs.data.clues import names_predictions
from tabs.data.corpus import Corpus, ReadOptions
from tabs.data.reading import Held
from tabs.errors import InputError
from tabs.keywords import check_choice
from tabs.reports import columns
from tabs.reports.columns import Columns
from tabs.reports.pairing import Place, have_words

MODES = ("conlleval", "strict")


def evaluate(
    gold: Data,
    predicted: Data | None = None,
    mode: str = "conlleval",
    *,
    tag_column: str | int | None = None,
    pred_column: str | int | None = None,
) -> dict[str, Any]:
    """Scores entities as seqeval does, and plain tags by accuracy. What the reader has to say is logged as a warning.

    Args:
        gold, predicted: each a list of tag lists, what `predict` returned, or anything that `tabs.read` takes or gives.
            Entities are matched by their characters, so the two sides may split a text into other words.
            Without `predicted`, `gold` holds both.
        mode: "strict" leaves out entities whose tags break the scheme.
        tag_column, pred_column: the columns or fields of the gold and of the predicted tags, where that is unclear.

    Returns:
        What `tabs evaluate --json` prints: `precision`, `recall`, `f1` and `accuracy` from 0 to 1, `per_type`,
        `f1_interval` and `confusion`.

    Example:
        >>> import tabs
        >>> tabs.evaluate([["B-PER", "O", "B-LOC"]], [["B-PER", "O", "O"]])["recall"]
        0.5
    """
    check_choice("mode", mode, MODES)
    options = read_options({"tag_column": tag_column})
    is_one_list = predicted is gold
    gold = _listed(gold)
    predicted = gold if is_one_list else None if predicted is None else _listed(predicted)
    _check_empty_alike(gold, predicted)
    return compare(*read_pair(gold, predicted, options, None if pred_column is None else str(pred_column)), mode)


def read_pair(gold: Data, predicted: Data | None, options: ReadOptions, column: str | None) -> tuple[Corpus, Corpus]:
    """The options describe the gold file, and `column` the predictions. What the reader has to say is logged."""
    gold_file = Columns(gold, "gold", options)
    if predicted is None or _is_one_file(gold, predicted):
        wanted, given = columns.both_in(gold_file, column, may_repeat=predicted is not None)
        announce(wanted)
    else:
        announce(wanted := columns.gold_in(gold_file))
        given = _from_own_file(predicted, wanted, gold_file, column)
    announce(given)
    return wanted, given


def _is_one_file(gold: Data, predicted: Data) -> bool:
    if isinstance(gold, str | os.PathLike) and isinstance(predicted, str | os.PathLike):
        return os.path.realpath(gold) == os.path.realpath(predicted)
    return gold is predicted


def _from_own_file(source: Data, gold: Corpus, gold_file: Columns, column: str | None) -> Corpus:
    """Tries the gold file's reading flags first, and then without them, since the layouts may differ."""
    flags, held, errors = columns.like_gold(gold_file.options, gold), Held(), []
    for options in dict.fromkeys([flags, replace(flags, tag_column=None), ReadOptions(scheme=flags.scheme)]):
        try:
            predicted = columns.predictions_in(Columns(source, "predicted", options, held), gold, gold_file, column)
        except InputError as error:
            errors.append(error)
            continue
        if options != flags:
            predicted.findings.chose("does not fit the flags for reading, so it was read without them")
        return predicted
    raise next((error for error in reversed(errors) if isinstance(error, columns.Unclear)), errors[0])


def compare(gold: Corpus, predicted: Corpus, mode: str) -> dict[str, Any]:
    """The predictions must be aligned. Entities are matched by their characters, however the words were split."""
    from tabs.reports import scores  # loads numpy, which `tabs --help` should not wait for

    # A file with few or broken entities can look like IO; the gold file's scheme is then the better guide.
    kinds = gold.scheme, gold.scheme if predicted.scheme == "IO" else predicted.scheme
    ours, theirs = (
        [replace(s, tags=s.written_tags or s.tags) for s in corpus] if scheme == "IOB2" else corpus.sentences
        for corpus, scheme in zip((gold, predicted), kinds, strict=True)
    )
    theirs = [b if have_words(a, b) else replace(b, tokens=a.tokens) for a, b in zip(ours, theirs, strict=True)]
    found = scores.matched(ours, theirs, gold.scheme != schemes.PLAIN, kinds if mode == "strict" else (None, None))
    return {
        **found.scores(),
        "f1_interval": scores.f1_interval(found.gold, found.predicted),
        "mode": mode,
        "confusion": scores.confusion_table(found.gold_tags, found.predicted_tags),
    }


def _listed(source: Data) -> Data:
    if isinstance(source, str | os.PathLike | Corpus | Mapping) or is_table(source):
        return source
    return [_with_words(item) for item in source] if isinstance(source, Iterable) else source


def _check_empty_alike(gold: Data, predicted: Data | None) -> None:
    """The reader skips empty sentences, which must not shift one side against the other."""
    if isinstance(gold, list) and isinstance(predicted, list):
        for number, pair in enumerate(zip(gold, predicted, strict=False), 1):
            if all(isinstance(item, tuple) for item in pair) and (pair[0] == ([], [])) != (pair[1] == ([], [])):
                raise InputError(f"predicted:{number}: {len(pair[1][0])} tags, but gold:{number} has {len(pair[0][0])}")


def _with_words(item: Any) -> Any:
    is_from_predict = isinstance(item, Mapping) and {"tokens", "tags", "confidences", "entities"} <= set(item)
    if is_from_predict and not any(names_predictions(str(name)) for name in item):
        return item["tokens"], item["tags"]
    tags = plain_list(item)
    if isinstance(tags, list) and all(isinstance(tag, str | int) for tag in tags):
        return [Place(f"word {at}") for at in range(1, len(tags) + 1)], tags
    return item
