"""What a format does for `Writer`, for one sequence."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from containers.formats.manifest import Manifest
from containers.formats.stored_keys import StoredKey
from containers.schema import Arrays


class Recording(ABC):
    """Nothing of it is visible before `commit`, and leaving `cleanup` removes what is not."""

    def __init__(
        self, root: Path, keys: Mapping[str, StoredKey], jpeg_quality: int, cleanup: ExitStack
    ) -> None:
        self.root, self.keys, self.jpeg_quality = root, keys, jpeg_quality
        self.begin(cleanup)

    @staticmethod
    @abstractmethod
    def first_manifest(root: Path) -> Manifest:
        """For a folder that has none. Raises if writing there could harm what it holds."""

    @abstractmethod
    def begin(self, cleanup: ExitStack) -> None:
        """Claim a place that no other live writer has, and clear what a dead one left there."""

    @abstractmethod
    def encode(self, number: int, frame: Arrays) -> Any:
        """Runs on any thread, in any order."""

    @abstractmethod
    def add(self, encoded: Any) -> None:
        """Takes the results of `encode` in order."""

    @abstractmethod
    def flush(self) -> None:
        """The part of finishing that needs no lock."""

    @abstractmethod
    def commit(self, manifest: Manifest) -> None:
        """Make the sequence visible. The caller holds the data set's lock."""
