"""Removing checkpoints from the runs under a folder."""

import os
from contextlib import suppress
from pathlib import Path

from dataloader.training import checkpoints


def folders_under(base: Path) -> list[Path]:
    """Links to folders below it are not followed."""
    folders = (Path(root) for root, _, _ in os.walk(base.resolve()))
    return sorted(folder for folder in folders if folder.name == checkpoints.FOLDER)


def doomed(folder: Path, cutoff: int | None, last_only: bool) -> list[Path]:
    """With neither, all of them. Snapshots of errors go too."""
    found = [*checkpoints.steps_in(folder).items(), *checkpoints.steps_in(folder, "error_").items()]
    spared = None
    if last_only and (latest := checkpoints.latest(folder)):
        checkpoints.check_whole(spared := latest.resolve())  # before the others are gone
    paths = [
        path
        for step, path in found
        if (cutoff is None or step > cutoff) and path.resolve() != spared
    ]
    # Copying a run may turn its links into files, which must not outlast what they stood for.
    if not last_only and paths == [path for _, path in found] and (found or cutoff is None):
        paths += [each for each in _links(folder) if each.is_file() and not each.is_symlink()]
    return paths


def _links(folder: Path) -> list[Path]:
    return [folder / checkpoints.LATEST, *sorted(folder.glob("ckpt_best_*.pth"))]


def remove(folder: Path, paths: list[Path]) -> None:
    """Links then lead to the newest and the best of those that are left."""
    for path in paths:
        path.unlink()
    if latest := checkpoints.latest(folder):
        ranking = {}
        with suppress(ValueError, KeyError, TypeError):  # without one, only its link is repaired
            ranking = checkpoints.read(latest)["ranking"]
        steps = checkpoints.steps_in(folder)
        for step in (step for step in steps if steps[step].resolve() == latest.resolve()):
            checkpoints.relink(folder, ranking, step)
    for link in _links(folder):
        if link.is_symlink() and not link.exists():
            link.unlink()
