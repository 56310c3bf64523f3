"""One module or folder per layout on disk, and `open_store`, which picks among them."""

import inspect
import os
import pkgutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from containers import arguments
from containers.formats import plugins
from containers.formats.built_in import BUILT_IN
from containers.formats.detection import detect
from containers.formats.user import as_format_store
from containers.formats.views.resized import Resized
from containers.formats.views.selection import Shortened
from containers.formats.views.values import Converted, Reordered
from containers.store import FormatStore, Store


def _with_fps(store: FormatStore, fps: Any) -> FormatStore:
    store.fps = arguments.rate("fps", fps)
    return store


# Options of every format. One that does not take them itself gets these, in this order.
_COMMON: dict[str, Callable[[FormatStore, Any], FormatStore]] = {
    "lengths": Shortened,
    "resize": Resized,
    "channel_order": Reordered,
    "dtypes": Converted,
    "fps": _with_fps,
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
    place = url_or_path(path)
    if isinstance(place, str):
        format = arguments.choice("the format at a URL", format or "packed", "packed")
    elif format is None and "name_template" in options:
        format = "containers"
    elif format is None:
        format, place = detect(Path(place))
    opener = _opener(format)
    parameters = list(inspect.signature(opener).parameters.values())[1:]
    known = [each.name for each in parameters if each.kind != each.VAR_KEYWORD]
    later = {name: options.pop(name, None) for name in _COMMON if name not in known}
    if len(known) == len(parameters) and (unknown := options.keys() - known):
        raise TypeError(
            f"open_store has no option {min(unknown)!r} for the format {format!r}; it takes "
            f"{', '.join([*known, *later])}"
        )
    preferred = {name: value for name, value in preferences.items() if name in known}
    store = as_format_store(opener(place, **preferred | options))
    for name, value in later.items():
        store = store if value is None else _COMMON[name](store, value)
    return store


def _opener(format: str) -> Callable[..., Any]:
    if isinstance(format, str) and format in BUILT_IN:
        return pkgutil.resolve_name(f"{__name__}.{BUILT_IN[format]}")
    return plugins.formats()[
        arguments.choice("format", format, *BUILT_IN, *plugins.formats())
    ].load()


def is_url(path: Any) -> bool:
    return isinstance(path, str) and "://" in path


def url_or_path(path: str | os.PathLike[str]) -> str | os.PathLike[str]:
    return path if is_url(path) else local_path(path)


def local_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be text or a Path, got {path!r:.80}")
    if is_url(path):
        raise ValueError("a URL can only be read: write to a local folder, and upload that")
    given = Path(path).expanduser()
    # A link to a file keeps its name: caches of downloads link to blobs without an extension.
    # So does a containers folder, whose schema lies beside the link.
    keeps_name = given.is_file() or given.name == "containers"
    return given.parent.resolve() / given.name if keeps_name else given.resolve()
