"""Which keys of a data set name files, and what those files hold. Learnt from a few frames."""

import os
import re
import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from containers.codecs import array_file, image
from containers.errors import DataError
from containers.formats.per_frame.tables import Table
from containers.formats.references import References
from containers.schema import Field, field_of

_SAMPLES = 8
_SUFFIX = re.compile("|".join(map(re.escape, image.SUFFIXES + array_file.SUFFIXES)).encode())


class Contents(NamedTuple):
    fields: dict[str, Field]  # by their chain within the file
    example: str  # a file that has them


def probe(table: Table, references: References, key: str) -> Contents | None:
    """None if the key's strings are text. Raises if none of the sampled files can be read."""
    names = _sample(table, key)
    if key in references.by_key or any(map(references.names_file, names)):
        return _decode_until_two_agree(references, key, names)
    for name in names:
        if name.startswith(("./", "../")) or os.path.isfile(references.path(name)):
            warnings.warn(
                f"{key!r} is loaded as text, since {references.path(name)} is missing or of no "
                f"known kind. Restore it, or pass open_store decoders={{{key!r}: ...}} to decode "
                f"it or dtypes={{{key!r}: str}} to say that it is text",
                stacklevel=2,
            )
            return None
    if (rare := table.find_text(key, _SUFFIX)) and os.path.isfile(references.path(rare)):
        warnings.warn(
            f"{key!r} is loaded as text, though in some frames it names a file, such as {rare!r}. "
            f"Pass open_store dtypes={{{key!r}: str}} to say that it is text",
            stacklevel=2,
        )
    return None


def _sample(table: Table, key: str) -> list[str]:
    frames, names = table.frames_with_text(key), []
    spread = np.linspace(0, len(frames) - 1, min(_SAMPLES, len(frames))).astype(np.int64)
    for frame in frames[spread]:
        with suppress(DataError):
            names.append(table.strings(frame, key)[0])
    return names


def _decode_until_two_agree(references: References, key: str, names: list[str]) -> Contents:
    """So that one bad file does not define the schema."""
    seen: list[Contents] = []
    errors = []
    for name in names:
        try:
            arrays = references.decode(key, name)
        except Exception as error:
            errors.append(error)
            continue
        found = Contents({chain: field_of(a) for chain, a in arrays.items()}, references.path(name))
        if any(found.fields == other.fields for other in seen):
            return found
        seen += [found] if arrays else []
    if not seen:
        raise errors[0] if errors else DataError(f"{key!r} names no file with arrays; exclude= it")
    return seen[0]
