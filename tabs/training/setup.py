"""Builds the parts of a run. Every setting is checked here, so that none can fail once training has begun."""

import time
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from tabs.data.corpus import Sentence
from tabs.data.schemes import continued
from tabs.data.splits.division import Splits
from tabs.data.text.cutting import LONGEST_TO_LEARN, Cut
from tabs.data.text.word_parts import LETTERS, PARTS, WORDS, in_parts, splitting_for
from tabs.encoder.dropout import use_quick_dropout
from tabs.errors import InputError
from tabs.models import freeze_and_lora, hardware
from tabs.models.batch import Example, pack, token_counts
from tabs.models.heads import Softmax
from tabs.models.initialization import start
from tabs.models.margins import Margins
from tabs.models.records import has_history
from tabs.models.settings import BILSTM
from tabs.models.tagger import Tagger
from tabs.selection.distributed import World
from tabs.selection.policies import check_settings
from tabs.selection.sampler import find_copies
from tabs.selection.selection import Selection
from tabs.selection.settings import SelectionSettings
from tabs.training.objective import Objective
from tabs.training.optimizer import Optimizer
from tabs.training.settings import Recipe, TrainingSettings, describe
from tabs.training.validation import Best, ToScore
from tabs_kernels.vote.dispatch import backend_for
from tabs_kernels.vote.problem import MAX_CLASSES

_WARMUP_SHARE = 0.1  # the learning rate rises over this share of an epoch on all data
# Adam's first steps move every weight by the whole rate, which can cost a trained model ten points of F1.
_TRAINED_WARMUP_STEPS = 30


@dataclass(frozen=True)
class Training:
    # These never change.
    splits: Splits
    sentences: list[Sentence]  # those to train on, with long items cut
    examples: list[Example]
    dev: ToScore
    recipe: Recipe
    description: dict[str, Any]  # the settings, as in metrics.json
    objective: Objective
    world: World
    backend: str  # the kernel that votes
    bf16: bool
    fits_head: bool
    skips_padding: bool

    # The loop changes these, and a checkpoint holds them.
    tagger: Tagger
    encoder: torch.nn.Module  # the tagger, wrapped in DistributedDataParallel if there are several processes
    optimizer: Optimizer
    selection: Selection
    margins: Margins
    loss_totals: torch.Tensor  # this epoch's summed loss and its count of words, on the device
    best: Best
    epochs: list[dict[str, Any]]  # as in metrics.json


def set_up(splits: Splits, recipe: Recipe) -> Training:
    model, selection, settings = recipe
    check_settings(selection.select, selection.epochs, selection.budget, selection.keep)
    device, world = hardware.choose_device(settings.device), World.current()
    splitting = splits.splitting or (splitting_for(splits.train.sentences) if splits.has_entities else WORDS)
    items = [in_parts(item, splitting) for item in splits.train]
    sentences = Cut(items, enabled=settings.cut, longest=LONGEST_TO_LEARN).pieces
    try:
        backend = backend_for(selection.teacher.backend, device)
    except (ValueError, RuntimeError) as error:
        raise InputError(str(error)) from error
    labels = splits.labels()
    if splitting in (PARTS, LETTERS):
        labels = _with_inner_tags(labels, sentences, has_subwords=model.model != BILSTM)
    _check_tag_count(splits, len(labels))

    torch.manual_seed(settings.seed)
    tagger, encoder_is_trained, classifier_is_trained, was_a_tagger = start(model, labels, sentences)
    if was_a_tagger and not has_history(model.model):
        splits = replace(splits, history=replace(splits.history, is_complete=False))
    _check_tag_count(splits, len(tagger.labels))
    tagger.student.splitting = splitting
    examples = tagger.examples(sentences)
    if model.freeze:
        freeze_and_lora.freeze_lowest(tagger.student, model.freeze)
    if model.lora:
        freeze_and_lora.add_lora(tagger.student, model.lora)
    tagger.student.freeze_unused_words([example.encoded for example in examples])
    use_quick_dropout(tagger)
    tagger.to(device)
    skips_padding = tagger.student.skips_padding(pack(examples, [int(token_counts(examples).argmax())], device))
    objective = Objective(tagger.head, tagger.labels, settings.objective, device)
    encoder: torch.nn.Module = tagger
    if world.size > 1:
        encoder = DistributedDataParallel(tagger, broadcast_buffers=False)
        torch.manual_seed(settings.seed + world.rank)  # each process has the same weights, but its own dropout

    words = [len(example.labels) for example in examples]
    warmup_steps = int(_WARMUP_SHARE * len(examples) / settings.batch_size / world.size)
    if classifier_is_trained:
        warmup_steps = max(warmup_steps, _TRAINED_WARMUP_STEPS)
    bf16 = hardware.uses_bf16(settings.precision, device, tagger.student.classifier.in_features)
    if tagger.student.quick_encoder:
        tagger.student.quick_encoder.samples = recipe.samples
    return Training(
        splits=splits,
        sentences=sentences,
        examples=examples,
        dev=ToScore(tagger, splits.dev, splits.has_entities, settings.cut),
        recipe=recipe,
        description=describe(splits, recipe) | {"cost_matrix": objective.cost_matrix},
        objective=objective,
        world=world,
        backend=backend,
        bf16=bf16,
        fits_head=settings.fit_head and encoder_is_trained and not classifier_is_trained,
        skips_padding=skips_padding,
        tagger=tagger,
        encoder=encoder,
        optimizer=Optimizer(tagger, recipe, warmup_steps, settings.batch_size * sum(words) / len(words)),
        selection=selection_for(tagger, examples, selection, settings),
        margins=Margins(words, device),
        loss_totals=torch.zeros(2, device=device),
        best=Best(),
        epochs=[],
    )


def selection_for(
    tagger: Tagger, examples: list[Example], selection: SelectionSettings, settings: TrainingSettings
) -> Selection:
    decoder = None if isinstance(tagger.head, Softmax) else tagger.head
    clock = time.process_time if settings.clock == "cpu" else time.perf_counter
    built = Selection(selection, len(examples), tagger.student.classifier, decoder, settings.seed, clock)
    contents = (b"".join(tokens.tobytes() for tokens in example.encoded.tokens) for example in examples)
    built.sampler.note_copies(find_copies(contents))
    return built


def _with_inner_tags(labels: list[str], sentences: list[Sentence], has_subwords: bool) -> list[str]:
    """A type whose entities are all one word long still needs its I- tag, since a word may be split further."""
    inner = map(continued, labels) if has_subwords else (tag for sentence in sentences for tag in sentence.tags)
    return sorted({*labels, *inner}, key=lambda tag: (tag != "O", tag))


def _check_tag_count(splits: Splits, tags: int) -> None:
    if tags > MAX_CLASSES:
        raise InputError(f"{splits.train.name}: {tags} tags, but at most {MAX_CLASSES}; is --tag-column right?")
