"""Record: saves the resolved spec and the git commit with a run."""

import json
import subprocess
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from containers import files
from containers.formats import is_url
from containers.formats.paths import without_credentials
from dataloader.training.hook import Hook
from dataloader.training.trainer import Trainer


class Record(Hook):
    """As `spec_<step>.json`, each time that training starts or resumes."""

    every = None

    def __init__(self, record: Mapping[str, Any]) -> None:
        self._record = {"framefeed": version("framefeed")} | _without_secrets(record)

    def open(self, trainer: Trainer) -> None:
        if not trainer.rank:
            (folder := trainer._folder.needed_by("save_spec")).mkdir(parents=True, exist_ok=True)
            with files.replacing(folder / f"spec_{trainer.iteration}.json") as temporary:
                temporary.write_text(json.dumps(self._record, indent=2) + "\n")


def _without_secrets(tree: Mapping[str, Any]) -> dict[str, Any]:
    """People share a run's folder."""

    def shown(key: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return _without_secrets(value)
        return without_credentials(value) if key == "dataset_dir" and is_url(value) else value

    return {key: shown(key, value) for key, value in tree.items() if key != "storage_options"}


def git_state(folder: Path) -> dict[str, Any] | None:
    """None outside a repository, or without git."""

    def git(*words: str) -> str:
        return subprocess.run(
            ["git", *words], cwd=folder, capture_output=True, text=True, check=True
        ).stdout.strip()

    try:
        changes = git("--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
        return {"commit": git("rev-parse", "HEAD"), "has_changes": bool(changes)}
    except (OSError, subprocess.CalledProcessError):
        return None
