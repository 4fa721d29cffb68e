"""What the fake HTTP services share: a loopback server, a record of requests, and a list of faults."""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .faults import Gate


class Server(ThreadingHTTPServer):
    request_queue_size = 256


class ServiceHandler(BaseHTTPRequestHandler):
    """Speaks HTTP/1.0, so no connection is reused and no request meets one that is closing.

    A subclass names the methods that it takes, as in `do_GET = ServiceHandler.serve`.
    """

    def parse(self, path, query, body):
        """The request as the service records it."""
        raise NotImplementedError

    def serve(self):
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.seen, self.service = self.parse(path, query, body), self.server.service
        # The gateway hangs up on what it does not want to read or wait for, and tests kill it.
        with suppress(OSError):
            self.service.receive(self.seen)(self)

    def behave(self):
        """What happens to a request that meets no fault."""
        self.answer(*self.carry_out())

    def carry_out(self):
        """Has the request's effect. Returns the status and body of its answer."""
        return self.service.carry_out(self.seen)

    def answer(self, status, body, headers=None):
        payload = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(payload), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *_):
        pass


@dataclass
class Injection:
    applies: Callable
    fault: Callable
    left: float


class Service:
    """Records every request, and answers it by `carry_out` unless a fault applies to it."""

    def __init__(self, handler):
        self.requests, self.closing = [], threading.Event()
        # Reentrant, and a long poll can wait on it.
        self._lock, self._faults = threading.Condition(), []
        self._server = Server(("127.0.0.1", 0), handler)
        self._server.service = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        with self._lock:
            self._lock.notify_all()
        self._server.shutdown()
        self._server.server_close()

    def _inject(self, applies, fault, times):
        """Lets `fault` handle the next requests that `applies` accepts. Earlier faults are used up first."""
        with self._lock:
            self._faults.append(Injection(applies, fault, times))

    def _hold(self, applies):
        gate = Gate()
        self._inject(applies, gate, times=1)
        return gate

    def mend(self):
        with self._lock:
            self._faults.clear()

    def receive(self, request):
        """Records the request, and returns the function that is to be given its handler."""
        with self._lock:
            self.requests.append(request)
            for injection in self._faults:
                if injection.left > 0 and injection.applies(request):
                    injection.left -= 1
                    return injection.fault
        return lambda handler: handler.behave()

    def carry_out(self, request):
        raise NotImplementedError
