"""torchrun --nproc-per-node 2 examples/distributed.py --train FILE --dev FILE"""

import gc

import torch
from task import Task
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import tabs

task = Task()
torch.distributed.init_process_group("gloo")
model, options = DistributedDataParallel(task.model), task.options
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

if torch.distributed.get_rank() == 0:
    task.report(selector.history)
del model, selector, loader, schedule  # gloo's threads live as long as the wrapped model, and can abort the exit
gc.collect()
torch.distributed.destroy_process_group()
