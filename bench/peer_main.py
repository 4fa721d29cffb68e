"""Runs in TensorZero's environment. Arguments: its configuration, and a file to write its URL to.

The package holds the Rust gateway, which listens on a loopback port of its choice. No request touches Python.
"""

import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from tensorzero.tensorzero import _start_http_gateway  # type: ignore[import-not-found]


def send_without_delay() -> None:
    """Sets TCP_NODELAY on the listener, from which connections inherit it.

    The package leaves it off, and every stream would then wait 40 ms for an acknowledgement.
    """
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError), socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as each:
            if each.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


config, address = sys.argv[1:]
gateway = _start_http_gateway(
    config_file=config, clickhouse_url=None, postgres_url=None, valkey_url=None, async_setup=False
)
send_without_delay()
Path(address).write_text(gateway.base_url)
signal.pause()
