"""Costs: paying a claim that should be refused costs ten times the opposite mistake. Nothing is trained twice."""

from simulated import COLUMNS, FEATURES, claims, new_folder

import triage

folder, costs = new_folder("costs"), {"miss": {"refuse": 10}, "review": 0.05}
triage.train("table", folder / "plain", data=COLUMNS | {"path": claims(3000), "features": FEATURES})
triage.calibrate(folder / "plain", out=folder / "aware", costs=costs)

for run in ("plain", "aware"):
    figures = triage.evaluate(folder / run, claims(3000, seed=1), folder / f"{run}-evaluated", costs=costs)["test"]
    print(f"{run}: an item costs {figures['system_cost']:.3f}, at an error of {figures['system_error']:.3f}.")
