"""What is measured, and the ratio to torch's DataLoader that each must reach."""

from dataclasses import dataclass

SEQUENCES, FRAMES, SIZE, BATCH = 192, 128, 224, 32
IMAGE_KEYS = ("left", "wrist", "depth")
NUMBER_KEYS = {"state": 14, "action": 7}


@dataclass(frozen=True)
class Workload:
    window: int
    cache_size: int
    target: float
    warm_up: int  # batches of ours; enough to fill the cache and let its plan settle
    batches: int
    pool: int | None = None
    sequences: int = SEQUENCES
    peer_holds_decoded: bool = False


WORKLOADS = {
    "frames": Workload(window=1, cache_size=0, target=1.3, warm_up=20, batches=240),
    "clips": Workload(window=8, cache_size=1 << 30, target=1.8, warm_up=60, batches=80),
    "pooled": Workload(window=8, cache_size=2 << 30, target=5, warm_up=160, batches=256, pool=2048),
    "cached": Workload(
        window=8,
        cache_size=2 << 30,
        target=5,
        warm_up=130,
        batches=480,
        sequences=32,
        peer_holds_decoded=True,
    ),
}
