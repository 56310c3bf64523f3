"""Spec: typed options, some of which may name code."""

import importlib
import inspect
import pkgutil
from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, Any, ClassVar, Self

import pydantic

from dataloader.training.building.cascade import unknown

OWN_OPTIONS = "To add options, subclass the spec and name your class under `..._spec_class`"


def imported(value: Any) -> Any:
    """What a dotted name names. Anything else stays as it is."""
    try:
        return pkgutil.resolve_name(value) if isinstance(value, str) else value
    except (ImportError, AttributeError, ValueError) as error:
        cause = _hidden_cause(error) or error
        raise ValueError(f"cannot import {value!r}: {cause}") from cause


def _hidden_cause(error: Exception) -> ImportError | None:
    """`resolve_name` reports a submodule whose own imports fail as a missing attribute."""
    if isinstance(error, AttributeError) and hasattr(error.obj, "__path__"):
        try:
            importlib.import_module(name := f"{error.obj.__name__}.{error.name}")  # type: ignore[attr-defined]
        except ImportError as cause:
            return None if cause.name == name else cause
    return None


def _constructed(value: Any) -> Any:
    """At any depth, `{"class": name, ...}` becomes an instance with those arguments."""
    if type(value) in (list, tuple):
        return type(value)(map(_constructed, value))
    if not isinstance(value, dict):
        return value
    arguments = {key: _constructed(each) for key, each in value.items() if key != "class"}
    try:
        return imported(value["class"])(**arguments) if "class" in value else arguments
    except TypeError as error:
        raise ValueError(str(error)) from error


def _code(value: Any) -> Any:
    return [*map(_code, value)] if isinstance(value, list) else imported(_constructed(value))


def _function(value: Any) -> Any:
    if not (value is None or callable(value)):
        raise ValueError(f"expected a function or a class, or its dotted name; got {value!r:.80}")
    return value


Objects = Annotated[Any, pydantic.BeforeValidator(_constructed)]
Code = Annotated[Any, pydantic.BeforeValidator(_code)]
Function = Annotated[Code, pydantic.AfterValidator(_function)]


class Spec(pydantic.BaseModel):
    """A subclass adds options by annotating them, as in `width: int = 64`."""

    model_config = pydantic.ConfigDict(
        arbitrary_types_allowed=True, extra="allow", protected_namespaces=(), validate_default=False
    )

    links: ClassVar[tuple[str, ...]] = ()  # the fields that hold other levels, and are no options
    _given: dict[str, Any] = pydantic.PrivateAttr(default_factory=dict)

    def __init__(self, **options: Any) -> None:
        name, known = type(self).__name__, type(self).model_fields
        for stranger in (each for each in options if each not in known):
            raise unknown(f"{name} has no option", stranger, known, OWN_OPTIONS)
        try:
            super().__init__(**options)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            found = (
                ""
                if first["type"] in ("missing", "value_error")
                else f", got {first['input']!r:.80}"
            )
            reason = first["msg"].removeprefix("Value error, ")
            cause = first.get("ctx", {}).get("error")
            raise ValueError(f"{name}'s {first['loc'][0]}: {reason}{found}") from cause
        self._given = options

    def _changed(self, **options: Any) -> Self:
        spec = type(self)(**self._given | options)
        spec.__pydantic_extra__ = self.model_extra
        return spec

    def _as_json(self) -> dict[str, Any]:
        """Every option, with code by its name."""
        options = {name: getattr(self, name) for name in type(self).model_fields}
        options |= self.model_extra or {}
        options |= {k: v for k, v in self._given.items() if k != "subnets"}
        if "device" in self._given and "device" not in self.model_fields_set:
            options["device"] = None  # it was inherited, and each rank and machine chooses anew
        return {key: plain(value) for key, value in options.items() if key not in self.links}


def is_spec_class(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Spec)


def own_defaults(kind: Any) -> dict[str, Any]:
    """Those that a user's subclass declares."""
    if not is_spec_class(kind):
        return {}
    theirs = [each for each in kind.__mro__ if not each.__module__.startswith("dataloader.")]
    declared = {name for each in theirs for name in inspect.get_annotations(each)}
    return {
        name: field.get_default()
        for name, field in kind.model_fields.items()
        if name in declared
        and not (field.is_required() or field.default_factory or field.default is None)
    }


def plain(value: Any) -> Any:
    if isinstance(value, Spec):
        return value._as_json()
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range) or hasattr(value, "tolist"):
        listed = value.tolist() if hasattr(value, "tolist") else list(value)
        return [*map(plain, listed)] if isinstance(listed, list) else listed
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, PurePath) or type(value).__module__ == "torch":
        return str(value)
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{named.__module__}.{named.__qualname__}"
