"""A training step of ResNet-18's size, in bf16, on one camera's picture of every frame."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from benchmarks.workloads import NUMBER_KEYS


def _convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = _convolution(inputs, outputs, 3, stride)
        self.second = _convolution(outputs, outputs, 3, 1)
        self.skip = _convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return (self.second(self.first(features).relu_()) + self.skip(features)).relu_()


def make_step(device: str) -> Callable[[Any], torch.Tensor]:
    torch.backends.cudnn.benchmark = True
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    net: Any = nn.Sequential(
        _convolution(3, widths[0], 7, 2),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        *map(Block, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(widths[-1], NUMBER_KEYS["action"]),
    )
    net.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(net.parameters(), lr=1e-4, momentum=0.9)
    # Most CPUs only emulate bf16, too slowly even for a smoke run.
    dtype = torch.float32 if device == "cpu" else torch.bfloat16

    def step(batch: Any) -> torch.Tensor:
        images = batch["left"].flatten(0, 1).permute(0, 3, 1, 2).to(dtype) / 255
        with torch.autocast(images.device.type, torch.bfloat16, enabled=device != "cpu"):
            loss = nn.functional.mse_loss(net(images).float(), batch["action"].flatten(0, 1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step
