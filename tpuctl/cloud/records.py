"""What the records of Google's APIs share."""

import msgspec


class Record(msgspec.Struct, rename="camel", frozen=True, gc=False):
    """Give every field a default and use `str` for enums: Google omits zero values and adds new ones."""


class Switch(Record, frozen=True):
    enabled: bool = False


class StatusCondition(Record, frozen=True):
    code: str = ""
    message: str = ""


def last_segment(link: str) -> str:
    return link.rpartition("/")[2]


def segment_after(collection: str, link: str) -> str:
    """`us-central1-c` for `zones` and `.../zones/us-central1-c/...`; empty if the link has none."""
    return f"/{link}".partition(f"/{collection}/")[2].partition("/")[0]


def region_of(location: str) -> str:
    return "-".join(location.split("-")[:2])
