"""`triage predict`."""

from pathlib import Path
from typing import Any

from triage.serving.predictor import Predictor, Summary


def run(folder: str | Path, source: Any, out: str | Path, device: str | None, options: dict[str, Any]) -> Summary:
    predictor = Predictor(folder, device)
    summary, system = predictor.predict_file(source, out, **options), predictor.system
    print(
        f"Deferred {summary.deferred:,} of {summary.items:,} items ({summary.deferred / summary.items:.1%}; "
        f"the budget is {system.policy.budget:.1%}). Wrote {out}."
    )
    if summary.has_drifted:
        print(
            f"The data seems to have drifted: {summary.above_threshold / summary.items:.1%} of it is above the "
            f"threshold, against {summary.usual_share:.1%} of the held-out items. The budget holds "
            "only on like data. Calibrate on recent items, or cap the file with --max_deferred."
        )
    return summary
