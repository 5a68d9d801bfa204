"""Writing YAML that Kubernetes reads the same way."""

import re
from typing import Any

import yaml

from tpuctl.text import CONTROLS, escape_quoted

_TEXT = "tag:yaml.org,2002:str"


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        if CONTROLS.search(text):
            return self.represent_scalar(_TEXT, text, '"')
        # Go's YAML takes y, n, 1e3, 09 and 0o17 for booleans and numbers, though PyYAML does not.
        ambiguous = re.fullmatch(r"[yYnN]|[-+]?[0-9._]+(?:[eE][-+]?[0-9]+)?|[-+]?0[oOxXbB]\w+", text)
        return self.represent_scalar(_TEXT, text, "|" if "\n" in text else "'" if ambiguous else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def to_yaml(*values: Any) -> str:
    """One YAML document for each value."""
    return escape_quoted(
        yaml.dump_all(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1_000_000)
    )
