"""Parsing many containers into blocks of like values, in parallel when there are enough."""

import math
import os
import pickle
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from containers.codecs import json_text
from containers.machine import usable_cores

_FILES_PER_BLOCK = 1000  # bounds the parsed JSON that is held at once
_FILES_PER_PROCESS = (4000, 50_000)  # worth starting one; moves the progress bar


class Block(NamedTuple):
    """The values of one key in some frames, all of one shape and type."""

    key: str
    frames: np.ndarray
    values: np.ndarray


class Parsed(NamedTuple):
    blocks: list[Block]
    keys: dict[str, None]  # every key seen, in order


def parse(folder: str, names: list[str], first_frame: int = 0) -> Parsed:
    parsed = Parsed([], {})
    for start in range(0, len(names), _FILES_PER_BLOCK):
        cells: dict[str, dict[int, Any]] = defaultdict(dict)
        for frame, name in enumerate(names[start : start + _FILES_PER_BLOCK], first_frame + start):
            try:
                leaves = json_text.decode_leaves(json_text.read(os.path.join(folder, name)))
            except (ValueError, FileNotFoundError):
                continue  # it lacks every key, and is parsed again for the error if it is read
            for key, value in leaves.items():
                cells[key][frame] = value
        for key, column in cells.items():
            parsed.keys[key] = None
            parsed.blocks.extend(_blocks(key, list(column), list(column.values())))
    return parsed


def _blocks(key: str, frames: list[int], values: list[Any]) -> list[Block]:
    """Halve the values until they are alike. One that is no array is left out, as a fault."""
    try:
        block = Block(key, np.array(frames), json_text.to_array(values))
        is_rounded = block.values.dtype == np.float64 and json_text.is_coarse(block.values).any()
        return _by_type(block, values) if is_rounded else [block]
    except ValueError:
        if not (half := len(frames) // 2):
            return []
    return _blocks(key, frames[:half], values[:half]) + _blocks(key, frames[half:], values[half:])


def _by_type(block: Block, values: list[Any]) -> list[Block]:
    """So that one frame's float does not round the large integers of the others."""
    arrays = [json_text.to_array(value) for value in values]
    kinds = np.array([array.dtype.kind for array in arrays])
    groups = (np.flatnonzero(kinds == kind) for kind in np.unique(kinds))
    return [Block(block.key, block.frames[at], np.stack([arrays[n] for n in at])) for at in groups]


def parse_in_parallel(folder: str, names: list[str]) -> Parsed:
    fewest, most = _FILES_PER_PROCESS
    if len(names) < 2 * fewest:
        return parse(folder, names)
    from tqdm import tqdm

    cores = min(usable_cores(), 16)
    rounds = math.ceil(len(names) / (cores * most))  # whole ones, so that no core idles
    share = max(math.ceil(len(names) / (cores * rounds)), fewest)
    jobs = [(folder, names[at : at + share], at) for at in range(0, len(names), share)]
    whole = Parsed([], {})
    with (
        ThreadPoolExecutor(cores) as threads,
        tqdm(desc="Indexing", total=len(names), unit=" files", delay=2, disable=None) as bar,
    ):
        for job, part in zip(jobs, threads.map(_parse_in_child, jobs), strict=True):
            whole.blocks.extend(part.blocks)
            whole.keys.update(part.keys)
            bar.update(len(job[1]))
    return whole


def _parse_in_child(job: tuple[str, list[str], int]) -> Parsed:
    """A fresh interpreter, since multiprocessing would fork or run the user's script again."""
    code = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as m; m._serve()"
    command = [sys.executable, "-c", code, *map(str, sys.path)]
    child = subprocess.run(command, input=pickle.dumps(job), capture_output=True, check=False)
    # Parsing here instead gives the caller the real error, or the result after a mere kill.
    return parse(*job) if child.returncode else pickle.loads(child.stdout)


def _serve() -> None:
    pickle.dump(parse(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
