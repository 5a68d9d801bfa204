"""An installed tpuctl needs nothing from the checkout."""

import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]


def test_the_wheel_sets_a_cluster_up_by_itself(tpuctl, tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    env = {"PYTHONPATH": tmp_path / "site"}
    where = tpuctl.program(sys.executable, "-c", "import tpuctl; print(tpuctl.__file__)", env=env)
    assert where.out.startswith(str(tmp_path))

    result = tpuctl("sandbox", "run", "--", "tpuctl", "setup", "--yes", "--no-pools", "-o", "json", env=env)

    assert result.code == 0, result.err
    assert ("ClusterQueue", "created") in {(change["kind"], change["action"]) for change in result.json}
