"""One module or folder per layout on disk, and `open_store`, which picks among them."""

import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from containers import arguments
from containers.formats import manifest
from containers.formats.packed.store import PackedStore
from containers.formats.per_frame.store import PerFrameStore
from containers.formats.views import Converted, Shortened
from containers.store import FormatStore, Store

_FORMATS: dict[str, Callable[..., FormatStore]] = {
    "containers": PerFrameStore,
    "packed": PackedStore,
}
# Options of every format. One that does not take them itself gets these views.
_VIEWS: dict[str, Callable[[FormatStore, Any], FormatStore]] = {
    "lengths": Shortened,
    "dtypes": Converted,
}


def open_store(path: str | os.PathLike[str], format: str | None = None, **options: Any) -> Store:
    """Open the data set at `path`. docs/formats.md lists each format's options."""
    return open_preferring(path, {}, format, **options)


def open_preferring(
    path: str | os.PathLike[str],
    preferences: Mapping[str, Any],
    /,
    format: str | None = None,
    **options: Any,
) -> FormatStore:
    """`preferences` are defaults for the options of those formats that have them."""
    arguments.choice("format", format, None, *_FORMATS)
    place = path if _is_url(path) else local_path(path)
    if isinstance(place, str):
        format = arguments.choice("the format at a URL", format or "packed", "packed")
    else:
        format = format or _detect(Path(place))
    opener = _FORMATS[format]
    known = list(inspect.signature(opener).parameters)[1:]
    later = {name: options.pop(name, None) for name in _VIEWS if name not in known}
    if unknown := options.keys() - known:
        raise TypeError(
            f"open_store has no option {min(unknown)!r} for the format {format!r}; it takes "
            f"{', '.join([*known, *later])}"
        )
    store = opener(place, **{k: v for k, v in preferences.items() if k in known} | options)
    for name, value in later.items():
        store = store if value is None else _VIEWS[name](store, value)
    return store


def _detect(root: Path) -> str:
    return found.format if (found := manifest.read(root)) else "containers"


def _is_url(path: Any) -> bool:
    return isinstance(path, str) and "://" in path


def local_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be text or a Path, got {path!r:.80}")
    if _is_url(path):
        raise ValueError("a URL can only be read: write to a local folder, and upload that")
    return Path(path).expanduser().resolve()
