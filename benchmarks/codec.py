"""`python -m benchmarks.codec`: the fast lossless codec beside PNG."""

import io
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
from PIL import Image

from benchmarks.options import photos_option
from benchmarks.pictures import crop, pictures
from containers.codecs import fast, image

_LARGEST_SIZE, _LEAST_SPEED, _ROUNDS = 1.1, 3, 9


def _png(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _seconds(decode: Callable[..., object], files: list[bytes], out: np.ndarray) -> float:
    started = time.perf_counter()
    for file in files:
        decode(file, out)
    return (time.perf_counter() - started) / len(files)


def compare(name: str, sources: list[np.ndarray]) -> bool:
    crops = [crop(picture, phase, 0) for picture in sources for phase in range(6)]
    pngs, ours = list(map(_png, crops)), list(map(fast.encode, crops))
    out = np.empty(crops[0].shape, crops[0].dtype)
    turns = [
        (_seconds(image.decode, pngs, out), _seconds(fast.decode, ours, out))
        for _ in range(_ROUNDS)
    ]
    theirs, own = map(statistics.median, zip(*turns, strict=True))
    size = sum(map(len, ours)) / sum(map(len, pngs))
    worst = max(len(a) / len(b) for a, b in zip(ours, pngs, strict=True))
    click.echo(
        f"{name}: {len(crops)} crops; {size:.2f}x PNG's size (at worst {worst:.2f}x; limit "
        f"{_LARGEST_SIZE}x); {own * 1e3:.2f} ms against {theirs * 1e3:.2f} ms, "
        f"{theirs / own:.1f}x as fast (target {_LEAST_SPEED}x)"
    )
    return size <= _LARGEST_SIZE and theirs / own >= _LEAST_SPEED


@click.command()
@photos_option
@click.option("--smoke", is_flag=True, help="Do not judge the figures.")
def main(photos: tuple[Path, ...], smoke: bool) -> None:
    """Exits 1 if a target is missed."""
    colours, depths = pictures(list(photos))
    met = [compare("colour", [bgr[..., ::-1] for bgr in colours]), compare("depth", depths)]
    sys.exit(0 if all(met) or smoke else 1)


if __name__ == "__main__":
    main()
