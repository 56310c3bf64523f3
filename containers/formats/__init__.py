"""One module or folder per layout on disk, and `open_store`, which picks among them."""

import inspect
import os
from pathlib import Path
from typing import Any

from containers import arguments
from containers.formats.per_frame.store import PerFrameStore
from containers.store import Store

_FORMATS = {"containers": PerFrameStore}


def open_store(path: str | os.PathLike[str], format: str | None = None, **options: Any) -> Store:
    """Open the data set at `path`. docs/formats.md lists each format's options."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be text or a Path, got {path!r:.80}")
    opener = _FORMATS[arguments.choice("format", format, None, *_FORMATS) or "containers"]
    known = list(inspect.signature(opener).parameters)[1:]
    if unknown := options.keys() - known:
        raise TypeError(f"open_store has no option {min(unknown)!r}; it takes {', '.join(known)}")
    return opener(Path(path).expanduser().resolve(), **options)
