"""Train, export, serve with an audit, see a shift in the log, and retrain. It needs the extras onnx and serve."""

import json
import re
import subprocess
import sys
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from simulated import COLUMNS, FEATURES, claims, new_folder

import triage

folder = new_folder("production")
triage.train("table", folder / "run", data=COLUMNS | {"path": claims(3000), "features": FEATURES}, budget=0.3)
try:
    triage.export_onnx(folder / "run", claims(3000, seed=1), folder / "export")
except triage.InputError as error:
    sys.exit(str(error))

# Small claims by phone have turned fraudulent, and the model is sure that they are fine.
later = claims(8000, seed=2)
later.loc[(later["channel"] == "phone") & (later["amount"] < 40), ["truth", "reviewer_a"]] = "refuse"

command = [sys.executable, "-m", "triage", "serve", folder / "export", "--state", folder / "state"]
with subprocess.Popen([*map(str, command), "--port", "0", "--audit", "0.15"], stdout=subprocess.PIPE) as server:
    assert server.stdout
    if not (address := re.search(r"http://[\d.:]+\d", server.stdout.readline().decode())):
        sys.exit(server.wait())

    def call(path: str, **body: Any) -> bytes:
        assert address
        request = Request(
            address[0] + path, json.dumps(body).encode() if body else None, {"Content-Type": "application/json"}
        )
        return build_opener(ProxyHandler({})).open(request).read()

    try:
        for start in range(0, len(later), 500):
            call("/decisions", items=later[["id", *FEATURES]][start : start + 500].to_dict("records"))
            waiting = later[later["id"].isin(item["id"] for item in json.loads(call("/pending?limit=500"))["pending"])]
            call(
                "/answers", answers=waiting[["id"]].assign(reviewer="a", label=waiting["reviewer_a"]).to_dict("records")
            )
            call("/truths", truths=waiting[["id"]].assign(label=waiting["truth"]).to_dict("records"))
        print(call("/health").decode())
        (folder / "log.csv").write_bytes(call("/log"))
    finally:
        server.terminate()

triage.evaluate(folder / "export", folder / "log.csv", folder / "evaluated")
triage.train("table", folder / "retrained", data={"path": folder / "log.csv"}, budget=0.3)
