"""The paper's Algorithm 1: after each epoch the teacher votes on every sentence."""

import torch
from torch import Tensor

from tabs.selection.policies.base import DISAGREEING, UNSURE, Batch, Choice, Context, Policy, verdicts
from tabs.selection.teacher import TRAINING_DRAWS, Teacher
from tabs_kernels.tensors import sent_to

_TRAINING, _VOTING = 1, 2  # purposes of random streams


class Paper(Policy):
    reads_batches = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._learner: tuple[Teacher, torch.optim.Adam] | None = None

    def observe(self, batch: Batch, step: int) -> None:
        context = self.context
        teacher, optimizer = self._learner_for(batch)
        generator = context.generator(_TRAINING, step)
        epsilon = torch.randn(TRAINING_DRAWS, *teacher.mu.shape, generator=generator)
        # An overflow in half precision must not ruin the teacher for the rest of the run.
        features = batch.features.flatten(0, 1).float().nan_to_num(0, 0, 0)
        share = len(batch.indices) / context.sentences
        added = self._neighbours_say(batch)
        added = None if added is None else added.flatten(0, 1).nan_to_num(0, 0, 0)
        with torch.enable_grad(), torch.autocast(features.device.type, enabled=False):
            loss = teacher.loss(features, batch.labels.flatten(), sent_to(epsilon, features.device), share, added)
            gradients = torch.autograd.grad(loss, [teacher.mu, teacher.rho])
        teacher.mu.grad, teacher.rho.grad = context.world.sum(torch.stack(gradients))
        optimizer.step()

    def choose(self, epoch: int, progress: float) -> Choice:
        if epoch == 0:
            return super().choose(epoch, progress)
        seed = self.context.seed_for(_VOTING, epoch)  # one for the whole scan, so its weights are drawn once
        indices, found = [], []
        for batch in self.context.scan():
            teacher, _ = self._learner_for(batch)
            votes = self._vote(batch, teacher.mu, teacher.rho, self._student_tags(batch), seed)
            indices.append(batch.indices)
            found.append(verdicts(votes.selected, votes.disagrees))
        table = torch.zeros(self.context.sentences, dtype=torch.int8)
        table[torch.cat(indices)] = torch.cat(found).cpu()
        table = self.context.world.max(table)
        return Choice(table > 0, int((table == UNSURE).sum()), int((table == DISAGREEING).sum()))

    def load(self, state: dict[str, Tensor]) -> None:
        super().load(state)
        self._learner = None

    def _learner_for(self, batch: Batch) -> tuple[Teacher, torch.optim.Adam]:
        """Built at the first batch, which tells the sizes and the device. `state` holds its very tensors."""
        if self._learner is None:
            settings = self.context.settings
            teacher = Teacher(batch.logits.shape[-1], batch.features.shape[-1], settings).to(batch.features.device)
            optimizer = torch.optim.Adam(teacher.parameters(), lr=settings.teacher_lr, fused=True)
            saved, self.state = self.state, {}
            for name, parameter in teacher.named_parameters():
                moments = {key: torch.zeros_like(parameter) for key in ("exp_avg", "exp_avg_sq")}
                optimizer.state[parameter] = {"step": parameter.new_zeros(()), **moments}
                self.state[name] = parameter.detach()
                self.state |= {f"{name}.{key}": value for key, value in optimizer.state[parameter].items()}
            for name, value in saved.items():
                self.state[name].copy_(value)
            self._learner = teacher, optimizer
        return self._learner
