"""Times work that needs no load generator. Only the standard library, since a peer imports it too."""

import statistics
import time
from collections.abc import Callable


def repeat(step: Callable[[], None], seconds: int) -> dict[str, float]:
    """A sample of `step`, run again and again on this thread."""
    started, times_ms = time.perf_counter(), []
    while (before := time.perf_counter()) < started + seconds:
        step()
        times_ms.append((time.perf_counter() - before) * 1000)
    times_ms.sort()
    return {
        "completed": len(times_ms),
        "rate": len(times_ms) / (before - started),
        "p50_ms": statistics.median(times_ms),
        "p99_ms": times_ms[len(times_ms) * 99 // 100],
    }
