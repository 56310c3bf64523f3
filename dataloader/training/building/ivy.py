"""Ivy Builder's option names and meanings, in terms of ours."""

import inspect
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch

from containers import machine
from containers.formats.per_frame.store import PerFrameStore

Translation = str | Callable[[Any], dict[str, Any]] | None  # None: it has no counterpart


def device_name(name: str) -> str:
    return name.replace("gpu", "cuda")


def _device(names: Any) -> dict[str, Any]:
    listed = [names] if isinstance(names, str) else names or []
    if len(listed) > 1:
        raise ValueError(
            f"dev_strs has {len(listed)} devices. Give one, or none and start a process for each "
            "with torchrun"
        )
    return {"device": device_name(listed[0])} if listed else {}


def _every(name: str) -> Translation:
    return lambda steps: {name: (steps, "iteration") if steps and steps > 0 else None}


def _delivery(names: Any) -> dict[str, Any]:
    """A single GPU is a wish, ignored without one, and where each process has its own."""
    if isinstance(names, str):
        device = device_name(names) if torch.cuda.is_available() else "cpu"
        return {} if device != "cpu" and machine.local_ranks() > 1 else {"device": device}
    return {"devices": [*map(device_name, names)]} if names else {"devices": ["cpu"]}


def _custom_step(value: Any) -> dict[str, Any]:
    if value is True:
        raise ValueError("custom_train_step must name your function(model, optimizer, batch)")
    return {"update": value} if value else {}


def _no_validity(function: Any) -> dict[str, Any]:
    if function:
        raise ValueError("first_frame_validity_fn has no counterpart: use containers_to_skip")
    return {}


# A name that a spec has itself, such as batch_size or seed, keeps its meaning and is not listed.
TABLE: dict[str, dict[str, Translation]] = {
    "dataset": {"sequence_lengths": "lengths", "cont_fname_template": "name_template"},
    "data_loader": {
        "unused_key_chains": "exclude",
        "containers_to_skip": "skip",
        "first_frame_validity_fn": _no_validity,
        "preshuffle_data": "shuffle",
        "queue_timeout": "timeout",
        "array_mode": lambda mode: {"array_suffix": f".{mode}"},
        "load_gray_as_rgb": "repeat_grey",
        "prefetch_to_devs": _delivery,
        "dev_strs": lambda names: _device(names) and {},  # prefetch_to_devs decides
    },
    "network": {
        "dev_strs": _device,
        "v_keychains": "frozen",
        "keep_v_keychains": "invert_frozen",
        "build_mode": None,
        "store_vars": None,
    },
    "trainer": {
        "log_dir": "out_dir",
        "overwrite_log_dir": "overwrite",
        "ld_chkpt": lambda value: {"resume": "auto" if value == "try" else value},
        "starting_iteration": "start_iteration",
        "total_iterations": lambda steps: {"until": None if steps == -1 else (steps, "iteration")},
        "initial_learning_rate": "learning_rate",
        "save_freq": _every("save_every"),
        "log_freq": _every("log_every"),
        "vis_freq": _every("images_every"),
        "vis_at_end": "images_at_end",
        "log_validation": lambda is_on: {} if is_on else {"validate_every": None},
        "log_variables": "log_weights",
        "compile_graph": lambda mode: {"compile": bool(mode) and mode != "optimizer"},
        "dev_strs": _device,
        "tune_splitting": "split_on_oom",
        "custom_train_step": _custom_step,
        "max_grad_val": "clip_value",
        "max_grad_vector_norm": "clip_norm",
        "auto_detect_weights": None,
        "dev_map_fn": None,
        "tune_device_allocation": None,
    },
    "tuner": {"framework": None, "device_priority": None},
}

DEFAULTS: dict[str, dict[str, Any]] = {
    "trainer": {
        "out_dir": "log",
        "until": (10**6, "iteration"),
        "learning_rate": 1e-4,
        "save_every": (1000, "iteration"),
        "validate_every": (1000, "iteration"),
    }
}

# Users of Ivy Builder keep their own options here, with no class of their own.
OPEN_SECTIONS = "dataset_dirs", "dataset", "network"

_STORE_OPTIONS = *list(inspect.signature(PerFrameStore).parameters)[1:], "resize"


def warn_if_misplaced(section: str, name: str) -> None:
    """Of an option that is kept as the user's own, though it would mean something elsewhere."""
    if name in ("containers_to_skip", "unused_key_chains", "starting_idx"):
        place = "data_loader"
    elif section == "dataset" and name in _STORE_OPTIONS:
        place = "dataset.options"
    else:
        return
    warnings.warn(f"{name} has an effect only in {place}, not in {section}", stacklevel=2)


def translate(section: str, options: Mapping[str, Any], own: Collection[str]) -> dict[str, Any]:
    """The names in `own` stay as they are."""
    ours, sources = dict[str, Any](), dict[str, str]()
    for name, value in options.items():
        rule = name if name in own else TABLE.get(section, {}).get(name, name)
        if rule is None:
            warnings.warn(f"{name} has no counterpart here, and is ignored", stacklevel=2)
            continue
        for key, result in ({rule: value} if isinstance(rule, str) else rule(value)).items():
            if sources.setdefault(key, name) != name:
                raise ValueError(f"{sources[key]} and {name} both set {section}'s {key}; give one")
            ours[key] = result
    return DEFAULTS.get(section, {}) | ours
