"""Run with a release's code, in the folder to fill: stores what its users would have, and what it then decides."""

import json
import shutil
import sys

import pandas as pd

import triage
from triage.training.module import TriageModule

RUNS = json.loads(sys.argv[1])

for name, settings in RUNS.items():
    triage.train("table", name, **settings)
    triage.Predictor(name).predict(settings["data"]["path"]).to_json(f"{name}.json")

step = TriageModule.training_step
TriageModule.training_step = lambda self, *batch: 1 / 0 if self.global_step == 15 else step(self, *batch)
try:
    triage.train("table", "interrupted", **RUNS["features"])
except ZeroDivisionError:
    TriageModule.training_step = step

records = pd.read_csv(RUNS["text"]["data"]["path"]).to_dict("records")
mediators = {
    "warm": triage.LiveMediator.from_run("features", "warm", request_floor=0.3),
    "gp": triage.LiveMediator.from_scratch(
        "table_online", "gp", data=RUNS["features"]["data"], mediation={"posterior": "gp"}
    ),
    "network": triage.LiveMediator.from_run(
        "text", "network", posterior="dropout_network", samples=4, request_floor=0.3
    ),
}
for name, mediator in mediators.items():
    with mediator:
        for record in records[:30]:
            decision = mediator.decide(record, record["rater_b"], "b", record["id"])
            if decision.action == "request" and decision.id < 20:
                mediator.answer(decision.id, record["truth"])
    with triage.LiveMediator(shutil.copytree(name, f"{name}-continued")) as mediator:
        for record in records[30:40]:
            mediator.decide(record, record["rater_b"], "b", record["id"])
        mediator.audit_log().to_json(f"{name}.json")
