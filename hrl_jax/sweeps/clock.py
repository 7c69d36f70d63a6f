"""Wall time, shared out among the threads that are at work, so that the parts add up to the whole."""

import contextlib
import threading
import time
from collections.abc import Iterator


class Clock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._working = 0
        self._share = 0.0  # the seconds owed to a thread that had worked all along
        self._since = time.perf_counter()

    def _change(self, workers: int) -> float:
        with self._lock:
            now = time.perf_counter()
            self._share += (now - self._since) / max(self._working, 1)
            self._since, self._working = now, self._working + workers
            return self._share

    @contextlib.contextmanager
    def charge(self, account: dict[str, float], phase: str) -> Iterator[None]:
        before = self._change(+1)
        try:
            yield
        finally:
            account[phase] = account.get(phase, 0.0) + self._change(-1) - before
