"""Stopping within seconds of a signal, although a compilation or a call to a device cannot be interrupted."""

import atexit
import contextlib
import os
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
_UNDER_WAY: set[futures.Future[Any]] = set()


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

    _UNDER_WAY.add(future)
    future.add_done_callback(_UNDER_WAY.discard)
    threading.Thread(target=run, daemon=True).start()
    return future


def wait_for(running: list[futures.Future[Result]]) -> list[Result]:
    """Their results, once all have ended.

    It keeps waking up, because any thread may receive a signal, and Python handles it only when the main one runs.
    """
    while futures.wait(running, _POLL_SECONDS).not_done:
        pass
    return [future.result() for future in running]


def _exit_without_waiting(number: int) -> None:
    """The interpreter aborts if it shuts down around a thread that is still inside XLA."""
    atexit.unregister(_exit_without_waiting)
    if _UNDER_WAY:
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(128 + number)


@contextlib.contextmanager
def _leaving_on_ctrl_c() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        atexit.register(_exit_without_waiting, signal.SIGINT)
        raise


@_leaving_on_ctrl_c()
def interruptibly(work: Callable[[], Result], signalled: threading.Event | None = None) -> Result:
    """`work()`. Ctrl-C reaches the caller at once, and soon after `signalled` is set it raises `Abandoned`."""
    future = _in_background(work)
    while not futures.wait([future], _POLL_SECONDS).done:
        if signalled and signalled.is_set() and not futures.wait([future], _GRACE_SECONDS).done:
            raise Abandoned
    return future.result()


@_leaving_on_ctrl_c()
def in_threads(work: Callable[[Any], Result], items: Iterable[Any], threads: int) -> list[Result]:
    """`work` of each item, side by side. After an error it starts no more, and after Ctrl-C it waits for none."""
    waiting, results = list(enumerate(items))[::-1], {}

    def serve() -> None:
        while True:
            try:
                place, item = waiting.pop()
            except IndexError:
                return
            try:
                results[place] = work(item)
            except BaseException:
                waiting.clear()
                raise

    try:
        wait_for([_in_background(serve) for _ in range(min(threads, len(waiting)))])
    finally:
        waiting.clear()
    return [results[place] for place in sorted(results)]


@contextlib.contextmanager
def stopping_on_signals(folder: Folder, *events: threading.Event) -> Iterator[None]:
    """Turns Ctrl-C and SIGTERM into setting the events, and raises once the work has stopped."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def handle(number: int, _: Any) -> None:
        received.append(number)
        atexit.register(_exit_without_waiting, received[0])
        for event in events:
            event.set()

    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    if received and not folder.temporary:
        print(f"Stopped. What was saved is in {folder.path}; repeat the call to go on.", file=sys.stderr)
    if received:
        raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])
