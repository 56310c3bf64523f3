"""The specs of the data: where it lies, how it is opened, and how it is loaded."""

import inspect
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pydantic

from containers import Store, open_store
from dataloader import SeqDataLoader, presets, split_sequences
from dataloader.sources import chosen_sequences, opened
from dataloader.training.building.cascade import merge, unknown
from dataloader.training.building.spec import Code, Spec, imported


class DatasetDirs(Spec):
    dataset_dir: str | Path | None = None


class DatasetSpec(Spec):
    """`options` are further ones of `open_store`."""

    links = ("dirs",)

    dirs: Any = None
    dataset_dir: str | Path | None = None
    format: str | None = None
    lengths: int | list[int] | None = None
    name_template: str | None = None
    options: dict[str, Any] = pydantic.Field(default_factory=dict)

    @property
    def path(self) -> str | Path:
        other = getattr(self.dirs, "dataset_dir", None)
        if (path := self.dataset_dir or other) is None:
            raise ValueError("no data set is named: set dataset_dir in dataset_dirs_args.json")
        if Path(other or path).expanduser().resolve() != Path(path).expanduser().resolve():
            raise ValueError(
                f"dataset_dir is {other} in the section dataset_dirs, but {path} in the section "
                "dataset. Set it in one of them"
            )
        return path

    @cached_property
    def store(self) -> Store:
        return self._open()

    def _open(self, **defaults: Any) -> Store:
        own = {name: getattr(self, name) for name in ("format", "lengths", "name_template")}
        options = merge(defaults, {k: v for k, v in own.items() if v is not None}, self.options)
        if isinstance(decoders := options.get("decoders"), dict):
            options["decoders"] = {
                key: imported(name) if "." in str(name) else name for key, name in decoders.items()
            }
        return open_store(self.path, **options)


class Selection(Spec):
    """What the specs of all loaders share. `validation` is a share, or options that differ."""

    links = ("dataset_spec",)

    dataset_spec: Any = None
    device: Any = None
    seed: int = 0
    sequences: Any = None
    split: str | None = None
    validation: float | dict[str, Any] | None = None

    def _store(self) -> Any:
        return opened(self.dataset_spec.store)

    def _chosen(self, store: Any) -> Any:
        return chosen_sequences(store, self.sequences, self.split)

    def _for_validation(self) -> dict[str, Any]:
        no_pool = dict.fromkeys(["shuffle_buffer_size", "shuffle_whole_runs"])
        return {"shuffle": False, "drop_last": False, **no_pool}

    @cached_property
    def _parts(self) -> tuple[Self, Self | None]:
        """For training and for validation, with no sequence in both."""
        if self.validation is None:
            return self, None
        given = self.validation
        other: dict[str, Any] = dict(given) if isinstance(given, dict) else {"share": given}
        if len(other.keys() & {"share", "sequences", "split"}) != 1:
            raise ValueError("validation needs exactly one of share, sequences and split")
        store = self._store()
        if (chosen := self._chosen(store)) is None:
            chosen = np.flatnonzero(store.lengths).tolist()
        numbers = np.arange(len(store.lengths))
        chosen = numbers[chosen] if isinstance(chosen, slice) else chosen
        if "share" in other:
            held = split_sequences(list(chosen), other.pop("share"))[1]
        else:
            held = chosen_sequences(store, other.pop("sequences", None), other.pop("split", None))
        held = numbers[held].tolist() if isinstance(held, slice) else held
        kept = np.asarray(chosen)[~np.isin(chosen, held)].tolist()
        plain = {"split": None, "validation": None}
        return (
            self._changed(sequences=kept, **plain),
            self._changed(**self._for_validation() | other | plain, sequences=held),
        )


_ARGUMENTS: dict[str, Any] = {
    name: (
        Code if name.endswith("transform") else Any,
        None if each.default is each.empty else each.default,
    )
    for name, each in list(inspect.signature(SeqDataLoader).parameters.items())[1:]
    if name not in Selection.model_fields
}
if TYPE_CHECKING:
    _Arguments = Selection
else:  # SeqDataLoader checks them itself
    _Arguments = pydantic.create_model("_Arguments", __base__=Selection, **_ARGUMENTS)


class DataLoaderSpec(_Arguments):
    """Every argument of SeqDataLoader; and a `preset`, as its `name` with its arguments."""

    preset: dict[str, Any] | None = None

    def _from_preset(self) -> dict[str, Any]:
        """What it sets, but for the options that are given."""
        if self.preset is None:
            return {}
        arguments = dict(self.preset)
        if (name := arguments.pop("name", None)) not in presets.__all__:
            raise unknown("there is no preset", name, presets.__all__)
        preset = getattr(presets, name)(**arguments)
        return {key: value for key, value in preset.items() if key not in self.model_fields_set}

    def _as_json(self) -> dict[str, Any]:
        """A default that was saved would count as given, and beat the preset."""
        preset = self._from_preset()
        return {key: value for key, value in super()._as_json().items() if key not in preset}


def make_loader(spec: DataLoaderSpec) -> SeqDataLoader:
    names = [*_ARGUMENTS, "device", "seed", "sequences", "split"]
    given = {name: getattr(spec, name) for name in names} | spec._from_preset()
    return SeqDataLoader(spec.dataset_spec.store, **given)
