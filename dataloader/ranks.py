"""Which of the training processes this one is."""

import os
import sys

from containers import arguments


def resolve(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """What is not given comes from torch.distributed, or else from its environment variables."""
    if rank is None and world_size == 1:
        rank = 0
    if rank is None or world_size is None:
        found_rank, found_size = _detect()
        if world_size is not None and world_size != found_size:
            raise ValueError(f"world_size={world_size} needs rank= too, as no launcher has set it")
        rank, world_size = found_rank if rank is None else rank, found_size
    world_size = arguments.integer("world_size", world_size, minimum=1)
    if (rank := arguments.integer("rank", rank, minimum=0)) >= world_size:
        raise ValueError(f"rank must be below world_size, got rank={rank}, world_size={world_size}")
    return rank, world_size


def _detect() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    size = os.environ.get("WORLD_SIZE") or "1"
    rank = os.environ.get("RANK", "0" if size == "1" else "")
    if not (rank.isdigit() and size.isdigit()):
        raise ValueError(
            f"the environment has WORLD_SIZE={size!r} and RANK={rank!r}. Make the loader after "
            "torch.distributed is initialised, or pass rank= and world_size="
        )
    return int(rank), int(size)
