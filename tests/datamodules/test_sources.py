import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest

from datamodules import catalog
from datamodules.errors import InputError
from datamodules.files.storage import cache_folder
from datamodules.files.values import numbers
from datamodules.sources import environments, hatespeech
from tests import samples

TWEETS = ',count,hate_speech,offensive_language,neither,class,tweet\n0,3,0,0,3,2,hello\n4,4,3,1,0,0,"two\nlines"\n'


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The address under which `tmp_path` is served."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def test_hatespeech_downloads_once(tmp_path, server, monkeypatch):
    (tmp_path / "tweets.csv").write_text(TWEETS)
    monkeypatch.setattr(hatespeech, "URL", f"{server}/tweets.csv")
    monkeypatch.setattr(hatespeech, "SHA256", hashlib.sha256(TWEETS.encode()).hexdigest())
    catalog.load("hatespeech")
    (tmp_path / "tweets.csv").unlink()
    items = catalog.load("hatespeech")
    assert (items.ids.tolist(), items.label.tolist(), items.human_error.tolist()) == (["0", "4"], [2, 0], [0, 0.25])


@pytest.mark.parametrize(("name", "message"), [("altered.csv", "checksum"), ("absent.csv", "Could not download")])
def test_a_bad_download_is_not_kept(tmp_path, server, monkeypatch, name, message):
    (tmp_path / "altered.csv").write_text(TWEETS)
    monkeypatch.setattr(hatespeech, "URL", f"{server}/{name}")
    with pytest.raises(InputError, match=message):
        catalog.load("hatespeech")
    assert [path for path in cache_folder().rglob(f"*{name}*") if path.suffix != ".lock"] == []


def test_galaxy_zoo_from_a_folder_and_from_zip_files(tmp_path):
    folder = samples.galaxy_folder(tmp_path / "plain", count=5)
    for name in ("images_training_rev1", "training_solutions_rev1.csv"):
        shutil.make_archive(tmp_path / "zipped" / name.removesuffix(".csv"), "zip", folder, name)
    shutil.make_archive(tmp_path / "everything", "zip", tmp_path / "zipped")
    shares = pd.read_csv(folder / "training_solutions_rev1.csv")
    for path in (folder, tmp_path / "zipped", tmp_path / "everything.zip"):
        items = catalog.load("galaxy_zoo", path=path)
        assert items.classes == ["early_type", "spiral"]
        np.testing.assert_allclose(items.target.toarray()[:, 0], shares["Class1.1"] / 0.8, rtol=1e-6)
        assert (items.inputs.path.parent / items.schema.image_pattern.format(items.ids[4])).is_file()


@pytest.mark.parametrize(
    ("name", "advice"),
    [("galaxy_zoo", "kaggle.com"), ("lunar_lander", "record_lunar_lander"), ("alzheimers", "licence")],
)
def test_data_that_cannot_be_downloaded_says_how_to_get_it(name, advice):
    with pytest.raises(InputError, match=advice):
        catalog.load(name)


@pytest.mark.parametrize("cell", ["1.5,", '"1.5",', "1,5;"])
def test_high_energy_is_balanced(tmp_path, cell):
    (tmp_path / "magic04.data").write_text("".join(cell * 10 + f"{label}\n" for label in "ggggghh"))
    items = catalog.load("high_energy", path=tmp_path)
    assert (items.label.tolist(), numbers(items.inputs, "dist").tolist()) == ([0, 0, 1, 1], [1.5] * 4)


def test_motion_capture_ignores_the_markers_order_and_the_row_of_zeros(tmp_path, server, monkeypatch):
    header = ["Class", "User", *(f"{axis}{marker}" for marker in range(12) for axis in "XYZ")]
    rows = [header, ["0"] * 38, [*"11123456", *"?" * 30], [*"21456123", *"?" * 30]]
    (tmp_path / "Postures.csv").write_text("\n".join(map(",".join, rows)))
    shutil.make_archive(tmp_path / "Postures", "zip", tmp_path, "Postures.csv")
    monkeypatch.setattr(environments, "POSTURES_URL", f"{server}/Postures.zip")
    items = catalog.load("motion_capture")
    first, second = items.inputs.frame.to_numpy().tolist()
    assert (items.classes, first[:5], first[-1]) == (["1", "2"], [1, 1.75, 2.5, 3.25, 4], 2)
    assert first == second


def test_lunar_lander_leaves_out_what_is_not_state(tmp_path):
    columns = dict.fromkeys(["episode", "step", *environments.LANDER_FEATURES, "reward"], 0.5)
    pd.DataFrame(columns | {"action": [0, 3]}).to_csv(tmp_path / "rollouts.csv", index=False)
    assert catalog.load("lunar_lander", path=tmp_path).schema.columns == environments.LANDER_FEATURES


def test_alzheimers_reads_changed_diagnoses_and_groups_by_patient(tmp_path):
    visits = {"RID": [1, 1, 2, 2, 3], "DX": ["NL", "NL to MCI", "MCI to Dementia", "", "CN"], "DX_bl": "CN"}
    pd.DataFrame(visits | dict.fromkeys(environments.ADNI_FEATURES.split(), 1)).to_csv(tmp_path / "ADNIMERGE.csv")
    items = catalog.load("alzheimers", path=tmp_path)
    assert [items.classes[label] for label in items.label] == ["CN", "MCI", "Dementia", "CN"]
    assert items.groups.tolist() == [0, 0, 1, 2]
    assert "DX_bl" not in items.schema.columns


def test_cystic_fibrosis_takes_the_licensees_columns(tmp_path):
    (tmp_path / "cf.csv").write_text("patient,fev,gold\n1,80,1\n2,40,3\n")
    with pytest.raises(InputError, match="no public layout"):
        catalog.load("cystic_fibrosis", path=tmp_path / "cf.csv")
    assert catalog.load("cystic_fibrosis", path=tmp_path / "cf.csv", label="gold", features="fev").classes == ["1", "3"]


@pytest.mark.parametrize(("name", "size", "human_error"), [("hatespeech", 24_783, 0.095), ("galaxy_zoo", 2500, 0.236)])
def test_real_humans_err_as_often_as_is_known(real_data, name, size, human_error):
    items = catalog.load(name, path=real_data / name)
    assert len(items) >= size
    assert items.human_error[:size].mean() == pytest.approx(human_error, abs=1e-3)


def test_the_presets_read_what_the_table_reader_does(real_data):
    tweets = real_data / "hatespeech" / "labeled_data.csv"
    as_table = catalog.load(path=tweets, text="tweet", votes=hatespeech.CLASSES)
    assert as_table.digest() == catalog.load("hatespeech", path=tweets).digest()


def test_rte_is_the_same_from_long_and_wide_files(real_data):
    folder = real_data / "rte_crowd"
    common = {"id": "item_id", "text": ["text", "hypothesis"], "label": "gold"}
    long = catalog.load(path=folder / "items.csv", annotations=folder / "annotations.csv", **common)
    wide = catalog.load(path=folder / "wide.csv", human="w*", **common)
    assert long.digest() == wide.digest()
    assert long.human_error.mean() == pytest.approx(0.271, abs=5e-4)
