"""python examples/plain_pytorch.py --train FILE --dev FILE"""

import torch
from task import Task
from torch.utils.data import DataLoader

import tabs

task = Task()
model, options = task.model, task.options
selector = tabs.Selector(model, task.train, epochs=options.epochs)
loader = DataLoader(task.train, options.batch_size, sampler=selector.sampler, collate_fn=task.collate)
optimizer = torch.optim.Adam(model.parameters(), options.lr, fused=True)
schedule = selector.lr_schedule(optimizer)

for _ in range(options.epochs):
    for batch in loader:
        loss = model(**batch).loss
        selector.observe(batch["labels"])
        loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()

task.report(selector.history)
