"""Builds the parts of a run. That checks every setting, so nothing that the user gave can fail once it has begun."""

import time
from dataclasses import replace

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
from tabs.models.history import has_history
from tabs.models.initialization import start
from tabs.models.margins import Margins
from tabs.models.settings import BILSTM
from tabs.models.tagger import Tagger
from tabs.selection.distributed import World
from tabs.selection.policies import check_settings
from tabs.selection.sampler import find_copies
from tabs.selection.selection import Selection
from tabs.selection.settings import SelectionSettings
from tabs.training.best import Best
from tabs.training.epoch_loss import EpochLoss
from tabs.training.objective import Objective
from tabs.training.optimizer import Optimizer
from tabs.training.settings import Recipe, TrainingSettings, describe
from tabs.training.state import Training
from tabs.training.validation import ToScore
from tabs_kernels.vote.dispatch import backend_for
from tabs_kernels.vote.problem import MAX_CLASSES

_CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
_WARMUP_SHARE = 0.1  # of a full epoch
# Adam's first steps move every weight by the whole rate, which can cost a trained model ten points of F1.
_TRAINED_WARMUP_STEPS = 30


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
        torch.manual_seed(settings.seed + world.rank)  # the same weights, but dropout of its own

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
        loss=EpochLoss(device, world),
        best=Best(),
        epochs=[],
    )


def selection_for(
    tagger: Tagger, examples: list[Example], selection: SelectionSettings, settings: TrainingSettings
) -> Selection:
    decoder = None if isinstance(tagger.head, Softmax) else tagger.head
    clock = _CLOCKS[settings.clock]
    built = Selection(selection, len(examples), tagger.student.classifier, decoder, settings.seed, clock)
    contents = (b"".join(tokens.tobytes() for tokens in example.encoded.tokens) for example in examples)
    built.sampler.note_copies(find_copies(contents))
    return built


def _with_inner_tags(labels: list[str], sentences: list[Sentence], has_subwords: bool) -> list[str]:
    """A type whose entities are all one word long still needs its I tag, for their parts and sub-words."""
    inner = map(continued, labels) if has_subwords else (tag for sentence in sentences for tag in sentence.tags)
    return sorted({*labels, *inner}, key=lambda tag: (tag != "O", tag))


def _check_tag_count(splits: Splits, tags: int) -> None:
    if tags > MAX_CLASSES:
        raise InputError(f"{splits.train.name}: {tags} tags, but at most {MAX_CLASSES}; is --tag-column right?")
