"""What the two clients share, apart from the protocol."""

import copy
import json
import os
import re
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, overload
from urllib.parse import urlsplit

import httpx2

from ._action import Action
from ._errors import CheckreinError
from ._functions import Function, Functions
from ._protocol import Flow, Host, Proposal, Send

ToolFormat = Literal["openai", "anthropic", "mcp"]
F = TypeVar("F", bound=Callable[..., Any])
Client = TypeVar("Client", bound="BaseClient")
SomeRun = TypeVar("SomeRun", bound="BaseRun[Any]")

# A stack in the context, and nothing in the run, so that threads and tasks can enter one run at once.
_entered: ContextVar[tuple["BaseRun[Any]", ...]] = ContextVar("checkrein_runs", default=())


def _checked_key(key: str | None) -> str:
    # An HTTP library would quote a malformed one in its error.
    if not key or not re.fullmatch("[!-~]+", key := key.strip()):
        raise ValueError("the key is missing or malformed: pass `key`, or set CHECKREIN_KEY")
    return key


def _checked_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or re.search("[@?#]", url):
        raise ValueError("the URL must be http:// or https://, without a user, query or fragment")
    return url.rstrip("/")


def unreachable(error: httpx2.RequestError) -> CheckreinError:
    return CheckreinError(
        None, "unreachable", f"the gateway did not answer ({type(error).__name__}: {error})"
    )


class BaseClient:
    _is_async: bool

    def __init__(self, url: str | None, key: str | None, timeout: float, patience: float) -> None:
        self.url = _checked_url(url or os.environ.get("CHECKREIN_URL") or "http://127.0.0.1:8700")
        # A process may register its functions before it has any key, and use `with_key` for each tenant.
        key = (os.environ.get("CHECKREIN_KEY") or None) if key is None else key
        self._key = None if key is None else _checked_key(key)
        self._timeout, self._host = timeout, Host(Functions(), patience)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    def with_key(self: Client, key: str) -> Client:
        """The same functions and connections under another credential, such as another tenant's."""
        other = copy.copy(self)
        other._key = _checked_key(key)
        return other

    @overload
    def fact(self, function: F, /, *, name: str | None = None) -> F: ...
    @overload
    def fact(self, /, *, name: str) -> Callable[[F], F]: ...
    def fact(self, function: Any = None, /, *, name: str | None = None) -> Any:
        """Lets the gateway ask this function for a record, or None. It must have no effect."""
        if function is None:
            return lambda function: self.fact(function, name=name)
        self._register(self._host.functions.facts, function, name)
        return function

    def _register(self, table: dict[str, Function], body: Callable[..., Any], name: str | None) -> Function:
        function = Function(body, name)
        if function.is_async and not self._is_async:
            raise TypeError(f"{function.name} is async, so it needs AsyncCheckrein")
        if table.setdefault(function.name, function) is not function:
            raise ValueError(f"a function named {function.name!r} is already registered")
        return function

    def _options(self, step: Send) -> dict[str, Any]:
        return {
            "method": step.method,
            "url": self.url + step.path,
            "content": step.body,
            "headers": {
                "Authorization": f"Bearer {_checked_key(self._key)}",
                "Content-Type": "application/json",
            },
            "timeout": httpx2.Timeout(self._timeout + step.wait, connect=min(self._timeout, 10)),
            "follow_redirects": False,
        }


class BaseRun(Generic[Client]):
    def __init__(self, client: Client, id: str | None, token: str | None) -> None:
        self._client, self._id, self._token = client, id, token
        # Proposals that a framework made ahead of the call, to learn whether to pause.
        self._ahead: dict[str, Proposal] = {}

    @property
    def id(self) -> str:
        if self._id is None:
            raise AttributeError("a run that was made from a token does not know its id")
        return self._id

    @property
    def token(self) -> str:
        """The agent's credential."""
        if self._token is None:
            raise AttributeError("only the run that `start_run` returned has the token")
        return self._token

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._id!r})"

    def __enter__(self: SomeRun) -> SomeRun:
        """Makes this the run of guarded functions. Leaving the block does not finish it."""
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])


def call_key(tool: str, arguments: dict[str, Any]) -> str:
    return json.dumps([tool, arguments], sort_keys=True)


@dataclass(frozen=True)
class Guarded:
    """What stands behind a function that `@guard.tool` returned."""

    client: BaseClient
    function: Function

    @staticmethod
    def behind(wrapper: object) -> "Guarded":
        guarded = getattr(wrapper, "_checkrein", None)
        if not isinstance(guarded, Guarded):
            raise TypeError("this needs a function under @guard.tool")
        return guarded

    def attach(self, wrapper: Any) -> Any:
        self.function.lend_face(wrapper)
        wrapper._checkrein = self
        return wrapper

    def current_run(self) -> BaseRun[Any]:
        ours = [run for run in _entered.get() if run._client._host is self.client._host]
        if not ours:
            raise RuntimeError(f"{self.function.name} is guarded, so call it inside `with run:`")
        return ours[-1]

    def call(self, run: BaseRun[Any], arguments: dict[str, Any]) -> Flow[Action]:
        made = run._ahead.pop(call_key(self.function.name, arguments), None)
        return self.client._host.call(run._id, self.function.name, arguments, made)
