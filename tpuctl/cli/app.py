"""The entry point. It imports the rest late, so that Ctrl-C during start-up shows no traceback."""

import atexit
import gc
import sys

from tpuctl.cli import streams
from tpuctl.errors import Interrupted, TpuctlError

_CLOSED_PIPE = 141  # what a shell reports for a process ended by SIGPIPE


def main() -> int:
    # Importing makes many objects and no garbage, and collecting among them took a tenth of a command.
    gc.set_threshold(100_000)
    # Spares the last garbage collections, which would only delay the exit.
    atexit.register(gc.freeze)
    # Ctrl-C can land inside the start of a thread, which then complains of a lock that no longer matters.
    sys.unraisablehook = lambda _: None
    try:
        streams.take_over()
        from tpuctl.cli.root import run

        return run(sys.argv[1:])
    except KeyboardInterrupt:
        return Interrupted.exit_code
    except streams.OutputFailed as failure:
        if isinstance(failure.cause, BrokenPipeError):
            return _CLOSED_PIPE
        sys.stderr.write(f"error: Cannot write the result: {failure.cause.strerror}.\n")
        return TpuctlError.exit_code
