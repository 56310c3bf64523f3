"""Checkpoint files, and the folder that holds them."""

import os
import pickle
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

from containers import files

FOLDER, LATEST = "checkpoints", "ckpt_latest.pth"

# For each metric: [step, value] pairs, the best first.
Ranking = dict[str, list[list[Any]]]


def write(state: Mapping[str, Any], path: Path) -> None:
    """The file appears whole or not at all."""
    state = _plain(state, "the state")
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(path, follow_link=False) as temporary, open(temporary, "wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # in which torch wraps a full disk
            raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None
    files.sync_folder(path.parent)


def _plain(value: Any, place: str) -> Any:
    """What `weights_only=True` would refuse at a resume is refused now."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping) and type(value) is not Counter:
        if hasattr(value, "_metadata"):  # a module's state, whose attribute torch needs
            _plain(dict(value), place)
            return value
        return {key: _plain(each, f"{place}/{key}") for key, each in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_plain(each, place) for each in value)
    allowed = int, float, complex, bool, str, bytes, type(None), set, Counter, torch.dtype
    if type(value) in allowed or isinstance(value, torch.Tensor | torch.device):
        return value
    raise TypeError(
        f"{place} is a {type(value).__name__}, which a checkpoint cannot hold safely. Use tensors, "
        "numbers, text, lists and dicts"
    )


def read(path: Path) -> dict[str, Any]:
    with _opened(path) as file:
        return torch.load(file, map_location="cpu", weights_only=True)


def check_whole(path: Path) -> None:
    with _opened(path):
        pass


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:  # torch does not check its own checksums
                for member in (each for each in archive.infolist() if each.CRC):
                    with archive.open(member) as stream:
                        while stream.read(1 << 22):
                            pass
            file.seek(0)
            yield file
        except pickle.UnpicklingError as error:
            raise ValueError(f"{path} holds more than tensors and plain values") from error
        except (zipfile.BadZipFile, RuntimeError, EOFError, ValueError) as error:
            path = path.resolve()
            own = steps_in(path.parent)
            earlier = [own[n] for n in own if n < next((k for k in own if own[k] == path), 0)]
            remedy = f". Remove it to resume from {earlier[-1].name}" if earlier else ""
            raise ValueError(f"{path} is truncated or damaged ({error}){remedy}") from error


def steps_in(folder: Path, kind: str = "") -> dict[int, Path]:
    """Its checkpoints by step, in order."""
    matches = (
        (re.fullmatch(rf"ckpt_{kind}(\d+)\.pth", path.name), path)
        for path in folder.glob("ckpt_*.pth")
    )
    return dict(
        sorted((int(found[1]), path) for found, path in matches if found and path.is_file())
    )


def path_of(folder: Path, step: int) -> Path:
    return folder / f"ckpt_{step}.pth"


def latest(folder: Path) -> Path | None:
    """The last one written, which after a resume from an earlier one is not the highest."""
    named = folder / LATEST if (folder / LATEST).is_file() else None
    if named and named.is_symlink():
        return named
    # Copying a run may have turned the link into a file, which then falls behind.
    return next(reversed(steps_in(folder).values()), named)


def best_link(metric: str) -> str:
    return "ckpt_best_" + re.sub(r"[^\w.-]", "_", metric.removeprefix("validation/")) + ".pth"


def link(folder: Path, name: str, step: int) -> None:
    """Atomically. A file system without links does without."""
    (temporary := folder / f".{name}.link").unlink(missing_ok=True)
    try:
        temporary.symlink_to(path_of(folder, step).name)
        os.replace(temporary, folder / name)
    except OSError:
        (folder / name).unlink(missing_ok=True)  # or it would pass for the newest or the best


def relink(folder: Path, ranking: Ranking, newest: int) -> None:
    present = steps_in(folder)
    for metric, places in ranking.items():
        if steps := [step for step, _ in places if step in present]:
            link(folder, best_link(metric), steps[0])
    link(folder, LATEST, newest)


def remove_leftovers(folder: Path) -> None:
    for path in folder.glob(".ckpt_*.pth.*.tmp"):
        path.unlink(missing_ok=True)
