import gzip
import json

import numpy as np
import pandas as pd
import pytest

from datamodules import catalog, limits
from datamodules.errors import InputError
from datamodules.files import sheets
from datamodules.files.readers import read_chunks, read_table
from datamodules.module import TriageDataModule
from tests import samples

FRAME = samples.tickets(120)
CSV = FRAME.to_csv(index=False)
HEADER, *LINES = CSV.splitlines(keepends=True)

SAVED_AS = {
    "semicolons.csv": FRAME.to_csv(index=False, sep=";"),
    "decimal_commas.csv": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted_decimal_commas.csv": FRAME.to_csv(index=False, decimal=","),
    "tabs.tsv": FRAME.to_csv(index=False, sep="\t"),
    "byte_order_mark.csv": "\ufeff" + CSV,
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "blank_rows.csv": "\n" + HEADER + ",,,,,,,,\n" + "\n".join(LINES),
    "upper_case.CSV": CSV.upper(),
    "title.csv": "Tickets, spring export\n\n" + CSV,
    "padded_title.csv": "Tickets,,,,,,,,\n" + CSV,
    "joined.csv": HEADER + "".join(LINES[:50]) + HEADER + "".join(LINES[50:]),
    "spaces.csv": CSV.replace(",", ", "),
    "array.json": FRAME.to_json(orient="records"),
    "keyed.json": FRAME.set_index("id").to_json(orient="index"),
    "lines.json": FRAME.to_json(orient="records", lines=True),
    "lines.jsonl": FRAME.to_json(orient="records", lines=True),
}


def everything_learnt_from(path):
    data = TriageDataModule(catalog.load(**samples.feature_columns(path)))
    batch = data.batch(np.arange(len(data.items)))
    return (
        data.items.ids.tolist(),
        [name.lower() for name in data.items.classes],
        [part.tolist() for part in vars(batch).values() if part is not None],
    )


@pytest.fixture
def clean(tmp_path):
    (tmp_path / "clean.csv").write_text(CSV)
    return everything_learnt_from(tmp_path / "clean.csv")


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_saved_another_way_gives_the_same_data(tmp_path, clean, name):
    (tmp_path / name).write_bytes(SAVED_AS[name].encode())
    assert everything_learnt_from(tmp_path / name) == clean


def test_parquet_and_excel_give_the_same_data(tmp_path, clean):
    FRAME.to_parquet(tmp_path / "a.parquet")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"note": ["see the next sheet"]}).to_excel(book, sheet_name="About", index=False)
        FRAME.to_excel(book, sheet_name="Data", index=False, startrow=2)
    assert everything_learnt_from(tmp_path / "a.parquet") == clean
    assert everything_learnt_from(tmp_path / "a.xlsx") == clean


def test_texts_stay_as_typed(tmp_path):
    texts = ["NA", "null", "007", 'two\nlines, "quoted"', "None"]
    pd.DataFrame({"id": range(5), "body": texts}).to_csv(tmp_path / "a.csv", index=False)
    assert read_table(tmp_path / "a.csv", ["body"]).text("body").tolist() == texts


def test_long_integer_ids_with_gaps_are_not_rounded(tmp_path):
    pd.DataFrame({"id": pd.array([2**60 + 1, None], "Int64")}).to_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.jsonl").write_text(json.dumps({"id": 2**60 + 1}) + '\n{"id": null}\n')
    for name in ("a.parquet", "a.jsonl"):
        assert read_table(tmp_path / name).text("id").tolist() == [str(2**60 + 1), ""]


def test_chunks_are_bounded_and_number_rows_as_a_spreadsheet_does(tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_CHUNK_ROWS", 50)
    (tmp_path / "a.csv").write_text("Title\n" + CSV)
    chunks = list(read_chunks(tmp_path / "a.csv", sheets.Layout(["id"])))
    assert max(map(len, chunks)) == 50
    assert [row for chunk in chunks for row in chunk.frame.index] == list(range(3, 123))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"a,b\n", "has no rows"),
        ("a.csv", b"a,b\n1,2\n3,4\n5,6,7\n", "row 4: it has 3 cells"),
        ("a.csv", b'a,b\n1,2\n3,"4\n5,6\n', "quotation mark"),
        ("a.csv", b"a,b\n\x81,2\n\x8d", "is not text in"),
        ("a.csv", b"a,b,c\n1,2,3\n4,5,6\n7,8\n", "row 4: it has 2 cells"),
        ("a.csv.gz", gzip.compress(b"a,b\n1,2\n" * 99, mtime=0)[:-12], "cannot be read"),
        ("a.json", b'[{"a": 1},\n{"a": }]', "row 2"),
        ("a.json", b'{"a": 1}', "array of records"),
        ("a.jsonl", b'{"a": 1}\n[2]\n', "row 2"),
        ("a.parquet", b"junk", "cannot be read"),
        ("a.xlsx", b"junk", "cannot be read"),
        ("a.docx", b"junk", "not a kind of table"),
    ],
)
def test_a_damaged_file_is_refused_with_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name, ["a", "b"])


@pytest.mark.parametrize("limit", ["MAX_TRAINING_BYTES", "MAX_TRAINING_CELLS", "MAX_COLUMNS"])
def test_a_file_past_a_limit_is_refused(tickets, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(InputError, match="limit"):
        read_table(tickets)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".csv.zip"])
def test_any_of_excels_encodings_compressed_or_not(tmp_path, encoding, suffix):
    texts = ["plain"] * 500 + ["café “Zoë” – 5 €"]
    pd.DataFrame({"id": range(501), "body": texts}).to_csv(tmp_path / f"a{suffix}", index=False, encoding=encoding)
    assert read_table(tmp_path / f"a{suffix}", ["id"]).text("body").tolist() == texts


def test_a_column_of_texts_is_not_split_at_their_semicolons(tmp_path):
    (tmp_path / "a.csv").write_text("body\n" + "one; two\n" * 9)
    assert read_table(tmp_path / "a.csv", ["body"]).text("body").tolist() == ["one; two"] * 9


def test_a_header_with_a_blank_cell_still_comes_first(tmp_path):
    (tmp_path / "a.csv").write_text("a,,c\n1,2,3\n4,5,6\n")
    assert read_table(tmp_path / "a.csv").text("c").tolist() == ["3", "6"]


def test_a_shuffled_frames_index_is_no_column(tmp_path):
    FRAME.sample(frac=1, random_state=0).to_parquet(tmp_path / "a.parquet")
    assert read_table(tmp_path / "a.parquet").frame.columns.tolist() == FRAME.columns.tolist()


def test_a_parquet_file_past_the_limit_is_refused_from_its_footer(tmp_path, monkeypatch):
    FRAME.to_parquet(tmp_path / "a.parquet")
    monkeypatch.setattr(limits, "MAX_TRAINING_CELLS", 100)
    monkeypatch.delattr("pyarrow.parquet.ParquetFile.iter_batches")
    with pytest.raises(InputError, match="limit"):
        read_table(tmp_path / "a.parquet")


def test_frames_and_hugging_face_datasets_give_the_same_data(clean):
    from datasets import Dataset

    dataset = Dataset.from_pandas(FRAME).class_encode_column("truth")
    assert everything_learnt_from(FRAME) == everything_learnt_from(dataset) == clean
