"""Independent calls made at once.

The threads are daemons, unlike an executor's, so Ctrl-C never waits for a slow request.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")


class Task(Generic[R]):
    """A call that is already running."""

    def __init__(self, call: Callable[[], R]) -> None:
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, args=(call,), daemon=True)
        self._thread.start()

    def _run(self, call: Callable[[], R]) -> None:
        try:
            self._value = call()
        except BaseException as error:
            self._error = error

    def ends_within(self, seconds: float) -> bool:
        self._thread.join(min(seconds, threading.TIMEOUT_MAX))
        return not self._thread.is_alive()

    def result(self) -> R:
        """Wait for the call, and return or raise what it did."""
        self._thread.join()
        if self._error:
            raise self._error
        return self._value


def start(call: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Task[R]:
    return Task(lambda: call(*args, **kwargs))


def map_concurrently(call: Callable[[T], R], items: Iterable[T], *, limit: int = 16) -> list[R]:
    """Results in the order of `items`. After an error no new call starts, and the error is raised."""
    waiting = deque(enumerate(items))
    results: dict[int, R] = {}

    def work() -> None:
        while True:
            try:
                index, item = waiting.popleft()
            except IndexError:
                return
            try:
                results[index] = call(item)
            except BaseException:
                waiting.clear()
                raise

    try:
        for worker in [start(work) for _ in range(min(limit, len(waiting)))]:
            worker.result()
    finally:
        waiting.clear()
    return [results[index] for index in sorted(results)]
