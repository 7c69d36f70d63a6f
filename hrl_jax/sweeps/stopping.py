"""Stopping within seconds of a signal, although a compilation or a call to a device cannot be interrupted."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any, TypeVar

from hrl_jax.storage.folder import Folder

Result = TypeVar("Result")

_GRACE_SECONDS = 3.0  # that work under way gets to finish, so that it can be saved
_POLL_SECONDS = 0.1


class Abandoned(Exception):
    """Work that was left running in the background, because the sweep has to stop."""


def _in_background(work: Callable[[], Result]) -> futures.Future[Result]:
    """In a daemon thread, which the interpreter does not wait for as it exits."""
    future: futures.Future[Result] = futures.Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def interruptibly(work: Callable[[], Result], stop: threading.Event | None = None) -> Result:
    """`work()`. Ctrl-C reaches the caller at once, and soon after `stop` is set it raises `Abandoned`."""
    future = _in_background(work)
    while not futures.wait([future], _POLL_SECONDS).done:
        if stop and stop.is_set() and not futures.wait([future], _GRACE_SECONDS).done:
            raise Abandoned
    return future.result()


def in_threads(work: Callable[[Any], Result], items: Iterable[Any], threads: int) -> list[Result]:
    """`work` of each item, side by side. After Ctrl-C or an error it starts no more, and waits for none."""
    waiting, results = list(enumerate(items))[::-1], {}

    def serve() -> None:
        while True:
            try:
                place, item = waiting.pop()
            except IndexError:
                return
            results[place] = work(item)

    try:
        for future in futures.as_completed([_in_background(serve) for _ in range(min(threads, len(waiting)))]):
            future.result()
    finally:
        waiting.clear()
    return [results[place] for place in sorted(results)]


@contextlib.contextmanager
def stopping_on_signals(stop: threading.Event, folder: Folder) -> Iterator[None]:
    """Turns Ctrl-C and SIGTERM into a request to stop, and raises once that has been honoured."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def handle(number: int, _: Any) -> None:
        received.append(number)
        stop.set()

    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    if received and not folder.temporary:
        print(f"Stopped. The work so far is saved in {folder.path}; repeat the call to go on.", file=sys.stderr)
    if received:
        raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])
