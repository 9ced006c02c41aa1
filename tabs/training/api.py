"""`tabs.train`: from data to a trained model, in memory or kept safe in a folder."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from tabs import keywords, storage
from tabs.data.api import READING_KEYWORDS, Data, announce, read_options, warn_if_already_read
from tabs.data.splits.division import Splits, read_splits
from tabs.errors import InputError
from tabs.inference.predictor import worst_errors
from tabs.migrations.splits import dividing_for
from tabs.models import hardware
from tabs.models.history import load_history
from tabs.models.settings import BILSTM
from tabs.reports import text
from tabs.selection.distributed import World
from tabs.selection.settings import SelectionSettings
from tabs.training import loop, tensorboard_log
from tabs.training.checkpointer import Checkpointer
from tabs.training.diagnostics import warn_of_little_learnt
from tabs.training.final_metrics import conclude
from tabs.training.folder import RunFolder
from tabs.training.ownership import METRICS_VERSION
from tabs.training.recipe import RECIPE_KEYWORDS, check_policy_settings, recipe_from
from tabs.training.result import Run
from tabs.training.settings import FolderSettings, Recipe, check_unchanged, describe
from tabs.training.setup import set_up
from tabs.training.signals import stop_requests
from tabs.training.state import Training

OnEpoch = Callable[[dict[str, Any]], object]
KEYWORDS = [*READING_KEYWORDS, *RECIPE_KEYWORDS, *keywords.names(FolderSettings)]
_log = logging.getLogger(__name__)


def train(
    train: Data,
    dev: Data | None = None,
    test: Data | None = None,
    model: str | os.PathLike[str] = BILSTM,
    out: str | os.PathLike[str] | None = None,
    *,
    on_epoch: OnEpoch | None = None,
    **flags: Any,
) -> Run:
    """Trains a tagger, as `tabs train` does.

    Args:
        train, dev, test: each anything that `tabs.read` takes or gives. Without `dev`, a tenth of `train` is held out.
            What `dev` or `test` shares with `train` is not trained on. Where that cannot be avoided, as when they are
            the same data, `metrics["training_scores"]` names the split.
        model: "bilstm", a transformers encoder by name or folder, or a finished run's folder to go on from.
        out: the run's folder. Without it nothing is written.
        on_epoch: called after each epoch with its entry in `metrics["epochs"]`; under torchrun, in every process.
        flags: any other flag of `tabs train`, with underscores: `epochs=2`, `budget="10m"`, `keep_best=True`.
            `--no-crop` is `crop=False`. The seed is set for all of torch.
            With `out`, Ctrl-C saves a checkpoint and raises an error.

    Returns:
        The run, with its `metrics` and a `predict` method.

    Example:
        >>> import tabs
        >>> sentences = [(["Ada", "left"], ["B-PER", "O"]), (["Ask", "Ada"], ["O", "B-PER"])] * 50
        >>> tabs.train(sentences, embedding_size=16, hidden_size=16, lr=0.03).predict("Ada left")["tags"]
        ['B-PER', 'O']
    """
    given = _plain_values(keywords.given({"model": model, **flags}, KEYWORDS))
    keeping, folder = keywords.filled(FolderSettings, given), None if out is None else RunFolder(storage.user_path(out))
    if folder is None and (needing := [name for name in keywords.names(FolderSettings) if given.get(name)]):
        raise InputError(f"{needing[0]} needs out, the run's folder")
    if "model" not in given:
        raise InputError('model must be "bilstm", a name or a folder, got None')
    if on_epoch is not None and not callable(on_epoch):
        raise InputError(f"on_epoch must be a function, got {on_epoch!r:.60}")
    if keeping.log:
        tensorboard_log.writer_class()
    check_policy_settings(given, [given.get("select", SelectionSettings.select)])

    hardware.join_torchrun(given.get("device", "auto"))
    world = World.current()
    is_resumed_here = folder is not None and keeping.resume and world.rank == 0  # only it has to see the folder
    begun_with = world.from_first(folder.settings() if folder and is_resumed_here else None)
    recipe = recipe_from(given, begun_with)
    settings, history = recipe.training, load_history(recipe.model.model)
    options, dividing = read_options(given), dividing_for(begun_with)
    splits = read_splits(train, dev, test, options, settings.seed, settings.cut, history, dividing)
    warn_if_already_read(given, train, dev, test)
    for corpus in splits.corpora:
        announce(corpus)
    if folder is None:
        return _in_memory(splits, recipe, on_epoch)
    if ended := world.from_first(is_resumed_here and folder.last_metrics()):
        now = describe(splits, recipe)
        if splits.undivided and ended["settings"].get("undivided_data"):
            del now["train_data"], now["dev_data"]  # they depend on the starting model, which may be gone or replaced
        check_unchanged(ended["settings"], now, str(folder.path))
    if finished := world.from_first(is_resumed_here and folder.finished_metrics()):
        return Run(splits.overlap() | finished, folder.path, recipe.training.device)
    return _in_folder(splits, recipe, on_epoch, folder, keeping)


def _in_memory(splits: Splits, recipe: Recipe, on_epoch: OnEpoch | None) -> Run:
    training, dev = set_up(splits, recipe), None
    for pause in _announced(training):
        if (dev := pause.dev) and on_epoch:
            on_epoch(dict(training.epochs[-1]))
    return _result(training, conclude(training, dev)[0], None)


def _in_folder(
    splits: Splits, recipe: Recipe, on_epoch: OnEpoch | None, folder: RunFolder, keeping: FolderSettings
) -> Run:
    writes, dev = World.current().rank == 0, None
    if writes:
        folder.check_free(keeping.resume, keeping.overwrite)
    training = set_up(splits, recipe)
    checkpointer = Checkpointer(training, folder.checkpoints, keeping.checkpoint_every)
    with ExitStack() as stack:
        if writes:
            stack.enter_context(folder.claimed(keeping.resume, keeping.overwrite))
        if keeping.resume:
            checkpointer.resume()
        curves = (
            stack.enter_context(closing(tensorboard_log.TensorBoardLog(folder.tensorboard, training)))
            if writes and keeping.log
            else None
        )
        request = stack.enter_context(stop_requests(training.world.size))
        for pause in _announced(training):
            if curves:
                curves.write(pause)
            if (dev := pause.dev) is None:
                checkpointer.before_step(request.signal)
                continue
            checkpointer.after_epoch(request.signal)  # first, so that an error in the user's function loses nothing
            if on_epoch:
                on_epoch(dict(training.epochs[-1]))
        metrics, mistagged = conclude(training, dev)
        if writes:
            folder.finish(training, metrics, worst_errors(training.tagger, mistagged, recipe.training.cut))
    training.world.wait_for_all()  # what follows may read the folder
    return _result(training, metrics, folder.path)


def _announced(training: Training) -> Iterator[loop.Pause]:
    sentences, tags = len(training.examples), len(training.tagger.labels)
    if (items := len(training.splits.train)) < sentences:
        _log.info("cut %d items into %d sentences (--no-cut)", items, sentences)
    _log.info("training on %d sentences with %d tags; the vote runs on %s", sentences, tags, training.backend)
    score = text.score_name({"entities": training.splits.has_entities, **training.splits.overlap()})
    for pause in loop.pauses(training):
        if pause.dev:
            _log.info("%s", text.epoch_line(training.epochs[-1], sentences, score))
        yield pause


def _result(training: Training, metrics: dict[str, Any], folder: Path | None) -> Run:
    warn_of_little_learnt(metrics)
    metrics = {"format_version": METRICS_VERSION, **metrics}
    return Run(metrics, folder, tagger=training.tagger.eval())


def _plain_values(given: Mapping[str, Any]) -> dict[str, Any]:
    """Times as seconds, and a device by its name."""
    times = {name: given[name] for name in ("budget", "checkpoint_every") if isinstance(given.get(name), str)}
    device = {"device": str(given["device"])} if "device" in given else {}
    return {**given, **device, **{name: keywords.seconds(time) for name, time in times.items()}}
