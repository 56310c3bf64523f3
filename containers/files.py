"""Reading and writing whole files."""

import os
import uuid
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


@contextmanager
def replacing(path: str | os.PathLike[str], follow_link: bool = True) -> Iterator[Path]:
    """A temporary path that takes the place of `path` only if the block succeeds."""
    target = Path(os.path.realpath(path) if follow_link else path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {target}: its folder does not exist")
    temporary = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary
        with open(temporary, "rb+") as file:
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def remove_leftovers(folder: Path, names: Container[str]) -> None:
    """Remove what killed processes left while `replacing` files of these names."""
    for leftover in folder.glob(".*.????????.tmp"):
        if leftover.name[1:].rsplit(".", 2)[0] in names:
            leftover.unlink(missing_ok=True)
