"""accelerate launch examples/with_accelerate.py --train FILE --dev FILE"""

import torch
from accelerate import Accelerator
from task import Task
from torch.utils.data import DataLoader

import tabs

task = Task()
accelerator = Accelerator()
model, options = task.model, task.options
selector = tabs.Selector(model, task.train, epochs=options.epochs)
loader = DataLoader(task.train, options.batch_size, sampler=selector.sampler, collate_fn=task.collate)
optimizer = torch.optim.Adam(model.parameters(), options.lr, fused=True)
schedule = selector.lr_schedule(optimizer)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

for _ in range(options.epochs):
    for batch in loader:
        loss = model(**batch).loss
        selector.observe(batch["labels"])
        accelerator.backward(loss)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()

if accelerator.is_main_process:
    task.report(selector.history)
del model  # gloo's threads live as long as the wrapped model, and can abort the exit
accelerator.free_memory()
accelerator.end_training()
