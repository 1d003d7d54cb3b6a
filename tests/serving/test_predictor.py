import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import triage
from datamodules.files import sheets
from tests import samples
from triage import InputError, Predictor
from triage.cli import main

NEW = samples.tickets(300, seed=2)[["id", "body", "links", "size", "channel"]]


@pytest.fixture
def predict(feature_run, tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_CHUNK_ROWS", 64)

    def run_command(frame, *options, out="out.csv"):
        frame.to_csv(tmp_path / "new.csv", index=False)
        return main(["predict", str(feature_run), str(tmp_path / "new.csv"), "--out", str(tmp_path / out), *options])

    return run_command


@pytest.mark.parametrize("run", ["feature_run", "text_run"])
def test_the_model_folder_alone_repeats_the_runs_test_decisions(run, request, tickets, tmp_path):
    run = request.getfixturevalue(run)
    shutil.copytree(run / "model", tmp_path / "moved")
    Predictor(tmp_path / "moved").predict_file(tickets, tmp_path / "out.csv")
    expected = samples.read_decisions(run / "test_predictions.csv").set_index("id")
    assert 0 < expected["defer"].mean() < 1
    found = samples.read_decisions(tmp_path / "out.csv").set_index("id")
    pd.testing.assert_frame_equal(found.loc[expected.index], expected, atol=1e-5)


def test_an_item_is_decided_alike_alone_and_in_company(text_run):
    predictor, texts = Predictor(text_run), NEW["body"][:20].tolist()
    alone = pd.concat([predictor.predict([text]) for text in texts], ignore_index=True)
    pd.testing.assert_frame_equal(alone.drop(columns="id"), predictor.predict(texts).drop(columns="id"), atol=1e-5)


def test_order_and_ids_are_kept(predict, tmp_path, capsys):
    assert predict(NEW[::-1]) == 0
    decisions = samples.read_decisions(tmp_path / "out.csv")
    assert decisions.columns.tolist() == ["id", "prediction", "defer", "score", "p_ham", "p_spam"]
    assert decisions["id"].tolist() == NEW["id"][::-1].tolist()
    printed = capsys.readouterr().out
    assert f"Deferred {decisions['defer'].sum()} of 300" in printed
    assert "drifted" not in printed


def test_drift_is_reported_and_a_cap_keeps_the_highest_scores(predict, tmp_path, capsys):
    assert predict(NEW.assign(links=NEW["links"] / 20), "--max_deferred", "7") == 0
    assert "drifted" in capsys.readouterr().out
    decisions = samples.read_decisions(tmp_path / "out.csv")
    assert set(decisions.query("defer == 1")["id"]) == set(decisions.nlargest(7, "score")["id"])


def test_a_late_failure_leaves_no_file(predict, tmp_path, capsys):
    assert predict(NEW.assign(links=[*NEW["links"][:-1], "many"])) == 2
    assert "row 301, column 'links': 'many'" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["new.csv"]


def test_the_input_is_never_overwritten(predict, tmp_path):
    assert predict(NEW, out="new.csv") == 2
    assert (tmp_path / "new.csv").read_text() == NEW.to_csv(index=False)


def test_an_id_cannot_run_as_a_formula(predict, tmp_path):
    predict(NEW[:5].assign(id=["=1+1", "@SUM(A1)", "-7", 'a,"b"', "-A1"]))
    assert samples.read_decisions(tmp_path / "out.csv")["id"].tolist() == ["'=1+1", "'@SUM(A1)", "-7", 'a,"b"', "'-A1"]


def test_a_damaged_or_newer_folder_is_refused(feature_run, tmp_path):
    folder = shutil.copytree(feature_run / "model", tmp_path / "model")
    (folder / "weights.safetensors").write_bytes(b"")
    with pytest.raises(InputError, match="damaged"):
        Predictor(folder)
    (folder / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="newer"):
        Predictor(folder)


def test_prediction_does_not_import_lightning(text_run):
    code = "import sys, triage; triage.Predictor(sys.argv[1]).predict(['cheap']); print('lightning' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, text_run], text=True) == "False\n"


def test_an_output_is_replaced_only_while_nobody_has_changed_it(predict, tmp_path):
    assert [predict(NEW), predict(NEW[:9])] == [0, 0]
    (tmp_path / "out.csv").write_text(changed := (tmp_path / "out.csv").read_text().replace("ham,0", "spam,0", 1))
    assert predict(NEW) == 2
    assert (tmp_path / "out.csv").read_text() == changed


@pytest.mark.parametrize("change", [{"links": None}, {"channel": "fax"}])
def test_a_column_far_emptier_or_stranger_than_in_training_stops_a_file_but_not_a_record(feature_run, change):
    with pytest.raises(InputError, match=f"column '{next(iter(change))}': 300 of 300 values are empty"):
        Predictor(feature_run).predict(NEW.assign(**change))
    assert len(Predictor(feature_run).predict(NEW[:1].assign(**change))) == 1


def test_every_row_keeps_its_place(text_run, feature_run, tmp_path):
    (tmp_path / "texts.csv").write_text('body\nlunch\n""\n\nbody\nprize\n\n')
    (tmp_path / "gaps.csv").write_text("links,size,channel\n-3,1,web\n,,\n3,1,web\n")
    with pytest.warns(UserWarning, match="has no column 'id'"):
        texts, gaps = (
            Predictor(text_run).predict(tmp_path / "texts.csv"),
            Predictor(feature_run).predict(tmp_path / "gaps.csv"),
        )
    assert texts["score"].tolist() == pytest.approx(
        Predictor(text_run).predict(["lunch", "", "", "body", "prize"])["score"].tolist()
    )
    assert gaps["id"].tolist() == ["0", "1", "2"]


def test_records(text_run, feature_run):
    assert Predictor(text_run).predict({"body": "cheap"}).equals(Predictor(text_run).predict(["cheap"]))
    with pytest.raises(InputError, match="Record 1 has no key 'body'"):
        Predictor(text_run).predict([{"body": "cheap"}, {"text": "cheap"}])
    with pytest.raises(InputError, match="Record 1 has no key 'links'"):
        Predictor(feature_run).predict(
            [{"links": 1, "size": 1, "channel": "web"}, {"lniks": 1, "size": 1, "channel": "web"}]
        )


def test_values_are_read_as_in_training_however_they_are_spelled(tmp_path):
    frame = samples.tickets().assign(
        paid=lambda f: f["links"] > 0, size=lambda f: f["size"].map("{:.2f} €".format, "ignore").str.replace(".", ",")
    )
    triage.train(
        "table",
        tmp_path,
        data=samples.feature_columns(frame) | {"features": ["paid", "size"]},
        trainer={"max_epochs": 1},
    )
    records = [(True, "1.200,00 €"), ("yes", "1.200"), (1, "1200")]
    assert len({Predictor(tmp_path).predict([record])["score"].item() for record in records}) == 1
