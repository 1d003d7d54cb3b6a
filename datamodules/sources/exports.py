"""The records that annotation tools put in a cell: Label Studio's, Zooniverse's, and plain ones."""

from typing import Any, NamedTuple

from datamodules.files.table import cell_text, fold

_LABEL_KEYS = ("label", "answer", "value", "choice", "decision", "verdict", "class")
_REVIEWER_KEYS = ("reviewer", "annotator", "worker", "rater", "user", "annotator id", "worker id", "user id")


class Answer(NamedTuple):
    label: str
    reviewer: str = ""
    question: str = ""


def answers_in(entry: Any) -> list[Answer]:
    """Of one entry of a cell's list. Raises ValueError for a record that holds no single label."""
    if not isinstance(entry, dict):
        return [Answer(_single(entry))]
    if "result" in entry:
        return _label_studio(entry)
    if "task" in entry and "value" in entry:
        return [Answer(_single(entry["value"]), question=cell_text(entry["task"]))]
    fields = {fold(key): value for key, value in entry.items()}
    label, reviewer = (next((key for key in keys if key in fields), "") for keys in (_LABEL_KEYS, _REVIEWER_KEYS))
    if not label:
        raise ValueError(f"holds records with none of the fields {', '.join(_LABEL_KEYS)}.")
    return [Answer(_single(fields[label]), cell_text(fields.get(reviewer)))]


def _label_studio(annotation: dict[str, Any]) -> list[Answer]:
    if annotation.get("was_cancelled"):
        return []
    who = annotation.get("completed_by")
    reviewer = cell_text(who.get("email") or who.get("id") if isinstance(who, dict) else who)
    return [
        Answer(_single(result["value"][kind]), reviewer, cell_text(result.get("from_name")))
        for result in annotation["result"] or ()
        for kind in ("choices", "rating", "number")
        if kind in result.get("value", ())
    ]


def _single(value: Any) -> str:
    """A choice may come as a list of one. Several stay JSON, and are refused if their question is the one wanted."""
    if isinstance(value, list) and len(value) <= 1:
        return _single(value[0]) if value else ""
    return cell_text(value).strip()
