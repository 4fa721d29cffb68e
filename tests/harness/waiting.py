"""Waiting for conditions, never for a length of time."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

# Seconds. Only a failing test waits this long.
PATIENCE = 45


def until(probe, what):
    """Returns the first truthy value of `probe()`."""
    deadline, pause = time.monotonic() + PATIENCE, 0.005
    while not (value := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def at_once(work, items):
    """Maps `work` over `items`, on threads that are released together."""
    items = list(items)
    line = threading.Barrier(len(items))

    def released(item):
        line.wait(PATIENCE)
        return work(item)

    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(released, items))
