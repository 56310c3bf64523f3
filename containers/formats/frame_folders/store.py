"""The store over folders of images. Keys are matched up by their files' numbers."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path

import numpy as np

from containers import arguments, keys
from containers.codecs import image
from containers.errors import DataError, MissingFileError, is_damaged
from containers.formats import paths, times
from containers.formats.frame_folders.completeness import Files, empty_folders, gaps
from containers.formats.frame_folders.guess import guess
from containers.formats.references import Decoder, References, split_decoders
from containers.formats.tracks import Findings, PictureTrack, Track, TrackStore
from containers.index_map import Spans
from containers.schema import Field, field_of

_SAMPLES = 5
_NEED_A_DECODER = (".tif", ".tiff", ".exr", ".pfm", ".pgm", ".ppm", ".flo", ".npz")


class _Folder(PictureTrack):
    def __init__(
        self, key: str, names: list[str], sequences: Spans, references: References
    ) -> None:
        """`names` has "" where a frame lacks the key."""
        self.key, self._starts, self._references = key, sequences.edges, references
        self._names = np.array([os.fsencode(name) for name in names])  # reaches workers by mapping
        self._exists = self._names != b""
        self.in_sequences = np.add.reduceat(self._exists, self._starts[:-1]) > 0
        self.field = self._probe(sequences)

    def _probe(self, sequences: Spans) -> Field:
        """The commonest of a few files, so that one bad file does not define the schema."""
        frames, fields, errors = np.flatnonzero(self._exists), Counter[Field](), []
        sample = np.unique(frames[np.linspace(0, len(frames) - 1, _SAMPLES).astype(int)])
        for sequence, frame in zip(*sequences.locate(sample), strict=True):
            try:
                fields[field_of(self.decode(sequence, frame, None))] += 1
            except Exception as error:
                if not (isinstance(error, DataError) or is_damaged(error)):
                    raise
                errors.append(error)
        if not fields:
            raise errors[0]
        return fields.most_common(1)[0][0]

    @property
    def is_partial(self) -> bool:
        """Otherwise a missing file is damage."""
        return super().is_partial or bool(self._exists.mean() <= 0.5)

    def present(self, sequence: int, frames: np.ndarray) -> np.ndarray:
        return self._exists[self._starts[sequence] + frames]

    def faults(self) -> np.ndarray:
        return super().faults() if self.is_partial else np.flatnonzero(~self._exists)

    def _name(self, sequence: int, frame: int) -> str:
        if not (name := self._names[self._starts[sequence] + frame]):
            raise MissingFileError(
                f"{self.key!r} has no file for frame {frame} of sequence {sequence}, beside "
                f"{self.file(sequence, frame)}. Restore it, or leave out the frame with skip="
            )
        return os.fsdecode(name)

    def file(self, sequence: int, frame: int) -> str:
        """Or its nearest neighbour, if it is missing."""
        if not self._exists[at := self._starts[sequence] + frame]:
            others = np.flatnonzero(self._exists)
            at = others[np.abs(others - at).argmin()]
        return self._references.path(os.fsdecode(self._names[at]))

    def decode(self, sequence: int, frame: int, out: np.ndarray | None) -> np.ndarray:
        arrays = self._references.decode(self.key, self._name(sequence, frame), out)
        if "" not in arrays:
            raise DataError(f"{self.file(sequence, frame)} must hold one array, not a mapping")
        return arrays[""]

    def image_file(self, sequence: int, frame: int) -> bytes | None:
        return self._references.image_file(self.key, self._name(sequence, frame), self.field)

    def stored_size(self, sequence: int, frame: int) -> int:
        return os.path.getsize(self.file(sequence, frame))


class FrameFolderStore(TrackStore):
    frames_per_read = 16
    likes_order = False

    def __init__(
        self,
        path: Path,
        *,
        layout: str | None = None,
        decoders: Mapping[str, Decoder] | None = None,
        allow_gaps: bool = False,
        repeat_grey: bool = False,
    ) -> None:
        by_suffix, by_pattern = split_decoders(decoders)
        allow_gaps, findings = arguments.flag("allow_gaps", allow_gaps), Findings([], [])
        root, names = _readable(path, (*image.SUFFIXES, ".npy", *by_suffix), findings)
        if layout is None:
            places = guess(root, names)
            if strays := [name for name in names if name not in places]:
                findings.ignored.append(f"{paths.some(strays)}: not named like the frames")
        else:
            try:
                places = paths.apply_layout(layout, names, frame=paths.NUMBER)
            except ValueError:
                places = paths.apply_layout(layout, names, frame=times.TIME)
        sequences = _sequences(root, places)
        numbers = [_frame_numbers(files) for files in sequences]
        self._gaps = gaps(root, sequences, numbers)
        if empty := empty_folders(root, places):
            findings.lacks.append(f"{paths.some(empty)}: no frames, so later sequences move up")
        if self._gaps and not allow_gaps:
            raise MissingFileError(
                f"{self._gaps[0]}. Restore the frames, or pass open_store(allow_gaps=True) to take "
                "them as they are"
            )
        chains = sorted({key for files in sequences for key in files}, key=paths.natural)
        by_key = keys.assign(by_pattern, chains, "decoders")
        repeats = arguments.flag("repeat_grey", repeat_grey)
        references = References(str(root), by_key, by_suffix, repeat_grey=repeats)
        spans, tracks = Spans(np.array([len(each) for each in numbers])), dict[str, Track]()
        for key in chains:
            own = [files.get(key, {}) for files in sequences]
            listed = [files.get(n, "") for files, ns in zip(own, numbers, strict=True) for n in ns]
            if not any(listed):
                findings.lacks.append(
                    f"{key!r} is left out, as its files' numbers match no other key's. Give the "
                    "files of one frame the same number"
                )
                continue
            if unmatched := sum(map(len, own)) - sum(map(bool, listed)):
                findings.ignored.append(
                    f"{unmatched:,} files of {key!r} have numbers that match no other key's"
                )
            try:
                tracks[key] = _Folder(key, listed, spans, references)
            except DataError as error:
                findings.lacks.append(f"{key!r} is left out: {error}")
        for key, track in tracks.items():
            if missing := len(track.faults()):
                findings.ignored.append(f"{key!r} lacks {missing:,} files, which cannot be read")
        super().__init__(f"frames at {path}", [len(each) for each in numbers], tracks, findings)

    def gaps(self) -> list[str]:
        return self._gaps


def _readable(path: Path, suffixes: tuple[str, ...], findings: Findings) -> tuple[Path, list[str]]:
    root, found = paths.find(path, (*suffixes, *_NEED_A_DECODER))
    names = [name for name in found if name.lower().endswith(suffixes)]
    if others := [name for name in found if not name.lower().endswith(suffixes)]:
        option = f"open_store(decoders={{{Path(others[0]).suffix.lower()!r}: function}})"
        findings.ignored.append(f"{paths.some(others)}: not read without {option}")
    if not names:
        raise DataError(f"{path} has no frames that can be read. {findings.ignored[0]}")
    return root, names


def _sequences(root: Path, places: dict[str, paths.Place]) -> list[Files]:
    found = defaultdict[str, Files](lambda: defaultdict(dict))
    chains = {place.key for place in places.values()}
    parents = {"", *(prefix for key in chains for prefix in keys.prefixes(key)[:-1])}
    numbers = times.frame_numbers({place.frame for place in places.values()})
    for name, (sequence, key, frame) in places.items():
        chain = f"{key}/image".lstrip("/") if key in parents else key  # a leaf holds no keys
        if (other := found[sequence][chain].setdefault(numbers[frame], name)) != name:
            raise DataError(
                f"{other} and {name} in {root} are one frame of one key. Remove one, or tell them "
                "apart with open_store(layout=...), such as '{sequence}/{frame}.{key}'"
            )
    return [found[name] for name in sorted(found, key=paths.natural)]


def _frame_numbers(files: Files) -> list[Decimal]:
    """Those of the fullest key, and of any key that mostly shares them."""
    fullest = max(files.values(), key=len).keys()
    alike = [own for own in files.values() if len(own.keys() & fullest) >= len(own) / 2]
    return sorted(set[Decimal]().union(*alike))
