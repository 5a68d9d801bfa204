"""How a table gives way on a narrow terminal."""

from tpuctl.cli.layout import table
from tpuctl.cli.terminal import plain

HEADERS = ("NAME", "DETAIL", "AGE?")
ROWS = [("tpuctl-4x4x4-provision-only", "made by a hand-run script in the spring", "3d")]


def drawn(width):
    return [plain(line).rstrip() for line in table(HEADERS, ROWS, width)][1:]


def test_optional_columns_go_first_then_prose_wraps_and_a_name_breaks_last_at_a_hyphen():
    assert drawn(None) == ["tpuctl-4x4x4-provision-only  made by a hand-run script in the spring  3d"]
    assert drawn(70) == ["tpuctl-4x4x4-provision-only  made by a hand-run script in the spring"]
    assert drawn(55) == ["tpuctl-4x4x4-provision-only  made by a hand-run script", f"{'':29}in the spring"]
    assert [line.split()[0] for line in drawn(51)] == ["tpuctl-4x4x4-provision-", "only"]
