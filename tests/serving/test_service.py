"""`triage serve`, in process and on a loopback port of its own."""

import io
import itertools
import json
import re
import subprocess
import sys
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx2
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import triage
from tests import samples
from triage import InputError, Predictor
from triage.cli import main
from triage.serving.desk import Desk
from triage.serving.http import MAX_BYTES, build_app

NEW = samples.scored_tickets(600, seed=1).set_index("id", drop=False)
ITEMS = json.loads(NEW.to_json(orient="records"))


@contextmanager
def serving(run, state, audit=None, **options):
    desk = Desk(run, state, audit)
    yield TestClient(build_app(desk, **options))
    desk.records.close()


def post(client, kind, entries, status=200):
    reply = client.post(f"/{kind}", json={"items" if kind == "decisions" else kind: entries})
    assert reply.status_code == status, reply.text
    return reply.json().get("decisions", reply.text) if reply.content else None


def answer_all(client):
    while waiting := client.get("/pending").json()["pending"]:
        reviewers = [each["reviewer"] or "rater_a" for each in waiting]
        post(
            client,
            "answers",
            [
                {"id": each["id"], "reviewer": who, "label": NEW.loc[each["id"], who]}
                for each, who in zip(waiting, reviewers, strict=True)
            ],
        )


@pytest.mark.parametrize("name", ["feature_run", "text_run"])
def test_the_loop_from_decisions_to_a_log_that_other_commands_read(name, request, tmp_path):
    run = request.getfixturevalue(name)
    items = [ITEMS[0] | {"body": "=SUM(A1)", "links": -1e-7}, *ITEMS[1:]]
    with serving(run, tmp_path / "state", audit=0.2) as client:
        decisions = pd.DataFrame(post(client, "decisions", items[:1]) + post(client, "decisions", items[1:]))
        expected = Predictor(run).predict(items, audit=0.2)
        pd.testing.assert_frame_equal(decisions, expected, check_dtype=False, atol=1e-5)
        answer_all(client)
        post(
            client,
            "truths",
            [{"id": each, "label": NEW.loc[each, "truth"]} for each in decisions.query("defer == 1")["id"]],
            204,
        )
        health = client.get("/health").json()
        for kind in ("csv", "parquet"):
            (tmp_path / f"log.{kind}").write_bytes(client.get("/log", params={"format": kind}).content)
    assert (health["items"], health["answers"], health["pending"]) == (600, decisions["defer"].sum(), 0)
    assert "\n00000,=" not in (tmp_path / "log.csv").read_text()
    found = [triage.evaluate(run, tmp_path / f"log.{kind}", tmp_path / kind)["test"] for kind in ("csv", "parquet")]
    assert found[0] == found[1] and found[0]["model_error"] == pytest.approx(0.2, abs=0.1)
    retrained = triage.train(run / "config.yaml", tmp_path / "again", **{"data.path": tmp_path / "log.csv"})
    assert retrained["items"]["without_label"] == 600 - health["answers"] and retrained["measure"] == "error"


def test_repeats_count_once_and_refusals_change_nothing(feature_run, tmp_path):
    with serving(feature_run, tmp_path) as client:
        first = post(client, "decisions", ITEMS[:50])
        deferred, kept = (next(each["id"] for each in first if each["defer"] == defer) for defer in (1, 0))
        said = {"id": deferred, "reviewer": "a", "label": "HAM"}
        assert post(client, "answers", [said, said])[0] == post(client, "answers", [said])[0]
        before, fresh = client.get("/log").text, ITEMS[60]
        assert post(client, "decisions", ITEMS[:50]) == first
        for kind, entries, status, message in [
            ("decisions", [fresh, ITEMS[0] | {"links": 9}], 409, "with other inputs"),
            ("decisions", [fresh, ITEMS[61] | {"links": "many"}], 422, "row 00061, column 'links'"),
            ("decisions", [fresh | {"id": None}], 422, "needs an `id`"),
            ("decisions", [{"id": 7, "links": 1}], 422, "has no key 'size'"),
            ("decisions", [fresh | {"links": [1]}], 422, "items.0.links"),
            ("decisions", [fresh] * 1001, 422, "at most 1000"),
            ("answers", [said | {"label": "spam"}], 409, "has answered 'ham' before"),
            ("answers", [said | {"id": kept}], 409, "is not waiting"),
            ("answers", [said | {"id": "nobody"}], 404, "No item has the id"),
            ("truths", [{"id": kept, "label": "ham"}, {"id": kept, "label": "hamm"}], 422, "Did you mean 'ham'"),
        ]:
            assert message in post(client, kind, entries, status)
        assert client.post("/decisions", content=bytes(MAX_BYTES + 1)).status_code == 413
        assert client.get("/log").text == before and "/answers" in client.get("/openapi.json").json()["paths"]
        with pytest.raises(InputError, match="one writer"):
            Desk(feature_run, tmp_path)


def test_a_team_keeps_its_shares_across_restarts_and_drift_shows(feature_run, tmp_path):
    team = pd.DataFrame({"reviewer": ["rater_a", "rater_b", "rater_c"], "capacity": [0.1, 0.5, 0.8]})
    triage.calibrate(feature_run, out=tmp_path / "team", budget=1.4, review={"team": team, "most": 2, "combine": True})
    for part in (ITEMS[:150], ITEMS[150:300]):
        with serving(tmp_path / "team", tmp_path / "state", audit=0.05) as client:
            for start in range(0, 150, 3):
                post(client, "decisions", part[start : start + 3])
                answer_all(client)
            log, health = pd.read_csv(io.StringIO(client.get("/log").text)), client.get("/health").json()
    load = log["reviewer"].value_counts()[team["reviewer"]].to_numpy()
    assert load[0] > 25 and (load <= 300 * team["capacity"] + 1).all() and log["id"].value_counts().max() == 2
    assert not health["has_drifted"]
    with pytest.raises(InputError, match="another run"):
        Desk(feature_run, tmp_path / "state")
    with serving(feature_run, tmp_path / "drifting") as client:
        post(client, "decisions", [item | {"links": 0.0} for item in ITEMS])
        assert client.get("/health").json()["has_drifted"]


def test_images_come_in_the_request_and_no_path_is_opened(tmp_path):
    folder, vit = samples.galaxy_folder(tmp_path / "galaxies"), samples.save_vision_model(tmp_path / "vit")
    model = {"encoder": str(vit), "image_size": 32, "frozen": True}
    triage.train(
        "galaxy_zoo", tmp_path / "run", data={"path": folder}, model=model, budget=0.5, trainer={"max_epochs": 1}
    )
    files = sorted(folder.glob("*/*.jpg"))
    items = [{"id": file.stem, "GalaxyID": b64encode(file.read_bytes()).decode()} for file in files]
    with serving(tmp_path / "run", tmp_path / "state", audit=0.5) as client:
        for cell in (str(files[0]), files[0].as_uri(), files[0].stem, None):
            assert "send the image itself" in post(client, "decisions", [{"id": "a", "GalaxyID": cell}], 422)
        decisions = pd.DataFrame(post(client, "decisions", items))
        asked = decisions.query("defer == 1")
        post(client, "answers", asked[["id"]].assign(label=asked["prediction"]).to_dict("records"))
        (tmp_path / "log.parquet").write_bytes(client.get("/log").content)
    expected = Predictor(tmp_path / "run").predict(files[0].parent, audit=0.5)
    pd.testing.assert_frame_equal(decisions, expected, check_dtype=False, atol=1e-4)
    assert (
        triage.evaluate(tmp_path / "run", tmp_path / "log.parquet", tmp_path / "out")["test"]["model_disagreement"] == 0
    )


def test_who_may_call(feature_run, tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("TRIAGE_TOKEN", raising=False)
    assert main(["serve", str(feature_run), "--state", str(tmp_path / "state"), "--host", "0.0.0.0"]) == 2
    assert "$TRIAGE_TOKEN" in capsys.readouterr().err and not (tmp_path / "state").exists()
    with serving(feature_run, tmp_path, token="secret", hosts=["testserver"]) as client:
        right = {"Authorization": "Bearer secret"}
        headers = [right, {}, {"Authorization": "Bearer guess"}, right | {"Host": "other.example"}]
        assert [client.get("/log", headers=each).status_code for each in headers] == [200, 401, 401, 400]


def test_nothing_acknowledged_is_lost_or_doubled_by_kills(feature_run, tmp_path):
    decided, answered, numbers = {}, set(), [itertools.count() for _ in range(8)]
    unconfirmed = [None] * 8

    def work(client_number, address):
        with httpx2.Client(base_url=address, trust_env=False) as client, suppress(httpx2.TransportError):
            while True:
                number = unconfirmed[client_number] = unconfirmed[client_number] or next(numbers[client_number]) + 1
                (decision,) = post(client, "decisions", [ITEMS[number % 600] | {"id": f"{client_number}-{number}"}])
                assert decided.setdefault(decision["id"], decision) == decision
                if decision["defer"]:
                    post(client, "answers", [{"id": decision["id"], "label": "ham"}])
                    answered.add(decision["id"])
                unconfirmed[client_number] = None

    command = [sys.executable, "-m", "triage", "serve", feature_run, "--state", tmp_path, "--port", "0"]
    for kills in range(1, 4):
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, ThreadPoolExecutor(8) as pool:
            address = re.search(r"http://[\d.:]+\d", server.stdout.readline())[0]
            clients = [pool.submit(work, number, address) for number in range(8)]
            while len(decided) < 150 * kills and not any(client.done() for client in clients):
                time.sleep(0.01)
            server.kill()
        assert [client.result() for client in clients] == [None] * 8
    with serving(feature_run, tmp_path) as client:
        log = pd.read_csv(io.StringIO(client.get("/log").text), index_col="id")
    assert log.index.is_unique and 450 <= len(decided) <= len(log) <= len(decided) + 8
    assert log.loc[list(decided), "prediction"].tolist() == [each["prediction"] for each in decided.values()]
    assert answered and log.loc[list(answered), "answer"].eq("ham").all()
