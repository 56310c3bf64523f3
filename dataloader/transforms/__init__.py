"""Ready transforms, for NumPy arrays in workers and for tensors on a device."""

from dataloader.transforms.base import Compose
from dataloader.transforms.colour import ChannelsFirst, ColorJitter, ReverseChannels, ToFloat
from dataloader.transforms.geometric import CenterCrop, RandomCrop, RandomFlip, Resize
from dataloader.transforms.normalizer import Normalizer

__all__ = [
    "CenterCrop",
    "ChannelsFirst",
    "ColorJitter",
    "Compose",
    "Normalizer",
    "RandomCrop",
    "RandomFlip",
    "Resize",
    "ReverseChannels",
    "ToFloat",
]
