"""One thread that runs every controller, so that they never race with each other."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

from tpuctl.sandbox.cluster.store import Store

Reconcile = Callable[[], None]
_LONGEST_PAUSE = 3600
_REST_PER_CPU_SECOND = 2


@dataclass
class _Controller:
    reconcile: Reconcile
    kinds_read: set[str] = field(default_factory=set)
    revision: int = 0
    due: float = 0.0


class Loop:
    """A controller runs again when a kind it last read changes, or when it asked to be woken."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._controllers: list[_Controller] = []
        self._turn = threading.Lock()
        self._door = threading.Lock()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="controllers", daemon=True)

    def add(self, *reconcilers: Reconcile) -> None:
        self._controllers += map(_Controller, reconcilers)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._store.changed.set()
        if self._thread.is_alive():
            self._thread.join()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Lets another thread change what the controllers remember; all of them run afterwards."""
        with nullcontext() if threading.current_thread() is self._thread else self._exclusive():
            yield
            for controller in self._controllers:
                controller.due = 0.0
        self._store.changed.set()

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        with self._door:  # locks are unfair: without it a busy loop would starve `paused`
            self._turn.acquire()
        try:
            yield
        finally:
            self._turn.release()

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._store.changed.clear()
            began = time.thread_time()
            for controller in self._controllers:
                if self._is_due(controller) and not self._stopping.is_set():
                    self._reconcile(controller)
            # A round looks at every object, so on a large fleet one for each change would be quadratic.
            self._stopping.wait((time.thread_time() - began) * _REST_PER_CPU_SECOND)
            pause = min(controller.due for controller in self._controllers) - time.monotonic()
            if not self._stopping.is_set():
                self._store.changed.wait(min(pause, _LONGEST_PAUSE))

    def _is_due(self, controller: _Controller) -> bool:
        return controller.due <= time.monotonic() or self._store.changed_since(
            controller.revision, controller.kinds_read
        )

    def _reconcile(self, controller: _Controller) -> None:
        with self._exclusive():
            controller.revision = self._store.begin_turn()
            self._store.attempt(controller.reconcile)
            controller.kinds_read, controller.due = self._store.end_turn()
