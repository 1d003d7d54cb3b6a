import os
import subprocess
import sys

from hatchling.builders.wheel import WheelBuilder

from tests import samples


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    (wheel,) = WheelBuilder(str(samples.ROOT)).build(directory=str(tmp_path), versions=["standard"])
    site = tmp_path / "site"

    def run(*command):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True, text=True).stdout

    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    homes = run(
        sys.executable, "-c", "import datamodules, triage.settings as s; print(datamodules.__file__, s.PRESETS)"
    )
    assert all(home.startswith(str(site)) for home in homes.split())
    run(site / "bin/triage", "train", "--config", "demo", "--data.size", "500", "--out", "trained")
    run(site / "bin/triage", "mediate", "--config", "gauss_sine", "--runs", "1", "--out", "mediated")
    assert [path.parent.name for path in sorted(tmp_path.glob("*/report.html"))] == ["mediated", "trained"]
