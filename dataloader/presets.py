"""Other libraries' sampling, under their names, as arguments for SeqDataLoader.

>>> robomimic(frame_stack=2, seq_length=3)
{'offsets': [-1, 0, 1, 2], 'pad': 'edge', 'anchor_range': (0, 0)}
"""

from collections.abc import Mapping, Sequence
from typing import Any

from containers.arguments import flag, integer, text_mapping
from containers.keys import OTHERS

__all__ = ["act", "diffusion_policy", "lerobot", "robomimic"]


def lerobot(
    delta_timestamps: Mapping[str, Sequence[float]] | None = None,
    drop_n_first_frames: int = 0,
    drop_n_last_frames: int = 0,
) -> dict[str, Any]:
    first = integer("drop_n_first_frames", drop_n_first_frames, minimum=0)
    last = integer("drop_n_last_frames", drop_n_last_frames, minimum=0)
    seconds = text_mapping("delta_timestamps", delta_timestamps)
    return {"seconds": seconds, "pad": "edge", "anchor_range": (first, -last)}


def robomimic(
    frame_stack: int = 1,
    seq_length: int = 1,
    pad_frame_stack: bool = True,
    pad_seq_length: bool = True,
) -> dict[str, Any]:
    before = integer("frame_stack", frame_stack, minimum=1) - 1
    after = integer("seq_length", seq_length, minimum=1) - 1
    first = 0 if flag("pad_frame_stack", pad_frame_stack) else before
    last = 0 if flag("pad_seq_length", pad_seq_length) else -after
    return {"offsets": [*range(-before, after + 1)], "pad": "edge", "anchor_range": (first, last)}


def diffusion_policy(
    horizon: int,
    pad_before: int = 0,
    pad_after: int = 0,
    first_steps: Mapping[str, int] | None = None,
) -> dict[str, Any]:
    """`first_steps` says of some keys how few steps to load, which spares decoding."""
    horizon = integer("horizon", horizon, minimum=1)
    before = min(max(integer("pad_before", pad_before), 0), horizon - 1)
    after = min(max(integer("pad_after", pad_after), 0), horizon - 1)
    steps = [*range(-before, horizon - before)]
    by_key = {
        key: steps[: integer(f"first_steps[{key!r}]", count, minimum=1)]
        for key, count in text_mapping("first_steps", first_steps).items()
    }
    offsets = by_key | {OTHERS: steps} if by_key else steps
    return {"offsets": offsets, "pad": "edge", "anchor_range": (0, after - steps[-1])}


def act(chunk_size: int, action: str = "action", is_sim: bool = True) -> dict[str, Any]:
    """`action` is the key that gets the chunk. On a real robot's data it begins a frame earlier."""
    lead = 0 if flag("is_sim", is_sim) else 1
    chunk = [*range(-lead, integer("chunk_size", chunk_size, minimum=1) - lead)]
    recipe = {"offsets": {action: chunk}, "pad": "zero", "one_per_sequence": True}
    return recipe | {"anchor_range": (lead, 0)} if lead else recipe
