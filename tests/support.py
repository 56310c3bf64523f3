"""Data in which every value tells its sequence, frame and camera. Workers import this module."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np

from containers import Container, Field

ROOT = Path(__file__).parent.parent
LENGTHS = (5, 1, 9, 3, 12)


def coded(sequence, frame, size=8):
    return {
        "obs/rgb": np.full((size, size, 3), (sequence, frame % 256, 1), np.uint8),
        "obs/depth": np.full((size, size), (1000 * sequence + frame) % 65536, np.uint16),
        "action": np.array([sequence, frame + 0.5], np.float32),
        "id": np.int64(1000 * sequence + frame + 1),
        "task": f"{'long ' * (frame % 3)}task {sequence}/{frame}",
    }


def write_dataset(root, lengths=LENGTHS, size=8):
    from PIL import Image

    for folder in ("containers", "rgb", "depth"):
        (root / folder).mkdir(parents=True)
    for sequence, length in enumerate(lengths):
        for frame in range(length):
            name, values = f"{sequence:06d}_{frame:06d}", coded(sequence, frame, size)
            for key in ("rgb", "depth"):
                Image.fromarray(values[f"obs/{key}"]).save(root / key / f"{name}.png")
            container = {
                "obs": {key: f"../{key}/{name}.png" for key in ("rgb", "depth")},
                "action": values["action"].tolist(),
                "id": int(values["id"]),
                "task": values["task"],
            }
            (root / "containers" / f"{name}.json").write_text(json.dumps(container))
    return root


def write_frames(folder, frames):
    """One sequence, from each frame's JSON value."""
    folder.mkdir(exist_ok=True)
    for number, frame in enumerate(frames):
        (folder / f"000000_{number:06d}.json").write_text(json.dumps(frame))
    return folder


def edit(path, change):
    container = json.loads(path.read_text())
    change(container)
    path.write_text(json.dumps(container))


class CodedStore:
    """A user's own store. `before(sequence, frame)` runs ahead of each frame's read."""

    def __init__(self, lengths=LENGTHS, size=8, before=None):
        self.lengths, self.size, self.before = list(lengths), size, before
        self.starts = np.cumsum([0, *lengths])
        self.schema = {
            key: Field(np.shape(value), np.asarray(value).dtype)
            for key, value in coded(0, 0, size).items()
        }

    def read(self, frames, keys=None, out=None):
        rows = []
        for number in frames:
            sequence = int(np.searchsorted(self.starts, number, side="right") - 1)
            frame = int(number - self.starts[sequence])
            if self.before:
                self.before(sequence, frame)
            rows.append(coded(sequence, frame, self.size))
        return Container({key: np.stack([row[key] for row in rows]) for key in keys or self.schema})

    def file_of(self, frame):
        return f"record-{frame}.bin"


def anchors(batches):
    """(sequence, frame) of every window."""
    return [
        (int(sequence), int(frame))
        for batch in batches
        for sequence, frame in zip(batch.window_info.sequence, batch.window_info.frame, strict=True)
    ]


def exact(batches):
    """Equal only for equal keys, types, shapes and bytes."""
    return [
        {k: (str(v.dtype), v.shape, v.tobytes()) for k, v in batch.to(None).flatten().items()}
        for batch in batches
    ]


def noisy(window, rng):
    """A transform that draws from every generator but torch's, and works in place."""
    import random

    window["obs/rgb"] += rng.integers(0, 255, window["obs/rgb"].shape, np.uint8)
    window["draws"] = np.array([rng.random(), random.random(), np.random.rand()])
    return window


def python(code, *args, **options):
    """Start a script that has no main guard and no file."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=ROOT, text=True, **pipes, **options)


def run_python(code, *args, **options):
    with python(code, *args, **options) as process:
        output, errors = process.communicate()
    assert process.returncode == 0, errors
    return output.strip()


def worker_pids(loader):
    return [worker.process.pid for worker in loader._pipeline.pool._workers]


def is_running(pid):
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def snapshot(root):
    """Without the times of locks, which an older filelock truncates as it takes them."""
    paths = [root, *root.rglob("*")]
    return {path: path.suffix == ".lock" or os.stat(path).st_mtime_ns for path in paths}


def run_script(*words, cwd=ROOT, env=None):
    command = [sys.executable, *map(str, words)]
    result = subprocess.run(command, cwd=cwd, env=env, text=True, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def torchrun(script, *args):
    """Two ranks that talk over loopback only."""
    import socket

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    return run_script(*launcher.split(), "--local-addr", "127.0.0.1", script, *args, env=env)


def command(*words):
    """Run the `framefeed` command in this process."""
    from click.testing import CliRunner

    from dataloader.cli import main

    return CliRunner().invoke(main, [*map(str, words)], catch_exceptions=False)


def record(root, lengths=LENGTHS, format="packed", first=0, **options):
    from containers import Writer

    with Writer(root, format, **options) as writer:
        for number, length in enumerate(lengths, first):
            with writer.sequence() as sequence:
                for frame in range(length):
                    sequence.append(coded(number, frame))
    return root


def everything(store, **options):
    """The lengths and all bytes of a store, or of the data set at a path."""
    from containers import open_store

    store = store if hasattr(store, "read") else open_store(store, **options)
    return list(store.lengths), exact([store.read(range(sum(store.lengths)))])[0]


def every_type(number):
    """A frame with extreme values of every kind of field."""
    rng = np.random.default_rng(number)
    frame = {
        "rgb": rng.integers(0, 256, (9, 11, 3), np.uint8),
        "red": np.full((16, 16, 3), (255, 0, 0), np.uint8),
        "cam/depth": np.tile(np.array([0, 255, 256, 65535], np.uint16), (8, 2)) // (number + 1),
        "cam/depth_colours": rng.integers(0, 256, (8, 8, 4), np.uint8),
        "cam/depth_column": rng.integers(0, 65536, (8, 8, 1), np.uint16),
        "cam/depth_metres": rng.normal(size=(24, 24)).astype(np.float32),
        "mask": rng.random((48, 48)) < 0.5,
        "odd": np.array([np.nan, np.inf, -np.inf, -0.0, 1e-45, 0.1, 3e38], np.float32),
        "whole floats": np.array([1.0, number]),
        "wrapped": np.full((1, 1, 2), number, np.int16),
        "nothing": np.zeros((0, 3), np.float32),
        "complex": np.complex64(number + 2j),
        "half": np.float16(0.1 * number),
        "done": np.bool_(number % 2),
        "text": f'photo "{number}" é\n\U0001f916.png',
        "words": np.array([["a", ""], ["../b.npy", "c" * number]]),
    }
    for dtype in map(np.dtype, ["int8", "uint8", "int32", "uint32", "int64", "uint64"]):
        frame[f"limits/{dtype}"] = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    return frame


def every_type_stacked(count):
    return exact(
        [Container.stack([Container(every_type(n)).map(np.asarray) for n in range(count)])]
    )[0]
