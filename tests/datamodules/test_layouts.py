"""The same decisions, laid out as people and their tools do, give the same figures."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import triage

TEXT = {"text": "text"}


def decisions(seed):
    rng = np.random.default_rng(seed)
    rows = [
        (f"k{item}", f"note {item}, about it", f"w{who}", rng.choice(["keep", "drop", "ask"], p=[0.5, 0.4, 0.1]))
        for item in range(30)
        for who in rng.permutation(5)[: rng.integers(2, 5)]
    ]
    return pd.DataFrame(rows, columns=["id", "text", "who", "said"])


def by_item(long):
    return long.groupby(["id", "text"], sort=False)[["who", "said"]].agg(list).reset_index()


def wide(long, folder):
    return {"path": long.pivot(index=["id", "text"], columns="who", values="said"), "human": "w?"}


def annotations(long, folder, header=True):
    long[["id", "who", "said"]].to_csv(folder / "long.tsv", sep="\t", index=False, header=header)
    return {"path": by_item(long)[["id", "text"]], "annotations": folder / "long.tsv"}


def headerless(long, folder):
    return annotations(long, folder, header=False)


def row_per_decision(long, folder):
    return {"path": long, "human": "said", "reviewer": "who"}


def row_per_decision_without_ids(long, folder):
    return row_per_decision(long.drop(columns="id"), folder)


def its_own_annotations(long, folder):
    long.drop(columns="id").to_csv(path := folder / "a.csv", index=False)
    return {"path": path, "annotations": path}


def json_lists(long, folder):
    records = [{"data": {"text": r.text}, "crowd": {"who": r.who, "said": r.said}} for r in by_item(long).itertuples()]
    (folder / "a.json").write_text(json.dumps(records))
    return {"path": folder / "a.json", "text": "data.text", "human": "crowd.said", "reviewer": "crowd.who"}


def lists_saved_by_pandas(long, folder):
    by_item(long.astype(object).map(str)).to_csv(folder / "a.csv", index=False)
    return {"path": folder / "a.csv", "human": "said", "reviewer": "who"}


def joined_by_commas(long, folder):
    items = by_item(long)
    return row_per_decision(items.assign(who=items["who"].str.join(","), said=items["said"].str.join(", ")), folder)


def mturk(long, folder):
    body = long.assign(seconds=range(len(long))).to_csv(index=False, header=False)
    (folder / "a.csv").write_text("HITId,Input.text,WorkerId,Answer.label,WorkTime,Approve,Reject\n" + body)
    return {
        "path": folder / "a.csv",
        "id": "HITId",
        "text": "Input.text",
        "human": "Answer.label",
        "reviewer": "WorkerId",
    }


def label_studio(long, folder):
    def annotation(who, said, cancelled=False):
        result = [{"from_name": "topic", "type": "choices", "value": {"choices": [said]}}]
        return {"completed_by": who, "was_cancelled": cancelled, "result": result}

    tasks = [
        {
            "id": r.id,
            "data": {"text": r.text},
            "annotations": [*map(annotation, r.who, r.said), annotation("x", "ask", True)],
        }
        for r in by_item(long).itertuples()
    ]
    (folder / "a.json").write_text(json.dumps(tasks))
    return {"path": folder / "a.json", "text": "data.text", "human": "annotations"}


def zooniverse(long, folder):
    cells = [json.dumps([{"task": "T0", "value": said}, {"task": "T1", "value": ["x", "y"]}]) for said in long["said"]]
    export = pd.DataFrame({"user_name": long["who"], "annotations": cells, "subject_ids": long["id"]})
    export.to_csv(folder / "export.csv", index=False)
    columns = {"annotation_columns": ["subject_ids", "user_name", "annotations"], "question": "T0"}
    return {"path": by_item(long)[["id", "text"]], "annotations": folder / "export.csv"} | columns


def nested_counts(long, folder):
    lines = [json.dumps({"text": r.text, "counts": Counter(r.said)}) for r in by_item(long).itertuples()]
    (folder / "a.jsonl").write_text("\n".join(lines))
    return {"path": folder / "a.jsonl", "votes": "counts.*"}


LAYOUTS = [wide, annotations, headerless, row_per_decision, row_per_decision_without_ids, its_own_annotations]
LAYOUTS += [json_lists, lists_saved_by_pandas, joined_by_commas, mturk, label_studio, zooniverse, nested_counts]


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=5)
@given(seed=st.integers(0, 10**6), names=st.permutations(["a", "m", "z"]))
def test_layout_order_and_names_leave_the_figures_unchanged(layout, seed, names, tmp_path_factory):
    long = decisions(seed)
    counts = pd.crosstab(long["id"], long["said"])
    changed = long.sample(frac=1, random_state=seed).replace(dict(zip(["keep", "drop", "ask"], names, strict=True)))
    found = triage.inspect(data=TEXT | layout(changed, tmp_path_factory.mktemp("layout")))
    assert [found[name] for name in ("items", "decisions", "ties", "human_error")] == pytest.approx(
        [
            30,
            len(long),
            (counts.eq(counts.max(axis=1), axis=0).sum(axis=1) > 1).sum(),
            1 - (counts.max(axis=1) / counts.sum(axis=1)).mean(),
        ]
    )
    assert sorted(found["classes"]) == sorted(set(changed["said"]))
    if layout is not nested_counts:
        assert found["by_reviewer"] == triage.inspect(data=TEXT | wide(long, None))["by_reviewer"]


def test_several_questions_need_a_choice(tmp_path):
    with pytest.raises(triage.InputError, match="--data.question: T0, T1"):
        triage.load(**TEXT | zooniverse(decisions(0), tmp_path) | {"question": None})


def test_a_label_may_hold_a_comma():
    long = decisions(0).replace({"keep": "yes, keep", "drop": "no, drop"})
    assert triage.load(**TEXT | row_per_decision(long, None)).classes == ["ask", "no, drop", "yes, keep"]


def test_inspect_lists_what_train_would_refuse(tmp_path, capsys):
    decisions(0).to_csv(tmp_path / "a.csv", index=False)
    found = triage.inspect("table", tmp_path / "found.json", data={"path": tmp_path / "a.csv", "label": "truht"})
    assert "has no column 'truht'" in found["problems"][0] in capsys.readouterr().out
    assert found["columns"]["said"] == {"role": "unused", "type": "category"}
    assert json.loads((tmp_path / "found.json").read_text()) == found
    with pytest.raises(triage.InputError, match="not an earlier output"):
        triage.inspect("table", tmp_path / "a.csv", data={"path": tmp_path / "a.csv"})
