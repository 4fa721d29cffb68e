"""The process of a scripted stdio server: joins its standard streams to the test on loopback port argv[1].

It first says who it is, and it ends when the test hangs up.
"""

import json
import os
import socket
import sys
import threading
from contextlib import suppress

test = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
test.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
# Python adds to os.environ as it starts.
with open("/proc/self/environ") as given:
    environment = dict(entry.split("=", 1) for entry in given.read().split("\0") if entry)
about = {"pid": os.getpid(), "environment": environment, "folder": os.getcwd(), "arguments": sys.argv[2:]}
test.sendall(json.dumps(about).encode() + b"\n")
print("a line on the server's stderr", file=sys.stderr, flush=True)


def carry_requests():
    with suppress(OSError):
        while chunk := os.read(0, 65536):
            test.sendall(chunk)
        test.shutdown(socket.SHUT_WR)


threading.Thread(target=carry_requests, daemon=True).start()
with suppress(OSError):
    while answer := test.recv(65536):
        sys.stdout.buffer.write(answer)
        sys.stdout.buffer.flush()
os._exit(1)
