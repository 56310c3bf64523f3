"""What a format does to the schema: the saved one must follow, and an inferred one may shift."""

import json
import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from containers.codecs import json_text
from containers.files import try_lock
from containers.formats import manifest
from containers.formats.per_frame.store import PerFrameStore
from containers.schema import Field
from containers.tools.reformat import Format


@contextmanager
def without_writers(root: Path) -> Iterator[None]:
    """No sequence is being recorded, and none can be finished meanwhile."""
    with ExitStack() as held:
        if manifest.read(root):
            held.enter_context(manifest.editing(root))
            for lock in (root / manifest.WORK_FOLDER).glob("slot-*.lock"):
                if not try_lock(lock, held):
                    raise BlockingIOError(f"a Writer is recording into {root}; wait until it ends")
        yield


@contextmanager
def following(change: Format, root: Path) -> Iterator[None]:
    """While files of both kinds exist, the saved schema has the old names and the new."""
    if (saved := manifest.read(root)) is None:
        yield
        return
    saved, changed = replace(saved, source=None), change.applied_to(saved.keys)
    manifest.save(root, replace(saved, keys={**saved.keys, **changed}))
    yield
    manifest.save(root, replace(saved, keys=changed))


def warn_of_shifts(change: Format, path: str) -> None:
    """Inference looks at a key's name and at the other keys. One container shows the effect."""

    def anchored(value: object) -> object:
        if isinstance(value, list):
            return list(map(anchored, value))
        return os.path.join(os.path.dirname(path), value) if isinstance(value, str) else value

    found = json_text.decode_leaves(json_text.read(path))
    leaves = {key: anchored(value) for key, value in found.items()}
    after = _inferred(change.applied_to(leaves))
    for key, field in change.applied_to(_inferred(leaves)).items():
        if after.get(key, field) != field:
            warnings.warn(
                f"{key!r} loaded as {field}, and after this format loads as {after[key]}. To keep "
                "it as it was, pass open_store wrapped= or decoders=",
                stacklevel=2,
            )


def _inferred(leaves: dict[str, object]) -> dict[str, Field]:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        Path(folder, "0_0.json").write_text(json.dumps(leaves))
        try:
            entries = PerFrameStore(Path(folder), index=False).schema.entries
        except (OSError, ValueError):
            return {}
    return {key: entry for key, entry in entries.items() if isinstance(entry, Field)}
