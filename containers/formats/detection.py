"""Which format lies at a path."""

import os
from collections import Counter, defaultdict
from pathlib import Path

from containers.codecs import image, video
from containers.formats import manifest, paths, plugins
from containers.formats.per_frame.listing import holds_frames
from containers.formats.sheet_mark import is_sheet

HDF5_SUFFIXES = (".hdf5", ".h5")

_MOST_FILES, _SAMPLES, _CLEAR_MAJORITY = 20_000, 20, 0.75
_HINT = "docs/formats.md lists the layouts; open_store(format=...) names one"


def detect(path: Path) -> tuple[str, Path]:
    """The format, and the data set's own path, which may lie further down."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist; give the data set's folder or file")
    if found := manifest.read(path):
        return found.format, path
    if name := plugins.detect(path) or (_marked(path) if path.is_dir() else _of_file(path.name)):
        return name, path
    if not path.is_dir():
        raise ValueError(
            f"{path} is a file of no known format: not HDF5, video or zipped zarr. Give the folder "
            f"of the data set. {_HINT}"
        )
    return _search(path)


def _of_file(name: str) -> str | None:
    suffixes = {"hdf5": HDF5_SUFFIXES, "video": video.SUFFIXES, "zarr": (".zip",)}
    return next((kind for kind in suffixes if name.lower().endswith(suffixes[kind])), None)


def _marked(folder: Path) -> str | None:
    """The formats that announce themselves."""
    if (folder / "meta/info.json").is_file():
        return "lerobot"
    if (folder / ".zgroup").is_file() or (folder / "zarr.json").is_file():
        return "zarr"
    inner = folder if folder.name == "containers" else folder / "containers"
    if inner.is_dir() and (holds_frames(inner) or not _has_images(inner)):
        return "containers"
    return None


def _has_images(folder: Path) -> bool:
    """As a sequence that happens to be called "containers" has."""
    return any(name.lower().endswith(image.SUFFIXES) for name in os.listdir(folder))


def _search(root: Path) -> tuple[str, Path]:
    nested: list[Path] = []
    by_kind, others = defaultdict[str, list[Path]](list), Counter[str]()
    frame_suffixes = (*image.SUFFIXES, ".npy", *plugins.codecs())
    is_only_way = False  # elsewhere, a package's guess would bar the data that lies around it
    for folder, folders, names in paths.walk(root):
        here = root / folder
        is_known = folder and (_marked(here) or (here / manifest.NAME).exists())
        is_alone = is_only_way and all(is_sheet(f) for files in by_kind.values() for f in files)
        if is_known or (is_alone and plugins.detect(here)):
            nested.append(here)
            folders.clear()
            continue
        is_only_way = (is_only_way or not folder) and len(folders) == 1
        if not folder and holds_frames(root) and _are_mostly_json(names, folders):
            return "containers", root
        for name in names:
            if name.lower().endswith(".zarr.zip"):
                nested.append(here / name)
            elif name.lower().endswith(frame_suffixes):
                by_kind["frames"].append(here / name)
            elif (kind := _of_file(name)) and kind != "zarr":
                by_kind[kind].append(here / name)
            else:
                others[Path(name).suffix or name] += 1
        if sum(map(len, by_kind.values())) + others.total() > _MOST_FILES:
            break
    if (nested or len(by_kind) > 1) and all(map(is_sheet, by_kind["frames"])):
        del by_kind["frames"]
    if len(nested) == 1 and not by_kind:
        return detect(nested[0])
    if nested:
        loose = [files[0] for files in by_kind.values()]
        listed = paths.some(each.relative_to(root) for each in [*nested, *loose])
        raise ValueError(f"{root} holds more than one data set, such as {listed}; give one's path")
    if not by_kind:
        found = paths.some((f"{count} {kind}" for kind, count in others.most_common()), 5)
        raise FileNotFoundError(
            f"no frames in {root}: expected numbered JSON, images, video, HDF5, zarr or LeRobot "
            f"data. {f'Its files are {found}' if found else 'It is empty'}. {_HINT}. Numbered "
            "files of another kind take format='frames' and decoders={'.extension': function}"
        )
    return _dominant(root, by_kind), root


def _are_mostly_json(names: list[str], folders: list[str]) -> bool:
    """Unlike a stray such as "calibration_1.json" beside other data."""
    count = sum(name.lower().endswith(".json") for name in names)
    if count < 2 * sum(_of_file(name) == "video" for name in names):  # each describes a video
        return False
    is_plain = any(name.removesuffix(".json").replace("_", "").isdecimal() for name in names)
    has_files = any(map(_of_file, names))
    return is_plain or ((count > 2 or (count == len(names) and not folders)) and not has_files)


def _dominant(root: Path, by_kind: dict[str, list[Path]]) -> str:
    """By bytes, so that a preview beside the data does not count."""
    sizes = {}
    for kind, files in by_kind.items():
        sample = [file for file in files[:: len(files) // _SAMPLES + 1] if file.exists()]
        sizes[kind] = sum(map(os.path.getsize, sample)) * len(files) / max(len(sample), 1)
    if sizes[best := max(sizes, key=sizes.__getitem__)] >= _CLEAR_MAJORITY * sum(sizes.values()):
        return best
    found = " and ".join(f"{len(files):,} like {files[0].name}" for files in by_kind.values())
    choices = " or ".join(f"format={kind!r}" for kind in by_kind)
    raise ValueError(f"{root} holds several kinds of files: {found}. Pass open_store {choices}")
