"""The tagger that a run starts from: a new BiLSTM, a pretrained encoder, or a trained model that goes on learning."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tabs.data.corpus import Sentence
from tabs.data.schemes import mark_spans, model_tags, usual_spelling
from tabs.errors import InputError
from tabs.models.bilstm import BiLSTMStudent
from tabs.models.heads import HEADS
from tabs.models.integrity import is_own
from tabs.models.settings import BILSTM, ModelSettings
from tabs.models.student import Student
from tabs.models.tagger import Tagger, head_for, load_student, model_folder

_log = logging.getLogger(__name__)
_CLASSIFIER_SCALE = 0.02  # of new weights, as in transformers
_NEW_TAG_HANDICAP = 5.0  # in logits; a new tag then starts at under 1% of the probability of the tag that it copies


class Start(NamedTuple):
    tagger: Tagger
    encoder_is_trained: bool
    classifier_is_trained: bool
    was_a_tagger: bool  # so it has been trained on some labelled text, perhaps with other tags


def start(settings: ModelSettings, labels: Sequence[str], sentences: Sequence[Sentence]) -> Start:
    if settings.head not in HEADS:
        raise InputError(f"head must be one of {', '.join(HEADS)}; got {settings.head!r}")
    words, options = [sentence.tokens for sentence in sentences], {"beam": settings.beam} if settings.beam else {}
    if settings.model == BILSTM:
        bilstm = BiLSTMStudent.for_corpus(settings.bilstm, labels, words)
        return Start(Tagger(bilstm, settings.head, **options), False, False, False)

    student, missing = load_student(settings.model)
    is_known = set(labels) <= set(student.labels)
    if isinstance(student, BiLSTMStudent):
        student = student.with_words_of(words)
    elif not (settings.new_classifier or missing or is_own(model_folder(settings.model)) or is_known):
        _respell(student)
    known, new = student.labels, [label for label in labels if label not in student.labels]
    if new and (missing or settings.new_classifier or not _is_same_task(settings.model, known, labels)):
        if not missing:
            _log.warning("%s was trained for other tags, so its last layer starts anew", settings.model)
        student.relabel(labels, _new_classifier(student, len(labels)))
        return Start(Tagger(student, settings.head, **options), True, False, not missing)
    saved = head_for(student, settings.model)
    if new:
        _log.info("%s keeps its %d tags, and gains %s", settings.model, len(known), ", ".join(map(repr, new)))
        student.relabel([*known, *new], _grown_classifier(student, len(new)))

    if saved is None or saved["head"] != settings.head:
        if saved is not None:
            _log.warning("%s has a %s head, which --head %s replaces", settings.model, saved["head"], settings.head)
        return Start(Tagger(student, settings.head, **options), True, not missing, not missing)
    tagger, weights = Tagger(student, settings.head, **saved["options"] | options), saved["weights"]
    for name, axes in tagger.head._tag_axes.items():
        for axis in axes:
            weights[name] = _with_new_tags(weights[name], axis, known, len(new), is_input=name == "reader.weight")
    tagger.head.load_state_dict(weights)
    return Start(tagger, True, True, True)


def _is_same_task(name: str, known: Sequence[str], labels: Sequence[str]) -> bool:
    """Entity tags must share more than O, unless tabs trained the model. Plain tags must share more than half."""
    shared = set(known) & set(labels)
    if mark_spans(known) and mark_spans(labels):
        in_iob2 = all(label[0] in "OBI" for label in known)
        return in_iob2 and (bool(shared - {"O"}) or is_own(model_folder(name)))
    return 2 * len(shared) > min(len(known), len(labels))


@torch.no_grad()
def _respell(student: Student) -> None:
    """Gives labels such as B-O and [PAD] their usual tags, with one row of the classifier for each tag."""
    tags = model_tags(student.labels)
    if tags == student.labels:
        return
    distinct = list(dict.fromkeys(tags))
    layer = _new_classifier(student, len(distinct))
    for row, tag in enumerate(distinct):
        rows = [at for at, label in enumerate(student.labels) if usual_spelling(label) == tag] or [tags.index(tag)]
        for new, old in zip(layer.parameters(), student.classifier.parameters(), strict=True):
            new[row] = old[rows].mean(dim=0)
    student.relabel(distinct, layer)


def _new_classifier(student: Student, tags: int) -> nn.Linear:
    old = student.classifier
    layer = nn.Linear(old.in_features, tags, bias=old.bias is not None)
    nn.init.normal_(layer.weight, std=_CLASSIFIER_SCALE)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


@torch.no_grad()
def _grown_classifier(student: Student, added: int) -> nn.Linear:
    """A new tag never has the best score until it is learnt."""
    old, known = student.classifier, student.labels
    layer = _new_classifier(student, len(known) + added)
    for grown, values in zip(layer.parameters(), old.parameters(), strict=True):
        grown.copy_(_with_new_tags(values, 0, known, added))
    if layer.bias is not None:
        layer.bias[len(known) :] -= _NEW_TAG_HANDICAP
    return layer


def _with_new_tags(values: Tensor, axis: int, known: Sequence[str], count: int, is_input: bool = False) -> Tensor:
    """Adds `count` tags as copies of O, or else of the mean tag. Weights that take their scores as input start at 0."""
    before, after = values.tensor_split([len(known)], axis)
    like = before.narrow(axis, known.index("O"), 1) if "O" in known else before.mean(dim=axis, keepdim=True)
    return torch.cat([before, *[like * (not is_input)] * count, after], axis)
