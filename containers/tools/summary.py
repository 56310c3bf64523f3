"""What is in a store, without decoding it."""

from typing import Any

import numpy as np

from containers.errors import is_unreadable
from containers.index_map import Spans
from containers.keys import PRESENT
from containers.schema import TEXT, byte_size
from containers.store import FormatStore

_SAMPLES = 200  # frames whose files are measured


def summarise(store: FormatStore) -> dict[str, Any]:
    """JSON. Sizes are bytes per frame; the stored one is a mean over a sample of frames."""
    lengths, total = store.lengths, int(store.lengths.sum())
    sample = np.unique(np.linspace(0, total - 1, _SAMPLES).astype(np.int64))
    described: dict[str, dict[str, Any]] = {}
    for key in store.schema:
        try:
            field, faults = store.schema[key], _unfit_frames(store, key, total)
        except Exception as error:
            if not is_unreadable(error):
                raise
            described[key] = {"error": str(error)}
            continue
        described[key] = {
            "shape": list(field.shape),
            "dtype": "str" if field.dtype == TEXT else field.dtype.name,
            "decoded_bytes": byte_size(field),
            "stored_bytes": store.stored_size(key, sample),
            "unfit_frames": faults,
        }
    return {
        "sequences": len(lengths),
        "frames": total,
        "lengths": {
            "min": int(min(lengths)),
            "median": float(np.median(lengths)),
            "max": int(max(lengths)),
        },
        "decoded_bytes": total * sum(key.get("decoded_bytes", 0) for key in described.values()),
        "gaps": len(store.gaps()),
        "fps": store.fps,
        "splits": {name: len(members) for name, members in store.splits.items()},
        "keys": described,
        "partial_keys": {
            key: str(field) for key, field in store.partial.items() if not key.startswith(PRESENT)
        },
    }


def _unfit_frames(store: FormatStore, key: str, total: int) -> int:
    """If all are, this raises the cause. Resizing cures some files, so each sequence is tried."""
    count, sequences = 0, Spans(store.lengths)
    for faults in store.known_faults([key]):
        owners, _ = sequences.locate(faults)
        _, firsts, sizes = np.unique(owners, return_index=True, return_counts=True)
        for frame, size in zip(faults[firsts].tolist(), sizes.tolist(), strict=True):
            try:
                store.read([frame], [key])
            except (OSError, ValueError):
                if (count := count + size) == total:
                    raise
    return count
