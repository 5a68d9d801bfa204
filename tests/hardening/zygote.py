"""Runs tpuctl in forks of a process that has done the imports already, at a tenth of the cost.

Usage: zygote.py SOCKET WITHHELD MODULE... It ends when its standard input closes. WITHHELD is a
comma-separated list of libraries that, with the modules that need them, each fork must import for itself.
"""

import gc
import importlib
import json
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress


def _hurry(factor):
    """Make time pass faster, so that the default patience of a minute can be sat out."""
    clock, join, plain = time.monotonic, threading.Thread.join, socket.socket.__base__
    time.monotonic = lambda: clock() * factor
    threading.Thread.join = lambda self, timeout=None: join(self, timeout and timeout / factor)
    socket.socket.settimeout = lambda self, seconds: plain.settimeout(self, seconds and seconds / factor)
    socket.socket.gettimeout = lambda self: plain.gettimeout(self) and plain.gettimeout(self) * factor


def _run(connection):
    message, descriptors, _, _ = socket.recv_fds(connection, 2**20, 3)
    order = json.loads(message)
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(order["env"]["HOME"])
    os.environ.clear()
    os.environ.update(order["env"])
    sys.argv = ["tpuctl", *order["args"]]
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if order["hurry"]:
        _hurry(order["hurry"])
    connection.sendall(b"%d\n" % os.getpid())
    try:
        code = importlib.import_module("tpuctl.cli.app").main()
    except SystemExit as leaving:
        code = leaving.code
    except BaseException:
        traceback.print_exc()
        code = 1
    connection.sendall(json.dumps([code, list(sys.modules)]).encode())


def _serve(path, withheld, modules):
    blocked = {name: None for name in withheld if name not in sys.modules}
    sys.modules.update(blocked)
    for name in modules:
        with suppress(ImportError):
            importlib.import_module(name)
    for name in blocked:
        del sys.modules[name]
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.create_server(path, family=socket.AF_UNIX, backlog=1024)
    os.write(1, b"ready\n")
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                try:
                    _run(connection)
                finally:
                    os._exit(0)


if __name__ == "__main__":
    _serve(sys.argv[1], sys.argv[2].split(","), sys.argv[3:])
