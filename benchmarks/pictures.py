"""What the generated data shows: moving crops of photographs, or of textures."""

from pathlib import Path

import cv2
import numpy as np

from benchmarks.workloads import SIZE, VIDEO_SIZE


def picture_files(folders: list[Path]) -> list[Path]:
    found = (file for folder in folders for file in folder.rglob("*"))
    return sorted(file for file in found if file.suffix.lower() in (".jpg", ".jpeg", ".png"))


def pictures(folders: list[Path]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The photographs and the 16-bit depth maps. Palette PNGs are masks, and are left out."""
    colours, depths = [], []
    for file in picture_files(folders):
        pixels = cv2.imread(str(file), cv2.IMREAD_UNCHANGED)
        is_mask = file.suffix.lower() == ".png" and file.read_bytes()[25:26] == b"\x03"
        if pixels is None or is_mask or min(pixels.shape[:2]) <= VIDEO_SIZE:
            continue
        if pixels.dtype == np.uint16 and pixels.ndim == 2:
            depths.append(pixels)
        elif pixels.dtype == np.uint8 and pixels.shape[2:] == (3,):
            colours.append(pixels)
    if folders and not colours:
        raise ValueError(f"no colour JPEG or RGB PNG of over {VIDEO_SIZE} pixels in {folders}")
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


def crop(picture: np.ndarray, phase: float, frame: int, size: int = SIZE) -> np.ndarray:
    top, left = (
        int((extent - size) * (1 + wave(phase + frame / 30)) / 2)
        for extent, wave in zip(picture.shape, (np.sin, np.cos), strict=False)
    )
    return picture[top : top + size, left : left + size]
