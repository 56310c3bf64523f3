"""Whether all of a data set's values are there. HDF5 gives the fill value for any that are not."""

import math
import os
from contextlib import suppress

import h5py

from containers.formats.paths import some

_USUAL_OPEN_FILES, _OTHER_FILES = 512, 128


def lack_of(dataset: h5py.Dataset) -> str | None:
    """Why some values read as the fill value, if any do."""
    if dataset.is_virtual:
        absent = [file for file, name in _sources(dataset) if not _exists(dataset, file, name)]
        return f"cannot find its data in {some(absent)}" if absent else None
    if dataset.chunks:
        sides = zip(dataset.shape, dataset.chunks, strict=True)
        is_whole = dataset.id.get_num_chunks() >= math.prod(-(-n // part) for n, part in sides)
    else:
        is_whole = not dataset.size or dataset.external or dataset.id.get_storage_size()
    return None if is_whole else "was not written in full"


def needs_too_many_files(dataset: h5py.Dataset) -> bool:
    """One read may open all sources, and those that cannot be opened pass for absent."""
    if not dataset.is_virtual:
        return False
    limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else _USUAL_OPEN_FILES
    room = max(limit - _OTHER_FILES, limit // 2)
    return len({file for file, _ in _sources(dataset)}) > room > 0


def _sources(dataset: h5py.Dataset) -> list[tuple[str, str]]:
    """Files and names, but for patterns, which stand for as many as there are."""
    settings = dataset.id.get_create_plist()
    found = (
        (settings.get_virtual_filename(n), settings.get_virtual_dsetname(n))
        for n in range(settings.get_virtual_count())
    )
    return [
        (file.replace("%%", "%"), name.replace("%%", "%"))
        for file, name in dict.fromkeys(found)
        if "%b" not in (file + name).replace("%%", "")
    ]


def _exists(dataset: h5py.Dataset, file: str, name: str) -> bool:
    """In any of the places where HDF5 looks."""
    if file == ".":
        return name in dataset.file
    own = os.path.dirname(dataset.file.filename)
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", own).split(os.pathsep)
    folders = *prefixes, own, "", os.path.dirname(os.path.realpath(dataset.file.filename))
    relative = os.path.basename(file) if os.path.isabs(file) else file
    for path in (file, *(os.path.join(folder, relative) for folder in folders)):
        with suppress(OSError), h5py.File(path, "r") as source:
            if name in source:
                return True
    return False
