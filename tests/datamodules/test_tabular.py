import tracemalloc

import numpy as np
import pandas as pd
import pytest

from datamodules import catalog
from datamodules.errors import InputError
from datamodules.module import TriageDataModule
from datamodules.splits import split
from tests import samples

WIDE = "id,x,truth,ann,bob\n01,1,Spam,spam, SPAM\n02,2,ham,spam,ham\n03,3,Spam,,ham\n04,4,ham,,\n"


@pytest.fixture
def load(tmp_path):
    def write_and_load(text, **columns):
        (tmp_path / "a.csv").write_text(text)
        return catalog.load(path=tmp_path / "a.csv", **columns)

    return write_and_load


def test_reviewer_columns(load):
    items = load(WIDE, label="truth", human=["ann", "bob"])
    assert items.ids.tolist() == ["01", "02", "03", "04"]
    assert items.classes == ["ham", "Spam"]
    assert items.schema.columns == ["x"]
    np.testing.assert_array_equal(items.human_error, [0, 0.5, 1, np.nan])
    assert items.target.toarray().tolist() == [[0, 1], [0.5, 0.5], [0, 1], [1, 0]]
    assert items.reviewers().to_numpy().tolist() == [["ann", 2, 0.5], ["bob", 3, pytest.approx(2 / 3)]]


def test_a_long_file_equals_the_wide_one(load, tmp_path):
    (tmp_path / "long.csv").write_text("item,who,said\n03,bob,ham\n01,ann,spam\n02,bob,ham\n02,ann,spam\n01,bob,spam\n")
    wide = load(WIDE, label="truth", human=["ann", "bob"])
    long = load(WIDE, label="truth", features="x", annotations=tmp_path / "long.csv")
    assert long.digest() == wide.digest()
    assert long.reviewers().equals(wide.reviewers())


def test_one_decision_column_with_a_reviewer_column(load):
    items = load("x,y,said,who\n1,a,a,ann\n2,b,a,ann\n3,b,b,bob\n", label="y", human="said", reviewer="who")
    assert items.schema.columns == ["x"]
    assert items.reviewers().to_numpy().tolist() == [["ann", 2, 0.5], ["bob", 1, 1]]


@pytest.mark.parametrize("rows", ["1,3,1\n2,0,5\n", "1,0.75,0.25\n2,0,1\n", "1,75,25\n2,,100\n"])
def test_counts_and_shares_give_the_majority_as_truth(load, rows):
    items = load("x,no,yes\n" + rows, votes=["no", "yes"])
    assert (items.label.tolist(), items.human_error.tolist()) == ([0, 1], [0.25, 0])


def test_vote_columns_are_matched_to_labels_by_name(load):
    items = load("x,y,votes_spam,votes_ham\n1,ham,1,3\n2,spam,2,0\n", label="y", votes=["votes_*"])
    assert (items.classes, items.human_error.tolist()) == (["spam", "ham"], [0.25, 0])


def test_numbered_labels_against_the_votes_are_refused(load):
    with pytest.raises(InputError, match="order of the labels"):
        load("x,y,p,q\n1,0,0,3\n2,1,3,0\n", label="y", votes=["p", "q"])


def test_one_and_one_point_zero_are_one_label(load):
    items = load("x,y,h\n1,1,1.0\n2,10,2\n3,2,2.00\n", label="y", human="h")
    assert (items.classes, items.human_error.tolist()) == (["1", "2", "10"], [0, 1, 0])


def test_without_truth_a_lone_decision_trains_but_is_not_scored(load):
    items = load("x,a,b\n1,p,p\n2,q,\n3,,\n", human=["a", "b"])
    assert (items.label.tolist(), items.reading.unlabelled) == ([0, 1], 1)
    np.testing.assert_array_equal(items.human_error, [0, np.nan])


def test_regression_scores_the_humans_squared_error(load):
    items = load("x,y,a,b\n1,1.5,2.5,1.5\n2,4,,1\n3,2,,\n", label="y", human=["a", "b"], task="regression")
    np.testing.assert_array_equal(items.human_error, [0.5, 9, np.nan])


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        (WIDE, {"label": "truht", "human": "ann"}, r"a\.csv has no column 'truht'. Did you mean 'truth'"),
        (WIDE, {"human": "ann"}, "perfect by definition"),
        (WIDE, {"label": "truth", "human": "truth"}, "both the truth and"),
        (WIDE, {"label": "truth", "human": "ann", "features": ["x", "ann"]}, "cannot be an input"),
        (WIDE, {"label": "truth", "human": "ann", "votes": "bob"}, "only one of"),
        (WIDE + "05,5,ham,hamm,\n", {"label": "truth", "human": "ann"}, "row 6, column 'ann': 'hamm' is not a class"),
        (WIDE + "02,5,ham,ham,\n", {"label": "truth", "human": "ann"}, "row 6, column 'id': '02' is the id of an"),
        ("x,p,q\n1,-1,3\n", {"votes": ["p", "q"]}, "negative"),
    ],
)
def test_mistakes_are_named(load, text, columns, message):
    with pytest.raises(InputError, match=message):
        load(text, **columns)


def test_split_and_group_columns_are_no_features(load):
    frame = samples.tickets().drop(columns="body").assign(part="train", author=np.arange(600) // 4)
    items = load(frame.to_csv(), label="truth", human="rater_*", split="part", group="author")
    assert items.schema.columns == ["links", "size", "channel"]


def test_a_pattern_ignores_case_and_spacing_as_a_name_does(load):
    items = load("x,truth,Rater A,rater-b\n1,a,a,b\n2,b,b,b\n", label="truth", human="rater_*")
    assert items.reviewers()["reviewer"].tolist() == ["Rater A", "rater-b"]


@pytest.mark.parametrize(("labels", "classes"), [("1-2?", ["1", "2"]), ("+-+-", ["+", "-"])])
def test_a_dash_is_a_gap_among_numbers_and_a_class_among_words(tmp_path, labels, classes):
    (tmp_path / "a.csv").write_text("x,truth\n" + "".join(f"0,{label}\n" for label in labels))
    assert catalog.load(path=tmp_path / "a.csv", label="truth").classes == classes


def test_an_empty_truth_column_is_named(tmp_path):
    (tmp_path / "a.csv").write_text("x,truth\n1,\n2,\n")
    with pytest.raises(InputError, match="has a label"):
        catalog.load(path=tmp_path / "a.csv", label="truth")


@pytest.mark.parametrize("gap", ["", "NA", "NULL", "#N/A", "-"])
def test_a_missing_truth_is_no_class_and_its_item_only_trains(gap):
    frame = samples.tickets()
    frame.loc[30:, "truth"] = gap
    items = catalog.load(**samples.feature_columns(frame))
    splits = split(items, 0)
    assert (items.classes, len(items), np.isfinite(items.human_error).sum()) == (["ham", "spam"], 600, 30)
    assert max(np.r_[splits.held_out, splits.test]) < 30 and set(range(30, 600)) < set(splits.train)


@pytest.mark.parametrize(
    "codes", [["1.1", "1.2", "1.10", "1.20"], [f"{250 + 37 * k}.{k}" for k in range(11)] + ["250.01"]]
)
def test_codes_stay_apart_and_are_classes(codes):
    assert len(
        catalog.load(pd.DataFrame({"x": np.arange(20 * len(codes)) / 7, "y": codes * 20}), label="y").classes
    ) == len(codes)


def test_cannot_tell_is_a_miss_and_no_class(load):
    text = "x,y,a,b\n1,p,p,Cannot tell\n2,q,q,dunno\n"
    with pytest.raises(InputError, match="'dunno' is not a class.*--data.abstain"):
        load(text, label="y", human=["a", "b"])
    items = load(text, label="y", human=["a", "b"], abstain="dunno")
    assert (items.classes, items.human_error.tolist()) == (["p", "q"], [0.5, 0.5])


def test_a_tie_is_shared_and_favours_neither_reviewer(load):
    items = load("x,a,b\n1,p,q\n2,p,q\n3,q,q\n4,p,p\n", human=["a", "b"])
    assert items.truth.toarray().tolist() == [[0.5, 0.5], [0.5, 0.5], [0, 1], [1, 0]]
    assert items.reviewers()["accuracy"].tolist() == [0.75, 0.75]


def test_votes_stay_sparse():
    rows = 20_000
    frame = pd.DataFrame({"x": np.arange(rows) / 7, "y": np.arange(rows) % 1000, "said": np.arange(rows) % 1000})
    tracemalloc.start()
    TriageDataModule(catalog.load(frame, label="y", human="said"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows * 1000


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("0.5,0.6", "row 3: its probabilities sum to 1.1"),
        ("-0.1,1.1", "'-0.1' is not a probability"),
        (",1", "is not a prob"),
    ],
)
def test_bad_probabilities_are_named(load, cells, message):
    with pytest.raises(InputError, match=message):
        load(f"y,p_a,p_b\na,1,0\nb,{cells}\n", label="y", probabilities="p_*")


def test_probabilities_are_matched_to_classes_by_name(load):
    assert load("y,p_b,p_a\na,0,1\nb,1,0\n", label="y", probabilities="p_*").schema.columns == ["p_a", "p_b"]
    with pytest.raises(InputError, match="names the class 'b'"):
        load("y,p_a,p_c\na,0,1\nb,1,0\n", label="y", probabilities="p_*")
