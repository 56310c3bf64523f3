"""Figures that describe named tensors."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from containers import arguments
from dataloader.training.metrics import widened

_PLAIN: dict[str, Any] = {
    "mean": torch.mean,
    "var": lambda values: values.var(correction=0),
    "min": torch.min,
    "max": torch.max,
}
NAMES = (*_PLAIN, *(f"abs_{name}" for name in _PLAIN), "vector_norm", "global_vector_norm")


def chosen(argument: str, names: bool | str | Iterable[str] | None) -> tuple[str, ...]:
    listed = ["all"] if names is True else [names] if isinstance(names, str) else [*(names or ())]
    return (
        NAMES if "all" in listed else tuple(arguments.choice(argument, n, *NAMES) for n in listed)
    )


def summarise(group: str, tensors: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    figures, norms = {}, []
    for key, tensor in tensors.items() if names else ():
        if not (isinstance(tensor, torch.Tensor) and tensor.numel()):
            continue
        values = widened(tensor.to_dense())
        values = torch.view_as_real(values) if values.is_complex() else values
        norms.append(values.norm())
        for name in names:
            if reducer := _PLAIN.get(name.removeprefix("abs_")):
                figures[f"{group}/{key}/{name}"] = reducer(
                    values if name in _PLAIN else values.abs()
                )
            elif name == "vector_norm":
                figures[f"{group}/{key}/{name}"] = norms[-1]
    if norms and "global_vector_norm" in names:
        figures[f"{group}/global_vector_norm"] = torch.nn.utils.get_total_norm(norms)
    return figures
