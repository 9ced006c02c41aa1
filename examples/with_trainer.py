"""python examples/with_trainer.py --train FILE --dev FILE"""

from task import Task
from transformers import TrainingArguments

import tabs

task = Task()
arguments = TrainingArguments(
    task.options.out,
    num_train_epochs=task.options.epochs,
    per_device_train_batch_size=task.options.batch_size,
    learning_rate=task.options.lr,
    save_strategy="no",
    report_to=[],
)
trainer = tabs.SelectiveTrainer(task.model, arguments, task.collate, task.train)
trainer.train()

if trainer.is_world_process_zero():
    task.report(trainer.selector.history)
accelerator = trainer.accelerator
del trainer  # gloo's threads live as long as the wrapped model, and can abort the exit
accelerator.free_memory()
accelerator.end_training()
