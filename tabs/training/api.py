"""`tabs.train`: reads the data, sets up a run, drives the loop, and returns the result."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import Any

from tabs import keywords, migrations, storage
from tabs.data.api import READING_KEYWORDS, Data, announce, read_options, warn_if_already_read
from tabs.data.corpus import Sentence
from tabs.data.splits.division import read_splits
from tabs.errors import InputError
from tabs.inference.predictor import Inputs, Predictor, worst_errors
from tabs.migrations.splits import dividing_for
from tabs.models import hardware
from tabs.models.records import load_history
from tabs.models.settings import BILSTM
from tabs.models.tagger import Tagger
from tabs.reports import text
from tabs.reports.card import save_card
from tabs.selection.distributed import World
from tabs.selection.settings import SelectionSettings
from tabs.training import loop
from tabs.training.final_metrics import conclude
from tabs.training.folder.checkpointer import Checkpointer
from tabs.training.folder.ownership import METRICS_VERSION
from tabs.training.folder.run_folder import RunFolder
from tabs.training.folder.tensorboard_log import TensorBoardLog, writer_class
from tabs.training.recipe import RECIPE_KEYWORDS, check_policy_settings, recipe_from
from tabs.training.settings import FolderSettings, check_unchanged, describe
from tabs.training.setup import Training, set_up

OnEpoch = Callable[[dict[str, Any]], object]
KEYWORDS = [*READING_KEYWORDS, *RECIPE_KEYWORDS, *keywords.names(FolderSettings)]
_FEW_STEPS = 100  # a run that was planned to be shorter gets a warning, since it can have learnt little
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
) -> "Run":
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
        writer_class()  # fails before any work is done, if tensorboard is missing
    check_policy_settings(given, [given.get("select", SelectionSettings.select)])

    hardware.join_torchrun(given.get("device", "auto"))
    world = World.current()
    is_resumed_here = folder is not None and keeping.resume and world.rank == 0  # the others may not see the folder
    begun_with = world.from_first(folder.settings() if folder and is_resumed_here else None)
    recipe = recipe_from(given, begun_with)
    settings, history = recipe.training, load_history(recipe.model.model)
    options, dividing = read_options(given), dividing_for(begun_with)
    splits = read_splits(train, dev, test, options, settings.seed, settings.cut, history, dividing)
    warn_if_already_read(given, train, dev, test)
    for corpus in splits.corpora:
        announce(corpus)
    if folder and (ended := world.from_first(is_resumed_here and folder.last_metrics())):
        now = describe(splits, recipe)
        if splits.undivided and ended["settings"].get("undivided_data"):
            del now["train_data"], now["dev_data"]  # they depend on the starting model, which may be gone or replaced
        check_unchanged(ended["settings"], now, str(folder.path))
        if finished := world.from_first(is_resumed_here and folder.finished_metrics()):
            return Run(splits.overlap() | finished, folder.path, settings.device)
    if folder and world.rank == 0:
        folder.check_free(keeping)

    training = set_up(splits, recipe)
    metrics = _train_in_folder(training, on_epoch, folder, keeping) if folder else _train(training, on_epoch)[0]
    _warn_of_little_learnt(metrics)
    metrics = {"format_version": METRICS_VERSION, **metrics}
    return Run(metrics, folder.path if folder else None, tagger=training.tagger.eval())


def _train_in_folder(
    training: Training, on_epoch: OnEpoch | None, folder: RunFolder, keeping: FolderSettings
) -> dict[str, Any]:
    writes = training.world.rank == 0
    checkpointer = Checkpointer(training, folder.checkpoints, keeping.checkpoint_every)
    with ExitStack() as stack:
        if writes:
            stack.enter_context(folder.claimed(keeping))
        if keeping.resume:
            checkpointer.resume()
        curves = []
        if writes and keeping.log:
            curves.append(stack.enter_context(closing(TensorBoardLog(folder.tensorboard, training))))
        stack.enter_context(checkpointer.deferring_signals())
        metrics, mistagged = _train(training, on_epoch, [*curves, checkpointer])
        if writes:
            folder.finish(training, metrics, worst_errors(training.tagger, mistagged, training.recipe.training.cut))
    training.world.wait_for_all()  # what follows may read the folder
    return metrics


def _train(
    training: Training, on_epoch: OnEpoch | None, writers: Sequence[TensorBoardLog | Checkpointer] = ()
) -> tuple[dict[str, Any], list[Sentence]]:
    sentences, tags = len(training.examples), len(training.tagger.labels)
    if (items := len(training.splits.train)) < sentences:
        _log.info("cut %d items into %d sentences (--no-cut)", items, sentences)
    _log.info("training on %d sentences with %d tags; the vote runs on %s", sentences, tags, training.backend)
    score = text.score_name({"entities": training.splits.has_entities, **training.splits.overlap()})
    dev = None
    for pause in loop.pauses(training):
        if dev := pause.dev:
            _log.info("%s", text.epoch_line(training.epochs[-1], sentences, score))
        for writer in writers:
            writer.write(pause)
        if dev and on_epoch:  # after the checkpoint, so that an error in the user's function loses nothing
            on_epoch(dict(training.epochs[-1]))
    return conclude(training, dev)


def _warn_of_little_learnt(metrics: dict[str, Any]) -> None:
    steps, remedy = metrics["steps"], "raise --epochs or --budget, lower --batch-size, or label more"
    if metrics["entities"] and all(set(given) == {"O"} for given in metrics["dev"]["confusion"].values()):
        _log.warning("after %d steps the model finds no entity in the dev set; %s", steps, remedy)
    elif metrics["saved"]["planned_steps"] < _FEW_STEPS:  # steps that selection saved were not needed
        _log.warning("this run took only %d steps, which is too few for a new model to learn; %s", steps, remedy)


def _plain_values(given: Mapping[str, Any]) -> dict[str, Any]:
    """Turns times such as "10m" into seconds, and a torch.device into its name."""
    times = {name: given[name] for name in ("budget", "checkpoint_every") if isinstance(given.get(name), str)}
    device = {"device": str(given["device"])} if "device" in given else {}
    return {**given, **device, **{name: keywords.seconds(time) for name, time in times.items()}}


class Run:
    """A finished run. `metrics` is what metrics.json holds, and `folder` is `out`, or None."""

    def __init__(
        self, metrics: dict[str, Any], folder: Path | None, device: str = "auto", tagger: Tagger | None = None
    ) -> None:
        self.metrics, self.folder, self._device, self._trained = metrics, folder, device, tagger

    def predict(self, inputs: Inputs) -> Any:
        """As `tabs.load(...).predict`."""
        return Predictor(self._tagger, migrations.settings(self.metrics["settings"])["cut"]).predict(inputs)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the model and its card, for `tabs.load`, into a folder that is new or empty.

        Like a run's `model/`, it can be published, since it has no record of the training sentences. A later run
        therefore cannot keep them out of its dev set. If you need that, give this run an `out`.
        """
        folder = storage.user_path(folder)
        if any(folder.glob("*")):
            raise InputError(f"{folder} is not empty; choose another folder")
        tagger = self._tagger
        folder.mkdir(parents=True, exist_ok=True)
        save_card(folder, self.metrics, tagger)
        tagger.save(folder)

    def __repr__(self) -> str:
        score = f"{text.split_name(self.metrics)} score {100 * self.metrics['dev']['f1']:.2f}"
        return f"<Run: {score} after {self.metrics['steps']} steps>"

    @cached_property
    def _tagger(self) -> Tagger:
        """A run that an earlier process finished is opened only when it is needed."""
        return self._trained or Tagger.load(str(self.folder)).to(hardware.choose_device(self._device))
