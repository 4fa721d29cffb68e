"""Python values to JSON, and back by a parameter's annotation. Pydantic is never imported."""

import dataclasses
import json
from collections import abc
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict
from uuid import UUID

# What to build for an annotation.
_COLLECTIONS: dict[Any, type] = {
    **{kind: kind for kind in (list, tuple, set, frozenset)},
    **dict.fromkeys((abc.Sequence, abc.Iterable, abc.Collection), list),
    abc.Set: frozenset,
}


def dumps(value: Any) -> bytes:
    """Raises TypeError or ValueError for what JSON cannot hold."""
    return json.dumps(
        value, default=_plain, allow_nan=False, ensure_ascii=False, separators=(",", ":")
    ).encode()


def to_json(value: Any) -> Any:
    return json.loads(dumps(value))


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        if not value.is_finite():
            raise ValueError("a Decimal must be finite")
        # A string, because a float would round it. Only an absurd exponent is not written out.
        return format(value, "f") if abs(value.adjusted()) < 100 else str(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, abc.Mapping):
        return dict(value)
    if isinstance(value, abc.Set):
        # In a fixed order, so that another process makes the same call of it.
        return sorted(value, key=dumps)
    if hasattr(type(value), "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")


def from_json(value: Any, kind: Any) -> Any:
    """Restores what `to_json` flattened. It does not validate: that is the policy's work."""
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if value is None:
        return None
    if origin is Annotated:
        return from_json(value, parts[0])
    if origin in (Union, UnionType):
        return _one_of(value, [part for part in parts if part is not type(None)])
    if hasattr(kind, "__supertype__"):
        return from_json(value, kind.__supertype__)
    if hasattr(kind, "__value__"):
        return from_json(value, kind.__value__)
    if not isinstance(origin, type):
        return value
    if hasattr(origin, "model_validate_json"):
        return origin.model_validate_json(dumps(value))
    if isinstance(value, dict):
        return _from_object(value, origin, parts)
    if isinstance(value, list):
        return _from_array(value, origin, parts)
    return _from_scalar(value, origin)


def _one_of(value: Any, kinds: list[Any]) -> Any:
    if type(value) in kinds:
        return value
    if len(kinds) == 1:
        return from_json(value, kinds[0])
    for kind in kinds:
        with suppress(TypeError, ValueError, ArithmeticError):
            restored = from_json(value, kind)
            if restored is not value or (get_origin(kind) is Literal and value in get_args(kind)):
                return restored
    return value


def _from_object(value: dict[str, Any], kind: type, parts: tuple[Any, ...]) -> Any:
    if dataclasses.is_dataclass(kind):
        hints = get_type_hints(kind)
        derived = {each.name for each in dataclasses.fields(kind) if not each.init}
        given = {name: item for name, item in value.items() if name not in derived}
        return kind(**{name: from_json(item, hints.get(name)) for name, item in given.items()})
    if is_typeddict(kind):
        hints = get_type_hints(kind)
        return {name: from_json(item, hints.get(name)) for name, item in value.items()}
    if issubclass(kind, abc.Mapping) and len(parts) == 2:
        keys, items = parts
        return {int(k) if keys is int else from_json(k, keys): from_json(v, items) for k, v in value.items()}
    return value


def _from_array(value: list[Any], kind: type, parts: tuple[Any, ...]) -> Any:
    if kind is tuple and parts and parts[-1] is not ...:
        return tuple(from_json(item, part) for item, part in zip(value, parts, strict=True))
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        hints = get_type_hints(kind)
        return kind(
            *(from_json(item, hints.get(name)) for item, name in zip(value, kind._fields, strict=True))
        )
    if kind not in _COLLECTIONS:
        return value
    return _COLLECTIONS[kind](from_json(item, parts[0] if parts else Any) for item in value)


def _from_scalar(value: Any, kind: type) -> Any:
    if issubclass(kind, Enum):
        return kind(value)
    if kind in (Decimal, UUID):
        return kind(str(value))
    if kind is float and type(value) is int:
        return float(value)
    if issubclass(kind, datetime | date | time) and isinstance(value, str):
        # Python 3.10 does not read the Z.
        return kind.fromisoformat(value.replace("Z", "+00:00"))
    return value
