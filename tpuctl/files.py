"""Reading users' files, up to a stated size."""

import re
import sys

from tpuctl.errors import UsageError

MAX_BYTES = 4 * 1024 * 1024


def read_file(path: str, *, limit: int = MAX_BYTES) -> bytes:
    """A user's file, or standard input for `-`."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as stream:
            content = stream.read(limit + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", fix="Check the path.") from error
    except ValueError as error:
        raise UsageError(
            f"{path!r} cannot be the name of a file here.", fix="Check the path and the locale."
        ) from error
    if len(content) > limit:
        raise UsageError(f"{path} is larger than the limit of {limit // 1024:,} KiB.", fix="Split the file.")
    return content


def read_text(path: str, *, limit: int = MAX_BYTES) -> str:
    """A user's text file, without its byte order mark and with Unix line ends."""
    content = read_file(path, limit=limit)
    try:
        text = content.decode("utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text.", fix="Save it as UTF-8.")
    return re.sub(r"\r\n?", "\n", text)
