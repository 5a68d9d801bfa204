"""One event loop on a thread, for the servers that tests host in their own process."""

import asyncio
import functools
import threading
import time
from contextlib import contextmanager


@functools.cache
def _loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def run(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, _loop()).result()


def call(function, *arguments, **keywords):
    async def on_loop():
        return function(*arguments, **keywords)

    return run(on_loop())


@contextmanager
def entered(manager):
    """Use an asynchronous context manager from ordinary code."""
    value = run(manager.__aenter__())
    try:
        yield value
    finally:
        run(manager.__aexit__(None, None, None))


def eventually(probe, seconds=90):
    """The first true value that `probe` returns."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still {value!r} after {seconds} s")
        time.sleep(0.05)
    return value
