"""Ways for the shop to misbehave. Each takes the handler of one request."""

import threading

from .waiting import PATIENCE


def answer(status, body=b"{}", headers=None):
    """Answers without having the effect."""
    return lambda handler: handler.answer(status, body, headers)


def drop_request(handler):
    """Hangs up before having the effect."""


def drop_reply(handler):
    """Has the effect, then hangs up."""
    handler.carry_out()


def hang(handler):
    handler.service.closing.wait()


def effect_then_hang(handler):
    handler.carry_out()
    hang(handler)


def not_http(handler):
    handler.wfile.write(b"\x00\xff\x13 this is no protocol\r\n\r\n")


def cut_off(handler):
    handler.answer(200, b'{"id": "tick', {"Content-Length": 500})


def endless(handler):
    handler.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"text": "')
    while not handler.service.closing.is_set():
        handler.wfile.write(b"x" * 65536)


class Gate:
    """Keeps a request waiting. `with gate:` runs its block while the request is there, then lets it go on."""

    def __init__(self):
        self._arrived, self._opened = threading.Event(), threading.Event()

    def __call__(self, handler):
        self._arrived.set()
        self._opened.wait(PATIENCE)
        handler.answer(*handler.carry_out())

    def __enter__(self):
        assert self._arrived.wait(PATIENCE), "no request came to the gate"

    def __exit__(self, *_):
        self._opened.set()
