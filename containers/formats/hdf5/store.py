"""The store over HDF5 episodes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from containers.errors import DataError
from containers.formats import paths
from containers.formats.detection import HDF5_SUFFIXES
from containers.formats.hdf5.episodes import Contents, Episode, Leaf
from containers.formats.hdf5.survey import contents_of, is_held, is_writing
from containers.formats.hdf5.tracks import Encoded, Numbers, Text
from containers.formats.recent import Memory
from containers.formats.tracks import Findings, Track, TrackStore
from containers.imaging import kinds
from containers.remembered import Entry
from containers.schema import TEXT, Field, field_of


class Hdf5Store(TrackStore):
    def __init__(self, path: Path) -> None:
        root, names = paths.find(path, HDF5_SUFFIXES)
        findings, contents = Findings([], []), list[Contents]()
        self._files = [str(root / name) for name in names]
        files, self._stamp = contents_of(f"HDF5 at {path}", self._files)
        for found in files:
            if isinstance(found, Exception):
                findings.lacks.append(f"{found}, so it is left out")
            else:
                contents.append(found)
                findings.lacks.extend(found.findings.lacks)
                findings.ignored.extend(found.findings.ignored)
        episodes, splits = list[Episode](), defaultdict[str, list[int]](list)
        for each in contents:
            for name in each.splits:
                splits[name] += []
            for episode in each.episodes:
                if not episode.length:
                    findings.lacks.append(f"{episode.file}:{episode.group} has no frames")
                    continue
                for name in (name for name in each.splits if episode.group in each.splits[name]):
                    splits[name].append(len(episodes))
                episodes.append(episode)
        unsplit = [each.episodes[0].file for each in contents if each.episodes and not each.splits]
        if splits and unsplit:
            findings.ignored.append(f"{paths.some(unsplit)}: no masks, so in no split")
        lengths = [episode.length for episode in episodes]
        super().__init__(f"HDF5 at {path}", lengths, _tracks(episodes, findings), findings)
        self._sources = [episode.file for episode in episodes]
        self.splits, rates = dict(splits), {each.fps for each in contents}
        self.fps = rates.pop() if len(rates) == 1 else None

    def entry_for(self, keys: Sequence[str]) -> Entry | None:
        entry = super().entry_for(keys) if self._stamp and not is_writing() else None
        if entry:
            entry.takes_offers = not is_held(self._files)
        return entry


def _tracks(episodes: list[Episode], findings: Findings) -> dict[str, Track]:
    places, memory = [(each.file, each.group, each.length) for each in episodes], Memory()
    tracks, not_frames = dict[str, Track](), []
    for key in dict.fromkeys(key for episode in episodes for key in episode.leaves):
        found = {n: each.leaves[key] for n, each in enumerate(episodes) if key in each.leaves}
        fitting = {n: leaf for n, leaf in found.items() if leaf.rows == episodes[n].length}
        # A start state may be as long as one episode by chance.
        if len(fitting) <= len(found) / 2:
            # A camera that has lost a few frames is no start state.
            short = [
                n for n in found if episodes[n].length > found[n].rows > episodes[n].length / 2
            ]
            if short and all(_is_picture(found[n]) for n in short):
                listed = paths.some(f"{episodes[n].file}:{episodes[n].group}" for n in short)
                findings.lacks.append(f"{key!r} is left out, as it lacks frames in {listed}")
            else:
                not_frames.append(key)
            continue
        forms = {
            n: (leaf.is_encoded, leaf.field and (leaf.field.shape, leaf.field.dtype == TEXT))
            for n, leaf in fitting.items()
        }
        [((is_encoded, form), _)] = Counter(forms.values()).most_common(1)
        sound = [n for n in forms if forms[n] == (is_encoded, form)]
        track: Numbers
        if is_encoded:
            track = Encoded(key, places, memory)
            field = _probe(track, {n: episodes[n].length for n in sound[:3]})
        else:
            track = (Text if form and form[1] else Numbers)(key, places, memory)
            dtypes = {leaf.field.dtype for n in sound if (leaf := found[n]).field}
            field = form and Field(form[0], np.result_type(*dtypes))
        if not field:
            findings.ignored.append(
                f"{key!r} is not numbers, text or sound images, so it is left out"
            )
            continue
        track.field, track.in_sequences = field, np.isin(np.arange(len(episodes)), sound)
        tracks[key] = track
        if odd := [track.file(n, 0) for n in found if not track.in_sequences[n]]:
            findings.lacks.append(f"{key!r} has another shape or length in {paths.some(odd)}")
    if not_frames:
        findings.ignored.append(f"{paths.some(map(repr, not_frames), 6)}: not one row a frame")
    return tracks


def _is_picture(leaf: Leaf) -> bool:
    return leaf.is_encoded or bool(leaf.field and kinds.pictures({"": leaf.field}))


def _probe(track: Encoded, lengths: dict[int, int]) -> Field | None:
    fields = Counter[Field]()
    for sequence, length in lengths.items():
        for frame in (0, length // 2, length - 1):
            with suppress(DataError):
                fields[field_of(track.decode(sequence, frame, None))] += 1
    return max(fields, key=fields.__getitem__, default=None)
