"""Estimate depth from colour, trained from the JSON files beside this one.

framefeed demo --keep demo-data
framefeed train examples/depth/json_args
framefeed tune examples/depth/json_args/search
"""

from torch import nn

from dataloader.training import NetworkSpec


class DepthSpec(NetworkSpec):
    width: int = 16


def network(spec):
    first = nn.Conv2d(3, spec.width, 5, padding=2)
    return nn.Sequential(first, nn.ReLU(), nn.Conv2d(spec.width, 1, 5, padding=2))


def step(model, batch):
    errors = model(batch.obs.rgb[:, 0]) - batch.obs.depth
    return {"loss": errors.square().mean(), "metres_off": errors.abs().mean()}
