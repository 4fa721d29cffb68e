"""The host's functions, and how their arguments travel."""

import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from inspect import Parameter
from types import SimpleNamespace
from typing import Any, get_type_hints

from ._values import from_json, to_json


class Function:
    def __init__(self, body: Callable[..., Any], name: str | None) -> None:
        self.body, self.name = body, name or body.__name__
        self.signature = inspect.signature(body)
        self.is_async = inspect.iscoroutinefunction(body)
        if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
            raise TypeError(f"{self.name} is a generator, so its work would come after its report")
        kinds = {each.kind for each in self.signature.parameters.values()}
        if kinds & {Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL}:
            raise TypeError(f"every parameter of {self.name} must be one that can be passed by name")

    def arguments(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """A call as the gateway gets it.

        Defaults are filled in, so that rules and approvers see all that the function will. A None that is
        also the default is left out, which is how a policy spells an optional argument.
        """
        # An annotation that cannot be resolved should fail now, and not after someone has approved.
        _ = self._hints
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        named: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            parameter = self.signature.parameters[name]
            if parameter.kind is Parameter.VAR_KEYWORD:
                named |= value
            elif value is not None or parameter.default is not None:
                named[name] = value
        return dict(to_json(named))

    def bind(self, arguments: dict[str, Any]) -> Callable[[], Any]:
        """The call that the gateway asks for, not yet made. Raises if the arguments do not fit."""
        self.signature.bind(**arguments)
        restored = {name: from_json(value, self._hints.get(name)) for name, value in arguments.items()}
        return functools.partial(self.body, **restored)

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        # Of the parameters only: the return type may be imported for type checkers alone.
        parameters = self.signature.parameters.values()
        written = {each.name: each.annotation for each in parameters if each.annotation is not each.empty}
        module = sys.modules.get(self.body.__module__)
        scope = getattr(inspect.unwrap(self.body), "__globals__", vars(module) if module else {})
        return get_type_hints(SimpleNamespace(__annotations__=written), scope)

    def lend_face(self, wrapper: Any) -> None:
        """Gives `wrapper` the name, docstring and parameters from which frameworks build a schema."""
        functools.update_wrapper(wrapper, self.body)
        wrapper.__signature__ = self.signature.replace(return_annotation=dict[str, Any])
        wrapper.__annotations__ = {**wrapper.__annotations__, "return": dict[str, Any]}


@dataclass
class Functions:
    """Kept apart, because a lookup comes without a claim and so must never reach a tool."""

    facts: dict[str, Function] = field(default_factory=dict)
    tools: dict[str, Function] = field(default_factory=dict)

    def claimable(self, name: str, effect: str) -> Function | None:
        """A fact can stand in for a read. For a write it would report a success without any effect."""
        return self.tools.get(name) or (self.facts.get(name) if effect == "read" else None)
