"""What is measured, against whom, and the ratio that each workload must reach."""

from dataclasses import dataclass, replace
from pathlib import Path

FRAMES, SIZE = 128, 224
DISTINCT_SEQUENCES = 16  # later ones are hard links to these, which keeps the data small on disk
IMAGE_KEYS = ("left", "wrist", "depth")
NUMBER_KEYS = {"state": 14, "action": 7}
PEER_INDEX = "index.npz"

FPS, VIDEO_SIZE = 30, 256
CAMERAS = ("observation.images.front", "observation.images.wrist")
VIDEO_OFFSETS = {key: [-1, 0] for key in (*CAMERAS, "observation.state")} | {"action": [*range(16)]}

OURS = "framefeed"
_GIB = 1 << 30


@dataclass(frozen=True)
class Workload:
    what: str
    goal: float  # our rate over the fastest rival's
    rivals: tuple[str, ...]  # each a module of `contenders`, or "module:mode"
    also: tuple[str, ...] = ()  # measured and shown, but not part of the ratio
    floor_goal: float | None = None
    data: str = "jpeg"  # or "png", which we read packed, or "video"
    sequences: int = 192
    window: int = 1
    batch: int = 32
    has_images: bool = True
    cache_size: int = 0
    device_cache_size: int = 0
    pool: int | None = None
    warm_up: int = 0  # batches of ours; enough to fill the cache and let its plan settle
    peer_holds_decoded: bool = False
    times_start: bool = False
    needs_gpu: bool = False
    trains: bool = False

    @property
    def image_keys(self) -> tuple[str, ...]:
        return CAMERAS if self.data == "video" else IMAGE_KEYS if self.has_images else ()

    def tiny(self) -> "Workload":
        return replace(self, sequences=2, batch=1 if self.trains else 4, warm_up=0, pool=None)


@dataclass(frozen=True)
class Job:
    """All that a contender's process is told."""

    contender: str
    workload: Workload
    root: Path
    cores: int
    device: str
    seconds: float

    @property
    def mode(self) -> str:
        return self.contender.partition(":")[2]


_PEERS = ("torch", "grain:batches", "spdl:batches", "granular")
_CLIPS = Workload("window 8, 1 GiB cache", 2.5, _PEERS, window=8, cache_size=_GIB, warm_up=60)
_POOLED = replace(
    _CLIPS,
    what="window 8, pool of 2,048, 2 GiB cache",
    goal=8,
    cache_size=2 * _GIB,
    pool=2048,
    warm_up=160,
)
_CACHED = Workload(
    "window 8, all in the cache",
    10,
    ("torch",),
    also=("torch:batches",),
    sequences=32,
    window=8,
    cache_size=2 * _GIB,
    warm_up=130,
    peer_holds_decoded=True,
)
_VIDEO = Workload("two AV1 cameras, no cache", 2, ("lerobot",), data="video", sequences=32)

WORKLOADS = {
    "frames": Workload("window 1, no cache", 1.7, _PEERS, also=("floor",), floor_goal=0.9),
    "clips": _CLIPS,
    "pooled": _POOLED,
    "cached": _CACHED,
    "packed": Workload("window 1, PNG data packed losslessly", 4, _PEERS, data="png"),
    "state": Workload(
        "numbers only, window 16, batch 256",
        15,
        ("torch", "torch:half-workers", "torch:no-workers"),
        also=("torch:batches",),
        window=16,
        batch=256,
        has_images=False,
    ),
    "video": _VIDEO,
    "video-cached": replace(
        _VIDEO, what="two AV1 cameras, all in the cache", goal=30, cache_size=2 * _GIB, warm_up=140
    ),
    "start": replace(
        _CLIPS, what="process start to first batch", goal=2, rivals=("torch",), times_start=True
    ),
    "gpu-clips": replace(_CLIPS, what="clips, to the GPU", rivals=("torch",), needs_gpu=True),
    "gpu-pooled": replace(
        _POOLED, what="pooled, to the GPU", goal=9, rivals=("torch",), needs_gpu=True
    ),
    "gpu-resident": replace(
        _CACHED,
        what="cached, with the cache on the GPU",
        goal=8,
        rivals=("bus",),
        also=(),
        device_cache_size=2 * _GIB,
        needs_gpu=True,
    ),
    "gpu-train": replace(
        _POOLED,
        what="pooled, into a ResNet-18-sized step",
        goal=0.97,
        rivals=("step",),
        needs_gpu=True,
        trains=True,
    ),
}
