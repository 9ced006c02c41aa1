"""The paper's Algorithm 1: after each epoch the teacher votes on every sentence."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tabs.selection.sampler import Choice, EpochSampler
from tabs.selection.scorer import DISAGREEING, SETTLED, UNSEEN, UNSURE, Doubts, ModelOutputs, Scorer, verdicts_of
from tabs.selection.teacher import TRAINING_DRAWS, variational_loss
from tabs_kernels.tensors import sent_to

_TRAINING, _VOTING = 1, 2  # purposes of random streams


class _Weights(NamedTuple):
    mu: nn.Parameter  # [classes, hidden + 1], the bias last
    rho: nn.Parameter


class TrainedScorer(Scorer):
    """The teacher learns from the training batches, and votes in the scan."""

    reads_batches = True
    _learner: tuple[_Weights, torch.optim.Adam] | None = None

    def __call__(self, outputs: ModelOutputs, step: int) -> Doubts:
        setup = self.setup
        teacher, optimizer = self._learner_for(outputs)
        epsilon = torch.randn(TRAINING_DRAWS, *teacher.mu.shape, generator=setup.streams.generator(_TRAINING, step))
        # An overflow in half precision must not ruin the teacher for the rest of the run.
        features = outputs.features.flatten(0, 1).float().nan_to_num(0, 0, 0)
        share = len(outputs.labels) / setup.sentences
        added = self._neighbours_say(outputs)
        added = None if added is None else added.flatten(0, 1).nan_to_num(0, 0, 0)
        labels, epsilon = outputs.labels.flatten(), sent_to(epsilon, features.device)
        with torch.enable_grad(), torch.autocast(features.device.type, enabled=False):
            loss = variational_loss(teacher.mu, teacher.rho, setup.teacher, features, labels, epsilon, share, added)
            gradients = torch.autograd.grad(loss, [teacher.mu, teacher.rho])
        teacher.mu.grad, teacher.rho.grad = setup.world.sum(torch.stack(gradients))
        optimizer.step()
        return Doubts()

    def scanned(self, outputs: ModelOutputs, epoch: int) -> Doubts:
        teacher, _ = self._learner_for(outputs)
        decoder = self.setup.decoder
        tags = outputs.scores.argmax(dim=-1) if decoder is None else decoder.decode(outputs.scores, outputs.mask)
        seed = self.setup.streams.seed_for(_VOTING, epoch)  # one for the whole scan, so its weights are drawn once
        return Doubts(verdicts_of(self._vote(outputs, teacher.mu, teacher.rho, tags, seed)))

    def load(self, state: dict[str, Tensor]) -> None:
        super().load(state)
        self._learner = None

    def _learner_for(self, outputs: ModelOutputs) -> tuple[_Weights, torch.optim.Adam]:
        """Builds them at the first batch, which gives the sizes and the device. `state` shares their memory."""
        if self._learner is None:
            settings, features = self.setup.teacher, outputs.features
            mu = torch.zeros(outputs.scores.shape[-1], features.shape[-1] + 1, device=features.device)
            teacher = _Weights(nn.Parameter(mu), nn.Parameter(mu + settings.initial_rho))
            optimizer = torch.optim.Adam(teacher, lr=settings.teacher_lr, fused=True)
            saved, self.state = self.state, {}
            for name, parameter in teacher._asdict().items():
                moments = {key: torch.zeros_like(parameter) for key in ("exp_avg", "exp_avg_sq")}
                optimizer.state[parameter] = {"step": parameter.new_zeros(()), **moments}
                self.state[name] = parameter.detach()
                self.state |= {f"{name}.{key}": value for key, value in optimizer.state[parameter].items()}
            for name, value in saved.items():
                self.state[name].copy_(value)
            self._learner = teacher, optimizer
        return self._learner


class ScannedSampler(EpochSampler):
    """Chooses the sentences that the last scan doubted, or gave no verdict."""

    needs_scan = True
    _scanned: Tensor | None = None  # not in `state`: nothing is saved between a scan and its choice

    def update(self, ids: Tensor, doubts: Doubts) -> None:
        if doubts.verdicts is not None:
            if self._scanned is None:
                self._scanned = doubts.verdicts.new_full((self.sentences,), UNSEEN)
            self._scanned[sent_to(ids, self._scanned.device)] = doubts.verdicts

    def choose(self, epoch: int, progress: float) -> Choice:
        if self._scanned is None:
            return super().choose(epoch, progress)
        table, self._scanned = self.world.max(self._scanned.cpu()), None
        return Choice(table != SETTLED, int((table == UNSURE).sum()), int((table == DISAGREEING).sum()))
