"""`build`: one mechanism that makes any level from arguments, a class or a ready object."""

import inspect
import itertools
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
from dataloader.training.building.spec import (
    OWN_OPTIONS,
    Spec,
    imported,
    is_spec_class,
    own_defaults,
    plain,
)
from dataloader.training.building.trainer_spec import SpecTrainer, TrainerSpec
from dataloader.training.building.tuner_spec import TunerSpec


class Level(NamedTuple):
    """A spec, made from its section's options and other levels; or an object, made from a spec."""

    section: str
    default: Any
    needs: Mapping[str, str] = {}
    spec: str | None = None
    inherits: tuple[str, ...] = ()


_SHARED = "device", "seed"


LEVELS = {
    "dataset_dirs": Level("dataset_dirs", DatasetDirs),
    "dataset_spec": Level("dataset", DatasetSpec, {"dirs": "dataset_dirs"}),
    "data_loader_spec": Level(
        "data_loader", DataLoaderSpec, {"dataset_spec": "dataset_spec"}, inherits=_SHARED
    ),
    "data_loader": Level("data_loader", make_loader, spec="data_loader_spec"),
    "validation_loader": Level("data_loader", make_loader, spec="data_loader_spec"),
    "network_spec": Level(
        "network", NetworkSpec, {"dataset_spec": "dataset_spec"}, inherits=_SHARED
    ),
    "network": Level("network", None, spec="network_spec"),
    "trainer_spec": Level(
        "trainer",
        TrainerSpec,
        {name: name for name in ("data_loader", "validation_loader", "network")},
        inherits=_SHARED,
    ),
    "trainer": Level("trainer", SpecTrainer, spec="trainer_spec"),
    "tuner_spec": Level("tuner", TunerSpec),
    "tuner": Level("tuner", "dataloader.training.tuning.tuner.Tuner", spec="tuner_spec"),
}
SPECS = {name: level.section for name, level in LEVELS.items() if level.spec is None}
RUN_SPECS = {name: section for name, section in SPECS.items() if section != "tuner"}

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
        self.sections = _stacked(layers)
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

    def sections_of(self, option: str) -> list[str]:
        """The one that sets it, or else the one that has it. `dataset_dir` may stand in two."""
        if option in _SHARED or (self.is_ivy and option == "dev_strs"):
            return ["trainer"]
        known = {section: self._known(name) for name, section in SPECS.items()}
        owners = [section for section in known if option in self.sections[section]]
        owners = owners or [section for section in known if option in known[section]]
        if not owners:
            everything = [key for each in (known, self.sections) for s in each for key in each[s]]
            raise cascade.unknown("no spec has the option", option, everything, OWN_OPTIONS)
        if len(owners) > 1 and option != "dataset_dir":
            choices = " or ".join(f"{section}.{option}" for section in owners)
            raise ValueError(f"several sections have {option!r}: write {choices}")
        return owners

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

    def _fields(self, name: str) -> list[str] | None:
        """None for a class that takes any."""
        if is_spec_class(kind := self._class(name)):
            return list(kind.model_fields)
        parameters = inspect.signature(kind).parameters.values()
        is_open = any(each.kind == each.VAR_KEYWORD for each in parameters)
        return None if is_open else [each.name for each in parameters]

    def _known(self, name: str) -> list[str]:
        """All that a spec's section may have."""
        section = LEVELS[name].section
        foreign = ivy.TABLE.get(section, {}) if self.is_ivy else {}
        return [*(self._fields(name) or ()), *_class_keys(section), *foreign]

    def some_options(self, name: str, *wanted: str) -> dict[str, Any]:
        """Of a spec, without making it and the levels that it needs."""
        return {
            key: value
            for key, value in self._options(name, lambda key: key in wanted).items()
            if key in wanted
        }

    def _options(self, name: str, is_wanted: Callable[[str], bool]) -> dict[str, Any]:
        """Under our names, and over the defaults of a user's own class."""
        section = LEVELS[name].section
        options = {key: value for key, value in self.sections[section].items() if is_wanted(key)}
        if self.is_ivy:
            options = ivy.translate(section, options, self._fields(name) or ())
        return cascade.merge(own_defaults(self._class(name)), options)

    def _make_spec(self, name: str) -> Any:
        level, fields = LEVELS[name], self._fields(name)
        options = self._options(name, lambda key: key not in _class_keys(level.section))
        if name != "tuner_spec":
            cascade.warn_of_search_leaves(options, level.section)
        extras, inherits_device = self._take_extras(name, options), options.get("device") is None
        supplied: dict[str, Callable[[], Any]] = {
            **{field: partial(self.get, other) for field, other in level.needs.items()},
            **{field: partial(self._shared.get, field) for field in level.inherits},
        }
        if fields:  # only for a class that asks by name
            supplied |= {"record": self._record, "builder": lambda: self}
        for field, supply in supplied.items():
            if (fields is None or field in fields) and options.get(field) is None:
                options[field] = supply()
        if name == "network_spec":
            if (fields is None or "network_class" in fields) and self._class("network"):
                options["network_class"] = self._class("network")
            if subnets := arguments.text_mapping("subnets", options.get("subnets")):
                options["subnets"] = {key: self._subnet(each) for key, each in subnets.items()}
        spec = self._class(name)(**options | (self.imposed if name == "trainer_spec" else {}))
        for key, value in extras.items():
            setattr(spec, key, value)
        if isinstance(spec, Spec) and inherits_device:
            spec.model_fields_set.discard("device")
        return spec

    def _take_extras(self, name: str, options: dict[str, Any]) -> dict[str, Any]:
        """Options that no class declares are errors, but for those that Ivy Builder's users add."""
        section, fields, known = LEVELS[name].section, self._fields(name), self._known(name)
        strangers = [] if fields is None else [key for key in options if key not in fields]
        is_open = self.is_ivy and section in ivy.OPEN_SECTIONS
        for key in strangers:
            if key in ivy.TABLE.get(section, {}) and not self.is_ivy:
                raise ValueError(f'{key} is Ivy Builder\'s option: add "dialect": "ivy"')
            if self.is_ivy and section == "data_loader" and key in DataLoaderSpec.model_fields:
                raise ValueError(f'the loader of "dialect": "ivy" has no {key}; ours has it')
            if is_open:
                ivy.warn_if_misplaced(section, key)
            if not is_open or cascade.nearest(key, known, 0.85):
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
        found: dict[str, Any] = {"seed": 0}
        for name in ("network_spec", "trainer_spec"):
            own = self.some_options(name, *_SHARED, "dev_strs")
            found |= {key: value for key, value in own.items() if value is not None}
        return found if "device" in found else found | {"device": self._default_device()}

    def _default_device(self) -> Any:
        """What is given ready is not moved, so the data must not go elsewhere."""
        network, spec = self.ready.get("network"), self.ready.get("network_spec")
        for part in network.values() if isinstance(network, Mapping) else [network]:
            if isinstance(part, torch.nn.Module):
                for tensor in itertools.chain(part.parameters(), part.buffers()):
                    return str(tensor.device)
        if isinstance(spec, NetworkSpec):
            return spec.device or "cpu"
        number = int(os.environ.get("LOCAL_RANK", 0)) % max(torch.cuda.device_count(), 1)
        return f"cuda:{number}" if torch.cuda.is_available() else "cpu"

    def _make_object(self, name: str) -> Any:
        if name == "validation_loader" and "data_loader" in self.ready:
            return None
        spec = self.get(str(LEVELS[name].spec))
        if LEVELS[name].section == "data_loader":
            training, validation = getattr(spec, "_parts", (spec, None))
            spec = training if name == "data_loader" else validation
            return None if spec is None else self._class("data_loader")(spec)
        return self._make_network(spec) if name == "network" else self._class(name)(spec)

    def _make_network(self, spec: Any) -> Any:
        """All ranks draw the same weights, and afterwards each its own numbers."""
        kind, seed = self._class("network"), arguments.integer("seed", self._shared["seed"])
        if not isinstance(spec, NetworkSpec):
            make = kind and partial(kind, spec)
            spec = NetworkSpec(network_class=make, args={}, device=self._shared["device"])
        elif spec.network_class is None and kind:
            spec = spec._changed(network_class=kind)
        generators.seed(seed)
        network = spec.build()
        generators.seed(int(mix(seed, ranks.resolve(None, None)[0])[0]))
        return network

    def _record(self) -> dict[str, Any]:
        specs: dict[str, Any] = {"dialect": "ivy"} if self.is_ivy else {}
        for name, section in RUN_SPECS.items():
            classes = {
                key: self._class(key.removesuffix("_class"))
                if key in self._given
                else self.sections[section][key]
                for key in _class_keys(section)
                if key in self._given or key in self.sections[section]
            }
            spec = self._made.get(name)
            specs[section] = plain(classes) | (plain(spec) if isinstance(spec, Spec) else {})
        return {"git": git_state(self._folder) or git_state(Path.cwd()), "specs": specs}


def _stacked(layers: list[Any]) -> dict[str, dict[str, Any]]:
    """What the tuner lays over a section yields, like the section, to a stronger layer."""
    sections: dict[str, dict[str, Any]] = {name: {} for name in cascade.SECTIONS}
    for layer in layers:
        own = {name: arguments.text_mapping(name, layer.get(name)) for name in sections}
        for name, section in RUN_SPECS.items():
            if isinstance(overlay := sections["tuner"].get(name), dict):
                sections["tuner"][name] = cascade.merge(
                    overlay, cascade.within(own[section], overlay)
                )
        sections = {name: cascade.merge(sections[name], own[name]) for name in sections}
    return sections


def _class_keys(section: str) -> list[str]:
    return [f"{name}_class" for name, level in LEVELS.items() if level.section == section]
