"""What a command pays for a library before it has done anything."""

import shlex
import sys

from benchmarks.timing import medians, print_table

_IMPORTS = (
    "sys",
    "typer",
    "typer, msgspec, yaml",
    "typer, msgspec, yaml, urllib3, tenacity",
    "google.cloud.container_v1",
    "google.cloud.compute_v1",
)


def run(lab, options):
    env = lab.shell().env
    lines = [(shlex.join([sys.executable, "-c", f"import {names}"]), env) for names in _IMPORTS]
    rows = zip((f"`{names}`" for names in _IMPORTS), medians(lines, options.runs), strict=True)
    print_table("Import floors", ("Python, importing", "Seconds"), rows)
    return True
