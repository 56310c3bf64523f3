"""That a contender delivers the workload's data: whole, shuffled windows with the right pixels.

A window's numbers are random, so they tell which it is. The rest must equal a plain reading of
the files, which shares no code with any contender.
"""

import json
from pathlib import Path

import cv2
import numpy as np

from benchmarks.workloads import (
    CAMERAS,
    FPS,
    FRAMES,
    NUMBER_KEYS,
    PEER_INDEX,
    VIDEO_OFFSETS,
    Workload,
)

# Mean difference of a video frame, in levels of 255. Converters from YUV round differently.
VIDEO_TOLERANCE = 1.5

Windows = dict[str, np.ndarray]


class WrongData(Exception):
    pass


def check(windows: Windows, workload: Workload, root: Path) -> None:
    """`windows` are those of a contender's first two batches."""
    if {len(leaf) for leaf in windows.values()} != {2 * workload.batch}:
        raise WrongData(f"the batches are not of {workload.batch} windows")
    anchors = (_check_video if workload.data == "video" else _check_clips)(windows, workload, root)
    if max(anchors) >= workload.sequences * FRAMES:
        raise WrongData("a window is from a sequence that was not asked for")
    if len(set(anchors)) < len(anchors):
        raise WrongData("a window came twice")
    if len(anchors) > 2 and set(np.diff(anchors)) == {1}:
        raise WrongData("the windows are not shuffled")


def _find(states: np.ndarray, table: np.ndarray) -> list[int]:
    frames = {row.tobytes(): frame for frame, row in enumerate(table)}
    try:
        return [frames[state.tobytes()] for state in states]
    except KeyError:
        raise WrongData("a window's state is that of no frame") from None


def _expect(key: str, anchor: int, found: np.ndarray, wanted: np.ndarray) -> None:
    if found.dtype != wanted.dtype or not np.array_equal(found, wanted):
        raise WrongData(f"{key} differs in the window at frame {anchor}")


def _check_clips(windows: Windows, workload: Workload, root: Path) -> list[int]:
    with np.load(root / PEER_INDEX) as index:
        anchors = _find(windows["state"][:, 0], index["state"])
    for row, anchor in enumerate(anchors):
        sequence, first = divmod(anchor, FRAMES)
        if first + workload.window > FRAMES:
            raise WrongData(f"the window at frame {anchor} runs past its sequence")
        names = (f"{sequence:06d}_{first + step:06d}.json" for step in range(workload.window))
        frames = [json.loads((root / "containers" / name).read_bytes()) for name in names]
        for key in NUMBER_KEYS:
            _expect(key, anchor, windows[key][row], np.array([f[key] for f in frames], np.float32))
        for key in workload.image_keys:
            images = [_image(root / "containers" / frame[key]) for frame in frames]
            _expect(key, anchor, windows[key][row], np.stack(images))
    return anchors


def _image(file: Path) -> np.ndarray:
    pixels = np.asarray(cv2.imread(str(file), cv2.IMREAD_UNCHANGED))
    return pixels[..., ::-1] if pixels.ndim == 3 else pixels


def _check_video(windows: Windows, workload: Workload, root: Path) -> list[int]:
    import pyarrow.parquet

    table = pyarrow.parquet.read_table(root / "data").sort_by("index")
    numbers = {
        key: np.array(table[key].to_pylist(), np.float32)
        for key in VIDEO_OFFSETS
        if key not in CAMERAS
    }
    anchors = _find(windows["observation.state"][:, -1], numbers["observation.state"])
    for row, anchor in enumerate(anchors):
        first = anchor - anchor % FRAMES
        for key, offsets in VIDEO_OFFSETS.items():
            frames = np.clip(np.add(anchor, offsets), first, first + FRAMES - 1)
            if key in numbers:
                _expect(key, anchor, windows[key][row], numbers[key][frames])
                continue
            (file,) = (root / "videos" / key).rglob("*.mp4")
            found = windows[key][row]
            if len(found) != len(frames) or not all(map(shows, found, [file] * len(found), frames)):
                raise WrongData(f"{key} differs in the window at frame {anchor}")
    return anchors


def shows(picture: np.ndarray, video: Path, frame: int) -> bool:
    """Whether it is within the tolerance of that frame, and no nearer to one beside it."""
    import av

    errors = {}
    with av.open(str(video)) as container:
        container.seek(max(int(frame) - 2, 0) * av.time_base // FPS)
        for decoded in container.decode(video=0):
            if (number := round(decoded.time * FPS)) > frame + 1:
                break
            pixels = decoded.to_ndarray(format="rgb24")
            if (picture.shape, picture.dtype) != (pixels.shape, pixels.dtype):
                return False
            errors[number] = np.abs(picture.astype(np.int16) - pixels).mean()
    return bool(errors[frame] <= min(VIDEO_TOLERANCE, *errors.values()))
