"""Predict the camera's next position with DistributedDataParallel. No sampler is needed.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/ddp.py demo-data
"""

import os
import sys

import torch
import torch.distributed.nn  # imported after init_process_group, it would keep the group alive
from torch import distributed

from dataloader import SeqDataLoader

has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
device = f"cuda:{os.environ['LOCAL_RANK']}" if has_gpus else "cpu"
if has_gpus:
    torch.cuda.set_device(device)
distributed.init_process_group("nccl" if has_gpus else "gloo")

torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(9, 3).to(device))
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)


def errors(model, batch):
    """One squared error per window."""
    past, future = batch.obs.camera[:, :3], batch.obs.camera[:, 3]
    return (model(past.flatten(1)) - future).square().mean(1)


options = {"batch_size": 16, "window_size": 4, "keys": "obs/camera", "device": device}
with (
    SeqDataLoader(sys.argv[1], sequences=range(7), drop_last=True, **options) as training,
    SeqDataLoader(sys.argv[1], sequences=[7], shuffle=False, **options) as validation,
):
    for epoch in range(4):
        for batch in training:
            optimizer.zero_grad()
            errors(model, batch).mean().backward()
            optimizer.step()

        totals = torch.zeros(2, device=device)
        with torch.no_grad():
            for batch in validation:
                counts = ~batch.window_info.is_repeat  # repeats only keep the ranks in step
                totals += torch.stack([errors(model, batch)[counts].sum(), counts.sum()])
        distributed.all_reduce(totals)
        if distributed.get_rank() == 0:
            print(f"epoch {epoch}: loss {totals[0] / totals[1]:.4f} on {totals[1]:.0f} windows")

del model  # it holds the group, whose threads can abort the exit if they outlive the next line
distributed.destroy_process_group()
