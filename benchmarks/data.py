"""The clips data set: moving crops of photographs, as per-frame containers."""

import hashlib
import json
import os
from pathlib import Path

import cv2
import numpy as np

from benchmarks.workloads import FRAMES, NUMBER_KEYS, SIZE
from containers.files import cache_folder

# Later sequences are hard links to these, which keeps the data small on disk.
_DISTINCT_SEQUENCES = 16


def prepare(photo_folders: list[Path], sequences: int) -> Path:
    """The data set's root in the cache folder. It is written if it is not there yet."""
    files = _files(photo_folders)
    name = hashlib.sha256(repr([sequences, *(f.resolve() for f in files)]).encode()).hexdigest()[:8]
    root = cache_folder() / "benchmarks" / f"clips-{name}"
    if not (root / "complete").exists():
        _write(root, sequences, *pictures(photo_folders))
        (root / "complete").touch()
    return root


def _files(folders: list[Path]) -> list[Path]:
    found = (file for folder in folders for file in folder.rglob("*"))
    return sorted(file for file in found if file.suffix.lower() in (".jpg", ".jpeg", ".png"))


def pictures(folders: list[Path]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The photographs and the 16-bit depth maps. Palette PNGs are masks, and are left out."""
    colours, depths = [], []
    for file in _files(folders):
        pixels = cv2.imread(str(file), cv2.IMREAD_UNCHANGED)
        is_mask = file.suffix.lower() == ".png" and file.read_bytes()[25:26] == b"\x03"
        if pixels is None or is_mask or min(pixels.shape[:2]) <= SIZE:
            continue
        if pixels.dtype == np.uint16 and pixels.ndim == 2:
            depths.append(pixels)
        elif pixels.dtype == np.uint8 and pixels.shape[2:] == (3,):
            colours.append(pixels)
    if folders and not colours:
        raise ValueError(f"no colour JPEG or RGB PNG of over {SIZE} pixels in {folders}")
    return colours or [_colour_texture()], depths or [_depth_texture()]


def _noise(channels: int, falloff: float) -> np.ndarray:
    """Noise at many scales, with the coarse ones strongest as in photographs."""
    rng = np.random.default_rng(0)
    layers = [
        cv2.resize(rng.normal(size=(480 // cell, 640 // cell, channels)), (640, 480))
        * cell**falloff
        for cell in (1, 2, 4, 8, 16, 32, 80)
    ]
    total: np.ndarray = np.sum(layers, axis=0)
    return total / total.std()


def _colour_texture() -> np.ndarray:
    return np.clip(128 + 45 * _noise(1, 0.7)[..., None] + 15 * _noise(3, 1.2), 0, 255).astype(
        np.uint8
    )


def _depth_texture() -> np.ndarray:
    return (np.round(40 + 8 * _noise(1, 1.3)) * 200).astype(np.uint16)


def crop(picture: np.ndarray, phase: float, frame: int) -> np.ndarray:
    top, left = (
        int((extent - SIZE) * (1 + wave(phase + frame / 30)) / 2)
        for extent, wave in zip(picture.shape, (np.sin, np.cos), strict=False)
    )
    return picture[top : top + SIZE, left : left + SIZE]


def _write(root: Path, sequences: int, colours: list[np.ndarray], depths: list[np.ndarray]) -> None:
    for folder in ("containers", "left", "wrist", "depth"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for sequence in range(sequences):
        sources = {
            "left": (colours[rng.integers(len(colours))], "jpg", rng.uniform(0, 7)),
            "wrist": (colours[rng.integers(len(colours))], "jpg", rng.uniform(0, 7)),
            "depth": (depths[rng.integers(len(depths))], "png", rng.uniform(0, 7)),
        }
        for frame in range(FRAMES):
            container = {key: rng.normal(size=size).tolist() for key, size in NUMBER_KEYS.items()}
            for key, (picture, suffix, phase) in sources.items():
                file = root / key / f"{sequence:06d}_{frame:06d}.{suffix}"
                file.unlink(missing_ok=True)
                if sequence < _DISTINCT_SEQUENCES:
                    quality = [cv2.IMWRITE_JPEG_QUALITY, 90] if suffix == "jpg" else []
                    cv2.imwrite(str(file), crop(picture, phase, frame), quality)
                else:
                    os.link(
                        file.with_stem(f"{sequence % _DISTINCT_SEQUENCES:06d}_{frame:06d}"), file
                    )
                container[key] = f"../{key}/{file.name}"
            (root / f"containers/{sequence:06d}_{frame:06d}.json").write_text(json.dumps(container))
