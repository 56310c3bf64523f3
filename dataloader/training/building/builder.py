"""`build`: one mechanism that makes any level from arguments, a class or a ready object."""

import inspect
import os
from collections.abc import Callable, Mapping
from copy import copy
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from containers import arguments
from dataloader import ranks
from dataloader.graph.hashing import mix
from dataloader.training import generators
from dataloader.training.building import cascade, ivy
from dataloader.training.building.data_specs import (
    DataLoaderSpec,
    DatasetDirs,
    DatasetSpec,
    make_loader,
)
from dataloader.training.building.ivy_loader import IvyLoader, IvyLoaderSpec
from dataloader.training.building.network_spec import NetworkSpec
from dataloader.training.building.record import git_state
from dataloader.training.building.spec import OWN_OPTIONS, Spec, imported, plain
from dataloader.training.building.trainer_spec import SpecTrainer, TrainerSpec
from dataloader.training.building.tuner_spec import TunerSpec


class Level(NamedTuple):
    """A spec, made from its section's options and other levels; or an object, made from a spec."""

    section: str
    default: Any
    needs: Mapping[str, str] = {}
    spec: str | None = None


LEVELS = {
    "dataset_dirs": Level("dataset_dirs", DatasetDirs),
    "dataset_spec": Level("dataset", DatasetSpec, {"dirs": "dataset_dirs"}),
    "data_loader_spec": Level("data_loader", DataLoaderSpec, {"dataset_spec": "dataset_spec"}),
    "data_loader": Level("data_loader", make_loader, spec="data_loader_spec"),
    "validation_loader": Level("data_loader", make_loader, spec="data_loader_spec"),
    "network_spec": Level("network", NetworkSpec, {"dataset_spec": "dataset_spec"}),
    "network": Level("network", None, spec="network_spec"),
    "trainer_spec": Level(
        "trainer",
        TrainerSpec,
        {name: name for name in ("data_loader", "validation_loader", "network")},
    ),
    "trainer": Level("trainer", SpecTrainer, spec="trainer_spec"),
    "tuner_spec": Level("tuner", TunerSpec),
    "tuner": Level("tuner", "dataloader.training.tuning.tuner.Tuner", spec="tuner_spec"),
}
SPECS = {name: level.section for name, level in LEVELS.items() if level.spec is None}

_IVY_DEFAULTS = {"data_loader_spec": IvyLoaderSpec, "data_loader": IvyLoader}


def build(
    level: str = "trainer",
    json_spec_path: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    class_priority: bool = False,
    **given: Any,
) -> Any:
    """`given` has `<level>`, `<level>_class` and `<spec>_args`. docs/builder.md explains them."""
    if level not in LEVELS:
        raise cascade.unknown("there is no level", level, LEVELS)
    return Builder(json_spec_path, overrides, class_priority, given).get(level)


class Builder:
    def __init__(self, folder: Any, overrides: Any, class_priority: bool, given: dict[str, Any]):
        known = [*LEVELS, *(f"{n}_class" for n in LEVELS), *(f"{n}_args" for n in SPECS)]
        for name in given.keys() - known:
            raise cascade.unknown("build has no argument", name, known)
        given = {name: value for name, value in given.items() if value is not None}
        combined = arguments.text_mapping("overrides", overrides)
        dialects = {combined.pop("dialect", None)}
        for name in combined.keys() - cascade.SECTIONS:
            raise cascade.unknown("there is no section", name, cascade.SECTIONS)
        explicit = {section: given.get(f"{name}_args") for name, section in SPECS.items()}
        layers = [{} if folder is None else cascade.read_sections(folder), combined, explicit]
        self.sections = {
            name: cascade.merge(*(arguments.text_mapping(name, each.get(name)) for each in layers))
            for name in cascade.SECTIONS
        }
        dialects |= {options.pop("dialect", None) for options in self.sections.values()}
        self.is_ivy = any(arguments.choice("dialect", each, None, "ivy") for each in dialects)
        self.ready = {name: given[name] for name in LEVELS if name in given}
        self._given, self._class_priority, self._made = given, class_priority, dict(self.ready)
        self.imposed: dict[str, Any] = {}  # on the trainer's spec, by the tuner
        self._folder = Path(folder or ".").expanduser().absolute()

    def with_sections(self, sections: Mapping[str, dict[str, Any]], **ready: Any) -> "Builder":
        other = copy(self)
        other.sections, other._made = self.sections | dict(sections), self.ready | ready
        vars(other).pop("_shared", None)
        return other

    def section_of(self, option: str) -> str:
        """The last section that has it, so that `seed` and `device` are the trainer's."""
        owners: dict[str, str] = {}
        for name, section in [list(SPECS.items())[-1], *list(SPECS.items())[:-1]]:
            names = [*(self._fields(name) or ()), *self._class_keys(section)]
            names += ivy.TABLE.get(section, {}) if self.is_ivy else ()
            owners |= dict.fromkeys([*names, *self.sections[section]], section)
        if option not in owners:
            raise cascade.unknown("no spec has the option", option, owners, OWN_OPTIONS)
        return owners[option]

    @staticmethod
    def _class_keys(section: str) -> list[str]:
        return [f"{name}_class" for name, level in LEVELS.items() if level.section == section]

    def get(self, name: str) -> Any:
        if name not in self._made:
            self._made[name] = (
                self._make_object(name) if LEVELS[name].spec else self._make_spec(name)
            )
        return self._made[name]

    def _class(self, name: str) -> Any:
        key = f"{name}_class"
        choices = [self.sections[LEVELS[name].section].get(key), self._given.get(key)]
        choices = choices[::-1] if self._class_priority else choices
        choices += [self.is_ivy and _IVY_DEFAULTS.get(name), LEVELS[name].default]
        return imported(next(filter(None, choices), None))

    def options(self, name: str) -> dict[str, Any]:
        """Of a spec, under our names."""
        section = LEVELS[name].section
        classes = self._class_keys(section)
        options = {key: v for key, v in self.sections[section].items() if key not in classes}
        return ivy.translate(section, options, self._fields(name) or ()) if self.is_ivy else options

    def _fields(self, name: str) -> list[str] | None:
        """None for a class that takes any."""
        if issubclass(kind := self._class(name), Spec):
            return list(kind.model_fields)
        parameters = inspect.signature(kind).parameters.values()
        is_open = any(each.kind == each.VAR_KEYWORD for each in parameters)
        return None if is_open else [each.name for each in parameters]

    def _make_spec(self, name: str) -> Any:
        level, options, fields = LEVELS[name], self.options(name), self._fields(name)
        extras = self._take_extras(level.section, options, fields)
        supplied: dict[str, Callable[[], Any]] = {
            field: partial(self.get, other) for field, other in level.needs.items()
        }
        if name in ("data_loader_spec", "network_spec", "trainer_spec"):
            supplied |= {"device": lambda: self._shared["device"]}
            supplied |= {"seed": lambda: self._shared["seed"]} if fields else {}
        if name == "network_spec":
            supplied |= {"network_class": lambda: self._class("network")}
            if subnets := arguments.text_mapping("subnets", options.get("subnets")):
                options["subnets"] = {key: self._subnet(each) for key, each in subnets.items()}
        if fields:
            supplied |= {"record": self._record, "builder": lambda: self}
        for field in (each for each in supplied if fields is None or each in fields):
            options[field] = supplied[field]() if options.get(field) is None else options[field]
        spec = self._class(name)(**options | (self.imposed if name == "trainer_spec" else {}))
        for key, value in extras.items():
            setattr(spec, key, value)
        return spec

    def _take_extras(
        self, section: str, options: dict[str, Any], fields: list[str] | None
    ) -> dict[str, Any]:
        """Options that no class declares are errors, but for those that Ivy Builder's users add."""
        known = [*(fields or ()), *self._class_keys(section)]
        known += ivy.TABLE.get(section, {}) if self.is_ivy else ()
        strangers = [] if fields is None else [key for key in options if key not in fields]
        is_open = self.is_ivy and section in ivy.OPEN_SECTIONS
        for key in strangers:
            if not is_open or cascade.nearest(key, known, 0.85):
                is_ivys = key in ivy.TABLE.get(section, {})
                if is_ivys and not self.is_ivy:
                    raise ValueError(f'{key} is Ivy Builder\'s option: add "dialect": "ivy"')
                raise cascade.unknown(f"{section} has no option", key, known, OWN_OPTIONS)
        return {key: options.pop(key) for key in strangers}

    def _subnet(self, options: Any) -> Any:
        if not isinstance(options, Mapping):
            return options
        other = self.with_sections(
            {"network": dict(options)}, dataset_spec=self.get("dataset_spec")
        )
        other._given, other._shared = {}, self._shared
        return other.get("network_spec")

    @cached_property
    def _shared(self) -> dict[str, Any]:
        """The trainer's device and seed, which the other levels inherit."""
        names = "device", "dev_strs", "seed"
        found: dict[str, Any] = {"seed": 0}
        for section in ("network", "trainer"):
            own = {k: v for k, v in self.sections[section].items() if k in names and v is not None}
            found |= ivy.translate(section, own, ()) if self.is_ivy else own
        if "device" not in found:
            number = int(os.environ.get("LOCAL_RANK", 0)) % max(torch.cuda.device_count(), 1)
            found["device"] = f"cuda:{number}" if torch.cuda.is_available() else "cpu"
        return found

    def _make_object(self, name: str) -> Any:
        if name == "validation_loader" and "data_loader" in self.ready:
            return None
        spec = self.get(str(LEVELS[name].spec))
        if LEVELS[name].section == "data_loader":
            spec = getattr(spec, "_parts", (spec, None))[name == "validation_loader"]
            return spec and self._class("data_loader")(spec)
        if name == "network":
            generators.seed(arguments.integer("seed", self._shared["seed"]))
            if not isinstance(spec, NetworkSpec):
                spec = NetworkSpec(
                    args={},
                    network_class=partial(self._class(name), spec),
                    device=self._shared["device"],
                )
            elif spec.network_class is None and self._class(name):
                spec = spec._changed(network_class=self._class(name))
            network = spec.build()
            generators.seed(int(mix(self._shared["seed"], ranks.resolve(None, None)[0])[0]))
            return network
        return self._class(name)(spec)

    def _record(self) -> dict[str, Any]:
        specs: dict[str, Any] = {"dialect": "ivy"} if self.is_ivy else {}
        for name, section in list(SPECS.items())[:-1]:
            options = {k: v for k, v in self.sections[section].items() if k.endswith("_class")}
            options |= {
                f"{n}_class": self._class(n)
                for n in LEVELS
                if LEVELS[n].section == section and f"{n}_class" in self._given
            }
            spec = self._made.get(name)
            specs[section] = plain(options) | (plain(spec) if isinstance(spec, Spec) else {})
        return {"git": git_state(self._folder) or git_state(Path.cwd()), "specs": specs}
