"""A system on your own model's probabilities, from arrays, in the manner of scikit-learn."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from datamodules import catalog
from datamodules.config import validate
from datamodules.errors import InputError
from datamodules.files.table import cell_text
from datamodules.inputs.others import complete
from datamodules.items import Items
from triage.config import CostsConfig, ReviewConfig
from triage.decision.held_out import HeldOut, check_size
from triage.serving.model_folder import Bundle, own_predictions
from triage.serving.predictor import Predictor
from triage.serving.tables import read_costs, read_policy

_ITEM, _TRUTH, _GROUP = "__item__", "__truth__", "__group__"


class TriageClassifier:
    """Decides which of a model's predictions go to people. Fit it on items that the model did not train on.

    Args:
        budget: Reviews per item.
        costs: The `--costs.*` settings, such as `{"miss": {"fraud": 10}}`.
        seed: Of the folds, and of the lottery among tied scores.
        review: The `--review.*` settings: `combine`, `choose`, `most` and `team`.

    >>> rng = np.random.default_rng(0)
    >>> p = rng.dirichlet([1, 1], 500)
    >>> truth = (rng.random(500) < p[:, 1]).astype(int)
    >>> system = TriageClassifier(budget=0.3).fit(p, truth, answers=truth)
    >>> system.predict([[0.5, 0.5], [0.01, 0.99]])["defer"].tolist()
    [1, 0]
    """

    def __init__(self, budget: float = 0.2, costs: dict[str, Any] | None = None, seed: int = 0, **review: Any) -> None:
        self.budget, self.seed = budget, seed
        self.costs, self.review = validate(CostsConfig, costs or {}, "costs"), validate(ReviewConfig, review, "review")

    def fit(
        self,
        probabilities: Any,
        truth: Any,
        answers: Any,
        classes: Any = None,
        features: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit the router, and set its threshold.

        Args:
            probabilities: (n, K), as from `predict_proba`.
            truth: (n,) labels.
            answers: What people said: (n,) labels; (n, J) with a column for each reviewer and None or NaN for gaps; or
                a DataFrame of `item` (a position), `reviewer` and `label`.
            classes: The K labels, such as a model's `classes_`. Default: a DataFrame's columns, or the sorted truth's.
            features: (n, d) context for recalibration and routing.
            groups: (n,) items with the same value are not independent.
        """
        if classes is None and isinstance(probabilities, pd.DataFrame):
            classes = [str(name).removeprefix("p_") for name in probabilities.columns]
        elif classes is None:
            classes = np.unique(truth)
            classes = (
                range(np.shape(probabilities)[-1])
                if classes.dtype.kind in "iu" and len(classes) < np.shape(probabilities)[-1]
                else classes
            )
        self.classes_ = [cell_text(name) for name in classes]
        items = self._items(probabilities, truth, answers, features, groups)
        items = items.take(np.flatnonzero(items.is_checked))
        preprocessor = complete(None, items.schema)
        preprocessor.fit(items.inputs, items.schema)
        predictions, outcomes = (
            own_predictions(preprocessor(items.inputs, items.schema)),
            items.outcomes(np.arange(len(items))),
        )
        self._held_out = HeldOut(predictions, outcomes, read_costs(self.costs, self.classes_), seed=self.seed)
        self._bundle = Bundle(None, preprocessor, replace(items.schema, id=None), self.classes_)
        return self.calibrate(self.budget)

    def calibrate(self, budget: float | None = None, target_error: float | None = None) -> Self:
        """Set another budget, or the least that keeps the error under a target with 95% confidence."""
        if not hasattr(self, "_held_out"):
            raise InputError("Call `fit` first.")
        policy = read_policy(
            self.review, (self.review.most if target_error else self.budget) if budget is None else budget
        )
        check_size(len(self._held_out.outcomes), policy)
        self._bundle.system = self._held_out.calibrate(policy, target_error)
        self.budget, self._predictor = self._bundle.system.policy.budget, Predictor(self._bundle)
        return self

    def predict(self, probabilities: Any, features: Any = None, ids: Any = None, **options: Any) -> pd.DataFrame:
        """The columns of `triage predict`. `options` are those of `Predictor.predict`."""
        frame = self._frame(probabilities, features)
        return self._predictor.predict(frame if ids is None else frame.assign(id=np.asarray(ids)), **options)

    def evaluate(
        self, probabilities: Any, truth: Any, answers: Any, features: Any = None, groups: Any = None
    ) -> dict[str, float]:
        """The figures of `metrics.json`, on other items than those of `fit`."""
        items = self._items(probabilities, truth, answers, features, groups)
        items = items.take(np.flatnonzero(items.is_checked))
        return self._predictor.system.evaluate(
            self._predictor.predictions(items), items.outcomes(np.arange(len(items)))
        )

    def save(self, folder: str | Path) -> None:
        """Write a model folder, for `Predictor` and `triage predict`. Its columns are `p_<class>` and the features'."""
        self._bundle.save(Path(folder))

    def _frame(self, probabilities: Any, features: Any) -> pd.DataFrame:
        if not hasattr(self, "classes_"):
            raise InputError("Call `fit` first.")
        names = [f"p_{name}" for name in self.classes_]
        if isinstance(probabilities, pd.DataFrame):
            found = probabilities.rename(columns=lambda name: f"p_{str(name).removeprefix('p_')}")
            probabilities = found[names] if set(names) == set(found.columns) else probabilities
        if np.shape(probabilities)[1:] != (len(names),):
            raise InputError(
                f"The probabilities have the shape {np.shape(probabilities)}, but there are {len(names)} classes."
            )
        frame = pd.DataFrame(np.asarray(probabilities), columns=names)
        return frame if features is None else frame.join(_columns(features, len(frame), "features", "x"))

    def _items(self, probabilities: Any, truth: Any, answers: Any, features: Any, groups: Any) -> Items:
        frame = self._frame(probabilities, features)
        settings: dict[str, Any] = {
            "probabilities": list(frame.columns[: len(self.classes_)]),
            "features": list(frame.columns[len(self.classes_) :]),
        }
        frame[_ITEM], frame[_TRUTH] = frame.index, _columns(truth, len(frame), "labels").iloc[:, 0]
        if groups is not None:
            frame[_GROUP], settings["group"] = _columns(groups, len(frame), "groups").iloc[:, 0], _GROUP
        if not (isinstance(answers, pd.DataFrame) and {"item", "reviewer", "label"} <= set(answers.columns)):
            wide = _columns(answers, len(frame), "answers").astype(object).rename_axis("item").reset_index()
            answers = wide.melt("item", var_name="reviewer", value_name="label")
        settings |= {
            "annotations": answers,
            "annotation_columns": ["item", "reviewer", "label"],
            "classes": self.classes_,
        }
        return catalog.load(frame, id=_ITEM, label=_TRUTH, **settings)


def _columns(values: Any, rows: int, what: str, prefix: str = "") -> pd.DataFrame:
    frame = pd.DataFrame(values).reset_index(drop=True)
    if len(frame) != rows:
        raise InputError(f"There are {len(frame):,} rows of {what} for {rows:,} rows of probabilities.")
    return frame.rename(columns=lambda name: name if isinstance(name, str) else f"{prefix}{name}")
