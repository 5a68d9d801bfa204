"""Characters that would drive a terminal, or disguise the text around them."""

import re

CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Show control characters as escapes."""
    return CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_quoted(text: str) -> str:
    """For JSON or YAML that has control characters only inside double quotes. It reads back the same."""
    return CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def is_utf8(text: str) -> bool:
    """False for a variable or a file name that held other bytes."""
    return not re.search("[\ud800-\udfff]", text)


def comma_separated(values: list[str] | None) -> tuple[str, ...]:
    """The values of an option that may be repeated, or hold several."""
    return tuple(part.strip() for text in values or () for part in text.split(","))
