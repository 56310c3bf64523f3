"""The data sets, which are written to the cache folder once."""

import hashlib
import json
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.pictures import crop, picture_files, pictures
from benchmarks.processes import run_module
from benchmarks.workloads import (
    DISTINCT_SEQUENCES,
    FRAMES,
    NUMBER_KEYS,
    PEER_INDEX,
    WORKLOADS,
    Workload,
)
from containers.files import cache_folder


class Roots(NamedTuple):
    ours: Path
    theirs: Path


def prepare(workload: Workload, photos: list[Path], lerobot: str, is_tiny: bool) -> Roots:
    """Where the workload's data lies."""
    kind = workload.data
    is_whole = is_tiny or kind == "video"
    sequences = workload.sequences if is_whole else WORKLOADS["frames"].sequences
    identity = repr([sequences, *(str(file.resolve()) for file in picture_files(photos))])
    name = hashlib.sha256(identity.encode()).hexdigest()[:8]

    def write(root: Path) -> None:
        if kind == "video":
            run_module(lerobot, "benchmarks.video_data", root, sequences, *photos)
        else:
            _write_clips(root, sequences, "png" if kind == "png" else "jpg", photos)

    def pack(root: Path) -> None:
        run_module(sys.executable, "dataloader.cli", "pack", files, root, "--codec", "fast")

    files = once(f"{kind}-{name}", write)
    return Roots(once(f"packed-{name}", pack) if kind == "png" else files, files)


def once(name: str, write: Callable[[Path], None]) -> Path:
    root = cache_folder().resolve() / "benchmarks" / name
    if not (mark := root.with_suffix(".complete")).exists():
        print(f"Writing {root}", file=sys.stderr)
        shutil.rmtree(root, ignore_errors=True)
        write(root)
        mark.touch()
    return root


def warm(folder: str | Path) -> None:
    """Read it into the page cache, from which some systems drop idle files within a minute."""
    buffer = bytearray(1 << 20)
    for entry in {entry.inode(): entry for entry in os.scandir(folder)}.values():
        if entry.is_dir():
            warm(entry.path)
        else:
            with open(entry, "rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass


def _write_clips(root: Path, sequences: int, colour_suffix: str, photos: list[Path]) -> None:
    """Per-frame containers, and for the peers one file with all their numbers and paths."""
    colours, depths = pictures(photos)
    for folder in ("containers", "left", "wrist", "depth"):
        (root / folder).mkdir(parents=True)
    rng, index = np.random.default_rng(0), defaultdict[str, list](list)
    for sequence in range(sequences):
        sources = {
            "left": (colours[rng.integers(len(colours))], colour_suffix, rng.uniform(0, 7)),
            "wrist": (colours[rng.integers(len(colours))], colour_suffix, rng.uniform(0, 7)),
            "depth": (depths[rng.integers(len(depths))], "png", rng.uniform(0, 7)),
        }
        for frame in range(FRAMES):
            container = {key: rng.normal(size=size).tolist() for key, size in NUMBER_KEYS.items()}
            for key, (picture, suffix, phase) in sources.items():
                file = root / key / f"{sequence:06d}_{frame:06d}.{suffix}"
                if sequence < DISTINCT_SEQUENCES:
                    quality = [cv2.IMWRITE_JPEG_QUALITY, 90] if suffix == "jpg" else []
                    cv2.imwrite(str(file), crop(picture, phase, frame), quality)
                else:
                    original = f"{sequence % DISTINCT_SEQUENCES:06d}_{frame:06d}"
                    os.link(file.with_stem(original), file)
                container[key] = f"../{key}/{file.name}"
            (root / f"containers/{sequence:06d}_{frame:06d}.json").write_text(json.dumps(container))
            for key, value in container.items():
                index[key].append(value if key in NUMBER_KEYS else value.removeprefix("../"))
    arrays: dict = {
        key: np.array(values, np.float32 if key in NUMBER_KEYS else str)
        for key, values in index.items()
    }
    np.savez(root / PEER_INDEX, **arrays)
