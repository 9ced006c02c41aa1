"""python examples/with_lightning.py --train FILE --dev FILE"""

import lightning
import torch
from task import Task
from torch.utils.data import DataLoader

import tabs


class Module(lightning.LightningModule):
    def __init__(self, model, lr):
        super().__init__()
        self.model, self.lr = model, lr

    def training_step(self, batch):
        return self.model(**batch).loss

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), self.lr, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, self.trainer.estimated_stepping_batches)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


task = Task()
loader = DataLoader(task.train, task.options.batch_size, shuffle=True, collate_fn=task.collate)
selection = tabs.SelectionCallback()
trainer = lightning.Trainer(max_epochs=task.options.epochs, default_root_dir=task.options.out, callbacks=[selection])
trainer.fit(Module(task.model, task.options.lr), loader)

task.report(selection.selector.history)
