"""Writer: records sequences, frame by frame, into a data set on disk."""

import os
import pkgutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from containers import arguments, keys
from containers.formats import local_path, manifest, open_store, stored_keys
from containers.formats.detection import detect
from containers.formats.recording import Recording
from containers.formats.stored_keys import StoredKey
from containers.schema import Arrays, field_of
from containers.writing.sequence import SequenceWriter

# By name, since every worker imports this module, and few write.
_RECORDINGS = {
    "containers": "containers.formats.per_frame.recording:PerFrameRecording",
    "packed": "containers.formats.packed.recording:PackedRecording",
}


def _recording(format: str) -> type[Recording]:
    return pkgutil.resolve_name(_RECORDINGS[format])


def _check_hides_nothing(root: Path) -> None:
    """A manifest decides the format of its folder, so other data there would no longer load."""
    try:
        format, place = detect(root)
        if place != root:
            return
        with suppress(ImportError), warnings.catch_warnings(action="ignore"):
            open_store(root, format)
    except (OSError, ValueError):
        return
    if format not in ("frames", "video"):  # which may be no more than a calibration or a preview
        raise FileExistsError(
            f"{root} holds data in the format {format!r}. Record into a new folder, or convert "
            "this one with `framefeed unpack` or `pack`"
        )
    warnings.warn(
        f"{root} holds loose {format}, which from now on open only with format={format!r}",
        stacklevel=3,
    )


class Writer:
    """Makes the data set at `path`, or appends to it. docs/writing.md explains every argument."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        *,
        codecs: Mapping[str, str] | None = None,
        jpeg_quality: int = 95,
        fps: float | None = None,
    ) -> None:
        arguments.choice("format", format, None, *_RECORDINGS)
        self._codecs = arguments.text_mapping("codecs", codecs)
        self._jpeg_quality = arguments.percentage("jpeg_quality", jpeg_quality)
        self._fps = None if fps is None else arguments.rate("fps", fps)
        self._root, self._is_closed = local_path(path), False
        if self._root.name == "containers" and manifest.read(self._root.parent):
            self._root = self._root.parent
        with manifest.editing(self._root) as found:
            if is_new := found is None:
                found = _recording(format or "containers").first_manifest(self._root)
                if not found.sequences:
                    _check_hides_nothing(self._root)
            assert found is not None
            if format not in (None, found.format):
                raise ValueError(f"{self._root} has the format {found.format!r}, not {format!r}")
            found.check_is_whole(self._root)
            self._format = found.format
            for pattern, codec in self._codecs.items():
                arguments.choice(f"codecs[{pattern!r}]", codec, *stored_keys.CODECS[found.format])
            self._check_settings(found)
            if is_new:
                manifest.save(self._root, found)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Refuse further sequences. Each finished one is on disk already."""
        self._is_closed = True

    @contextmanager
    def sequence(self) -> Iterator[SequenceWriter]:
        """A sequence, which becomes visible when its block ends. An exception discards it."""
        if self._is_closed:
            raise RuntimeError("this writer is closed; make a new one")
        owner, kind = os.getpid(), _recording(self._format)
        with ExitStack() as cleanup:
            begin = partial(kind, self._root, jpeg_quality=self._jpeg_quality, cleanup=cleanup)
            try:
                yield (sequence := SequenceWriter(self._keys_for, begin, cleanup))
            finally:
                if os.getpid() != owner:  # a forked child must leave the sequence to its parent
                    cleanup.pop_all()
            if os.getpid() == owner and (recording := sequence._finish()):
                self._commit(recording)

    def _check_settings(self, found: manifest.Manifest) -> None:
        if found.fps and self._fps not in (None, found.fps):
            raise ValueError(f"{self._root} was recorded at {found.fps:g} fps, not {self._fps:g}")
        chosen = keys.assign(self._codecs, found.keys, "codecs") if found.keys else {}
        for key, codec in chosen.items():
            if codec != found.keys[key].codec:
                raise ValueError(
                    f"{self._root} stores {key!r} as {found.keys[key].codec!r}, not {codec!r}"
                )

    def _keys_for(self, first: Arrays) -> Mapping[str, StoredKey]:
        """Those of the data set; the first finished sequence settles them."""
        if (found := manifest.read(self._root)) and found.keys:
            return found.keys
        schema = {key: field_of(value) for key, value in first.items()}
        return stored_keys.choose(self._format, schema, self._codecs)

    def _commit(self, recording: Recording) -> None:
        recording.flush()
        with manifest.editing(self._root) as found:
            if found is None:
                raise FileNotFoundError(f"{self._root / manifest.NAME} was removed while recording")
            self._check_settings(found)
            for key in {**recording.keys, **found.keys} if found.keys else ():
                if recording.keys.get(key) != found.keys.get(key):
                    raise ValueError(
                        f"the sequence is refused: while it was recorded, {self._root} got a "
                        f"schema that differs in {key!r}"
                    )
            stored, fps = found.keys or recording.keys, found.fps or self._fps
            recording.commit(replace(found, keys=stored, fps=fps, source=None))
