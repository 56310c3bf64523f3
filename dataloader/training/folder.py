"""RunFolder: a trainer's `out_dir`, which only rank 0 writes, and never over another run."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dataloader.training import checkpoints
from dataloader.training.world import World


class RunFolder:
    def __init__(self, path: str | os.PathLike[str] | None, world: World) -> None:
        self.path = None if path is None else Path(path).expanduser().absolute()
        self._world = world
        self._is_ours = False
        self.ranking: checkpoints.Ranking = {}

    def needed_by(self, user: str) -> Path:
        if self.path is None:
            raise ValueError(f"{user} needs a folder: pass out_dir= to the Trainer")
        return self.path

    @property
    def checkpoints(self) -> Path:
        return self.needed_by("a checkpoint") / checkpoints.FOLDER

    def outputs(self) -> list[Path]:
        """The files that runs have left."""
        patterns = f"{checkpoints.FOLDER}/ckpt_*.pth", "events.out.tfevents.*"
        return [each for pattern in patterns for each in self.needed_by("this").glob(pattern)]

    def clear(self) -> None:
        for path in [*self.outputs(), *self.needed_by("this").glob("spec_[0-9]*.json")]:
            path.unlink()

    def claim(self) -> None:
        if self.path is not None and not self._is_ours:
            if self._world.on_first(self.outputs):
                raise FileExistsError(
                    f"{self.path} holds another run. Continue it with resume='auto', or choose "
                    "another out_dir"
                )
            self._is_ours = True

    def continue_run(self, load: Callable[[Path], None]) -> None:
        """From the newest checkpoint, if any. A run that `load` refuses stays another's."""
        if latest := self._latest():
            load(latest)
        self._is_ours = True

    def note_loaded(self, checkpoint: Path) -> None:
        """Whoever has loaded all of one of its checkpoints continues its run."""
        if self.path is not None and checkpoint.resolve().parent == self.checkpoints.resolve():
            self._is_ours = True
        else:  # the loaded ranking is of another folder's files
            self.ranking = {}

    def _latest(self) -> Path | None:
        return self._world.on_first(lambda: checkpoints.latest(self.checkpoints))

    def find(self, path: str | os.PathLike[str] | None) -> Path:
        """A file itself, or the newest checkpoint of a run, by default of this one."""
        place = Path(path).expanduser() if path else self.checkpoints
        if path and not place.is_dir():
            return place
        folder = place / checkpoints.FOLDER if (place / checkpoints.FOLDER).is_dir() else place
        # One rank alone may load another run's, so only our own is left to rank 0.
        if (found := checkpoints.latest(folder) if path else self._latest()) is None:
            raise FileNotFoundError(f"there is no checkpoint in {folder}")
        return found

    def save(self, state: Mapping[str, Any], step: int) -> Path:
        def write() -> Path:
            checkpoints.remove_leftovers(self.checkpoints)
            checkpoints.write(state, path := checkpoints.path_of(self.checkpoints, step))
            checkpoints.relink(self.checkpoints, self.ranking, step)
            return path

        self.claim()
        return self._world.on_first(write)
