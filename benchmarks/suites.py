"""Every benchmark by name."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks import long_texts, mediation, prediction, reviewers, training, workflows
from benchmarks.bench import Bench, Row
from datamodules.files.storage import cache_folder
from triage.workflows.trainer import lightning_session

SUITES = {
    "text_training": training.texts,
    "ngrams": training.ngrams,
    "image_training": training.images,
    "tables": training.tables,
    "prediction": prediction.texts,
    "long_texts": long_texts.time_long_texts,
    "service": prediction.service,
    "commands": workflows.commands,
    "assignment": workflows.assignment,
    "startup": workflows.startup,
    "gp": mediation.gp,
    "dropout": mediation.dropout,
    "live": mediation.live,
    "policies": reviewers.policies,
    "team": reviewers.team,
}


def run_suite(name: str, data: Path | None, scale: float) -> list[Row]:
    """With a cache that holds the downloads, and nothing decoded or embedded."""
    with TemporaryDirectory() as scratch, lightning_session():
        if (downloads := cache_folder() / "downloads").is_dir():
            Path(scratch, "downloads").symlink_to(downloads.absolute())
        with patch.dict(os.environ, TRIAGE_CACHE=scratch):
            return list(SUITES[name](Bench(Path(scratch), data, scale)))
