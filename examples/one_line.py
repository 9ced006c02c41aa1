"""python examples/one_line.py --train FILE --dev FILE"""

import sys

from task import Task
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments

import tabs

task = Task()
model = tabs.speed_up(task.model)
tabs.fit_head(model, DataLoader(task.train, 32, shuffle=True, collate_fn=task.collate))

arguments = TrainingArguments(
    task.options.out,
    num_train_epochs=task.options.epochs,
    per_device_train_batch_size=task.options.batch_size,
    learning_rate=task.options.lr,
    save_strategy="no",
    report_to=[],
)
Trainer(model, arguments, task.collate, task.train).train()

print(tabs.savings(model), file=sys.stderr)
task.report()
