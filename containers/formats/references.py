"""The images and array files that containers name, or that lie in frame folders."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from containers import arguments
from containers.codecs import array_file, depth, image
from containers.errors import DataError, MissingFileError, add_context, is_from_pillow, mark_damaged
from containers.files import in_bursts, read_bytes
from containers.formats import plugins
from containers.imaging import kinds
from containers.imaging.copying import reversed_colours
from containers.schema import Arrays, Field
from containers.store import REMEDY

Decoder = Callable[[bytes], Any] | str
NAMED_DECODERS = ("image", "float_depth", "float_depth_rgba")


@dataclass(frozen=True)
class References:
    """Finds and decodes the files that strings name, under one data set's options."""

    folder: str
    by_key: Mapping[str, Decoder]
    by_suffix: Mapping[str, Decoder]
    array_suffixes: tuple[str, ...] = ()
    wrapped: bool = False
    bgr: bool = False
    repeat_grey: bool = False
    float_images: bool = False
    known: Collection[str] = ()  # keys that a saved schema describes, so that nothing is guessed

    def has_known_suffix(self, name: str) -> bool:
        return name.lower().endswith((*image.SUFFIXES, *array_file.SUFFIXES, *self.by_suffix))

    def names_file(self, name: str) -> bool:
        return self.has_known_suffix(name) or self.path(name) != self._join(name)

    def _join(self, name: str) -> str:
        return os.path.join(self.folder, name.replace("\\", "/"))

    def path(self, name: str) -> str:
        """Array files may be named without their extension."""
        path = self._join(name)
        if self.has_known_suffix(name):
            return path
        return next((path + s for s in self.array_suffixes if os.path.isfile(path + s)), path)

    def decoder(self, key: str, path: str) -> Decoder | None:
        """The user's choice for this file, if any."""
        lower = path.lower()
        by_suffix = (each for suffix, each in self.by_suffix.items() if lower.endswith(suffix))
        return self.by_key.get(key) or next(by_suffix, None)

    @property
    def changes_pixels(self) -> bool:
        return self.bgr or self.repeat_grey or self.float_images

    def decode(
        self, key: str, name: str, out: np.ndarray | None = None, only: Collection[str] = ()
    ) -> Arrays:
        """The file's leaves by their chain below `key`. An image may be decoded into `out`."""
        path = self.path(name)
        data = self.read(key, path)
        lower = path.lower()
        decoder = self.decoder(key, path)
        if callable(decoder):
            return _run_user_decoder(decoder, data, path)
        try:
            if decoder or not lower.endswith(array_file.SUFFIXES):
                return {"": self._decode_image(key, data, decoder, out)}
            arrays = array_file.decode(data, lower[lower.rindex(".") :], only)
        except (MemoryError, ImportError):
            raise
        except Exception as error:  # the bytes are in memory, so only they can be the cause
            cause = error if data else "the file is empty"
            raise DataError(f"cannot decode {path}, named by {key!r}: {cause}. {REMEDY}") from error
        if self.wrapped:
            return {chain: a[0, ...] if a.shape[:1] == (1,) else a for chain, a in arrays.items()}
        return arrays

    def plain_images(self, key: str, field: Field, names: list[str]) -> Iterator[bytes | None]:
        """Each file, if `image.decode_into` is all that it needs. For None, `decode` is the way."""
        is_plain = kinds.fits_png(field) and field.shape[2:] != (1,)
        is_plain &= not (self.changes_pixels or key in self.by_key)
        suffixes, others = image.SUFFIXES if is_plain else (), tuple(self.by_suffix)

        def read(name: str) -> bytes | None:
            if not (lower := name.lower()).endswith(suffixes) or lower.endswith(others):
                return None
            try:
                return read_bytes(self._join(name))
            except (OSError, ValueError):
                return None

        return in_bursts(map(read, names))

    def image_file(self, key: str, name: str, field: Field) -> bytes | None:
        """The file, if decoding it is all that reading does."""
        path = self.path(name)
        is_plain = not self.changes_pixels and self.decoder(key, path) in (None, "image")
        is_image = path.lower().endswith(image.SUFFIXES) and kinds.fits_png(field)
        return self.read(key, path) if is_plain and is_image else None

    def read(self, key: str, path: str) -> bytes:
        try:
            return read_bytes(path)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            # With its whole folder gone, the disk may only be unmounted: that is no damage.
            kind = MissingFileError if os.path.isdir(os.path.dirname(path)) else FileNotFoundError
            raise kind(
                f"{path}, named by {key!r}, is missing. Restore it, or leave out its frame with "
                f"skip= or its key with exclude=. If the key is text, pass "
                f"open_store(dtypes={{{key!r}: str}})"
            ) from None

    def _decode_image(
        self, key: str, data: bytes, decoder: str | None, out: np.ndarray | None
    ) -> np.ndarray:
        pixels = image.decode(data, out)
        is_depth = decoder is None and "depth" in key.lower() and pixels.shape[2:] != (3,)
        is_float = is_depth and depth.is_packed(pixels) and key not in self.known
        if is_float and pixels[..., 3].min() == 255:
            raise ValueError(
                "its key suggests float depth, but it is an opaque picture. Pass "
                f"open_store(decoders={{{key!r}: 'image'}})"
            )
        if decoder not in (None, "image") or is_float:
            return depth.unpack(pixels, blue_first=decoder != "float_depth_rgba")
        if is_depth or not self.changes_pixels:
            return pixels
        is_picture = pixels.dtype == np.uint8 and not image.has_palette(data)
        if self.repeat_grey and is_picture and pixels.ndim == 2:
            pixels = np.repeat(pixels[..., None], 3, axis=2)
        if self.bgr and pixels.ndim == 3 and pixels.shape[2] >= 3:
            pixels = reversed_colours(pixels)
        return pixels.astype(np.float32) / 255 if self.float_images and is_picture else pixels


def _run_user_decoder(decoder: Callable[[bytes], Any], data: bytes, path: str) -> Arrays:
    try:
        return array_file.flatten(decoder(data))
    except Exception as error:
        add_context(error, f"decoding {path}")
        if is_from_pillow(error) or not isinstance(error, OSError | MemoryError | ImportError):
            mark_damaged(error)
        raise


def split_decoders(decoders: Any) -> tuple[dict[str, Decoder], dict[str, Decoder]]:
    """Those for an extension, with the installed codecs; and those for keys."""
    table = arguments.text_mapping("decoders", decoders)
    for name, decoder in table.items():
        if not callable(decoder) and decoder not in NAMED_DECODERS:
            raise TypeError(
                f"decoders[{name!r}] must be a function from bytes to an array, or one of "
                f"{NAMED_DECODERS}; got {decoder!r}"
            )
    by_suffix: dict[str, Any] = plugins.codecs()
    by_suffix |= {name.lower(): decoder for name, decoder in table.items() if name.startswith(".")}
    return by_suffix, {name: table[name] for name in table if not name.startswith(".")}
