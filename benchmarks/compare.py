"""One workload: the check, the turns, and the verdict."""

import statistics
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks import data, turn
from benchmarks.check import WrongData, check
from benchmarks.contenders import CONTENDERS, module_of
from benchmarks.workloads import OURS, SIZE, Job, Workload
from containers.machine import usable_cores
from dataloader.runtime.slots import KEPT_BATCHES

Result = dict[str, Any]

_FRAME_BYTES = SIZE * SIZE * 8
_PROCESS_BYTES = 64 << 20


@dataclass(frozen=True)
class Settings:
    photos: list[Path]
    rounds: int
    seconds: float
    only: tuple[str, ...]
    all_modes: bool
    lerobot: str
    gpu: str | None  # the device of the GPU workloads
    smoke: bool

    def python(self, name: str) -> str:
        return self.lerobot if module_of(name) == "lerobot" else sys.executable


@cache
def ask(python: str, code: str) -> str | None:
    """What the code prints, or None if it fails. Heavy imports so stay out of this process."""
    done = subprocess.run([python, "-c", code], capture_output=True, text=True)
    return None if done.returncode else done.stdout.strip()


def version(name: str, settings: Settings) -> str | None:
    package = CONTENDERS[module_of(name)].package
    code = f"from importlib.metadata import version; print(version({package!r}))"
    return ask(settings.python(name), code) if package else ""


def compare(workload: Workload, settings: Settings) -> Result:
    result: Result = {"what": workload.what, "goal": workload.goal}
    if workload.needs_gpu and not settings.gpu:
        return result | {"skipped": "no CUDA device"}
    if workload.data == "video" and version("lerobot", settings) is None:
        return result | {"skipped": "LeRobot, which writes the data, is not installed"}
    workload = workload.tiny() if settings.smoke else workload
    roots = data.prepare(workload, settings.photos, settings.lerobot, settings.smoke)
    device = settings.gpu if workload.needs_gpu and settings.gpu else "cpu"

    names = _names(workload, settings)
    jobs = {
        name: Job(
            name,
            workload,
            roots.ours if name == OURS else roots.theirs,
            usable_cores(),
            device,
            settings.seconds,
        )
        for name in names
        if version(name, settings) is not None
    }
    for name, job in jobs.items():
        if CONTENDERS[module_of(name)].package:
            windows = turn.in_process(settings.python(name), turn.first_batches, job)
            try:
                check(windows, workload, roots.theirs)
            except WrongData as error:
                raise WrongData(f"{name} delivers wrong data: {error}") from None
            del windows

    task = turn.start if workload.times_start else turn.rate
    turns: dict[str, list[Result]] = {name: [] for name in jobs}
    for _ in range(settings.rounds):
        for name, job in jobs.items():
            data.warm(job.root)
            turns[name].append(turn.in_process(settings.python(name), task, job))

    contenders = {
        name: _medians(turns[name]) | {"version": version(name, settings)}
        if name in jobs
        else {"skipped": "not installed"}
        for name in names
    }
    result |= {"times_start": workload.times_start, "contenders": contenders}
    return result | verdict(workload, {name: contenders[name] for name in jobs})


def _names(workload: Workload, settings: Settings) -> list[str]:
    names = [OURS, *workload.rivals, *workload.also]
    if settings.all_modes:
        modules = [module_of(name) for name in workload.rivals]
        names += [f"{m}:{mode}".rstrip(":") for m in modules for mode in CONTENDERS[m].modes]
    return [
        name
        for name in dict.fromkeys(names)
        if not settings.only or module_of(name) in settings.only
    ]


def _medians(turns: list[Result]) -> Result:
    medians = {figure: statistics.median(turn[figure] for turn in turns) for figure in turns[0]}
    return medians | {"turns": turns}


def verdict(workload: Workload, measured: dict[str, Result]) -> Result:
    """The ratio to the fastest rival, and the goals missed, as far as their contenders ran."""
    if (ours := measured.get(OURS)) is None:
        return {}
    result: Result = {"missed": []}
    if rivals := [name for name in measured if name != OURS and name not in workload.also]:
        result["against"] = against = max(rivals, key=lambda name: measured[name]["rate"])
        result["ratio"] = ours["rate"] / measured[against]["rate"]
        result["missed"] += ["ratio"] * (result["ratio"] < workload.goal)
    if "torch:batches" in workload.also and "torch:batches" in measured:
        result["ratio_to_batch_reader"] = ours["rate"] / measured["torch:batches"]["rate"]
    if workload.floor_goal and "floor" in measured:
        share = ours["rate"] / measured["floor"]["rate"]
        result |= {"floor_share": share, "floor_goal": workload.floor_goal}
        result["missed"] += ["floor"] * (share < workload.floor_goal)
    is_bounded = workload.data == "jpeg" and workload.has_images and not workload.needs_gpu
    if is_bounded and "memory_added" in ours:
        # Three batches in the making, the one in hand and the one before it.
        in_flight = (KEPT_BATCHES + 1) * workload.batch * workload.window * _FRAME_BYTES
        bound = workload.cache_size + in_flight + (usable_cores() + 1) * _PROCESS_BYTES
        result["memory_bound"] = bound
        result["missed"] += ["memory"] * (ours["memory_added"] > bound)
    return result
