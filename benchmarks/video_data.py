"""`python -m benchmarks.video_data ROOT EPISODES [PHOTOS]...`, in LeRobot's environment.

LeRobot's own writer makes the data set, so the videos are encoded as it does by default.
"""

import sys
from pathlib import Path

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from benchmarks.pictures import crop, pictures
from benchmarks.workloads import CAMERAS, FPS, FRAMES, NUMBER_KEYS, VIDEO_SIZE

_NUMBERS = {"observation.state": NUMBER_KEYS["state"], "action": NUMBER_KEYS["action"]}


def write(root: Path, episodes: int, photos: list[Path]) -> None:
    camera = {
        "dtype": "video",
        "shape": (VIDEO_SIZE, VIDEO_SIZE, 3),
        "names": ["height", "width", "channels"],
    }
    features = {key: dict(camera) for key in CAMERAS} | {
        key: {"dtype": "float32", "shape": (size,), "names": None} for key, size in _NUMBERS.items()
    }
    dataset = LeRobotDataset.create("local/benchmark", FPS, features, root)
    colours, rng = pictures(photos)[0], np.random.default_rng(0)
    for _ in range(episodes):
        sources = {key: (colours[rng.integers(len(colours))], rng.uniform(0, 7)) for key in CAMERAS}
        for frame in range(FRAMES):
            numbers = {key: rng.normal(size=n).astype(np.float32) for key, n in _NUMBERS.items()}
            images = {
                key: crop(bgr, phase, frame, VIDEO_SIZE)[..., ::-1].copy()
                for key, (bgr, phase) in sources.items()
            }
            dataset.add_frame({**numbers, **images, "task": "look around"})
        dataset.save_episode()
    dataset.finalize()


if __name__ == "__main__":
    write(Path(sys.argv[1]), int(sys.argv[2]), [*map(Path, sys.argv[3:])])
