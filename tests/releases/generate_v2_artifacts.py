"""Run with the code of release 0.2.0: stores every kind of artifact in the working directory, with its decisions."""

import json
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import pandas as pd

import triage
from triage.serving.desk import Desk
from triage.training.module import TriageModule

RUNS = json.loads(sys.argv[1])
ITEMS_PATH = RUNS["text"]["data"]["path"]

for name, settings in RUNS.items():
    triage.train("table", name, **settings)
triage.export_onnx("text", out="onnx")
for name in [*RUNS, "onnx"]:
    triage.Predictor(name).predict(ITEMS_PATH).to_json(f"{name}.json")

training_step = TriageModule.training_step


def interrupt_second_epoch(module, *batch):
    if module.current_epoch == 1:
        raise InterruptedError
    return training_step(module, *batch)


for name in ("text", "dense", "beit"):
    with patch.object(TriageModule, "training_step", interrupt_second_epoch), suppress(InterruptedError):
        triage.train("table", f"{name}-interrupted", **RUNS[name])

records = pd.read_csv(ITEMS_PATH, dtype={"id": "str"})[["id", "body", "rater_b", "truth"]].to_dict("records")
with triage.LiveMediator.from_run("text", "mediator", posterior="dropout_network", request_floor=0.5) as mediator:
    for record in records[:10]:
        decision = mediator.decide(record, record["rater_b"], "b", record["id"])
        if decision.action == "request" and decision.id < 6:
            mediator.answer(decision.id, record["truth"])
with triage.LiveMediator(shutil.copytree("mediator", "mediator-continued")) as mediator:
    for record in records[10:15]:
        mediator.decide(record, record["rater_b"], "b", record["id"])
    mediator.audit_log().to_json("mediator.json")

service = Desk(Path("text"), Path("service"), audit=0.2)
decisions = service.decide(records[:60])
service.answer([(service.pending(None, 0, 1)[0]["id"], "b", "ham")])
Path("service.json").write_text(json.dumps({"decisions": decisions, "pending": service.pending(None, 0, 100)}))
service.records.close()
