"""The tables on which Jarrett et al. test mediation. They hold an expert's labels and no front-line human."""

import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from datamodules import tabular
from datamodules.config import DataConfig
from datamodules.errors import InputError
from datamodules.files.readers import read_table
from datamodules.files.storage import download
from datamodules.files.table import Table
from datamodules.files.values import numbers
from datamodules.items import Items
from datamodules.sources.locate import locate

MAGIC_URL = "https://archive.ics.uci.edu/ml/machine-learning-databases/magic/magic04.data"
MAGIC_SHA256 = "e9314b7ebd4b4b59a3b3d65f7316663963777b16a46786877651dbbaa640b36a"
MAGIC_COLUMNS = "length width size conc conc1 asym m3long m3trans alpha dist class"
POSTURES_URL = "https://archive.ics.uci.edu/ml/machine-learning-databases/00405/Postures.zip"
LANDER_FEATURES = ["x", "y", "vx", "vy", "angle", "angular_velocity", "left_contact", "right_contact"]
ADNI_FEATURES = (
    "AGE PTGENDER PTEDUCAT APOE4 CDRSB ADAS11 ADAS13 MMSE RAVLT_immediate FAQ "
    "Ventricles Hippocampus WholeBrain Entorhinal Fusiform MidTemp ICV"
)


def high_energy(config: DataConfig) -> Items:
    """Gamma rays against hadrons in the MAGIC telescope (Bock et al. 2004), with the classes balanced."""
    path = locate(config.path, "magic04.data") if config.path is not None else download(MAGIC_URL, MAGIC_SHA256)
    table = read_table(path, decimal=config.decimal, has_header=False)
    if table.frame.shape[1] != len(names := MAGIC_COLUMNS.split()):
        raise InputError(f"{table.path} should have no header, ten features and then g or h.")
    items = tabular.to_items(
        replace(table, frame=table.frame.set_axis(names, axis=1)), config.with_defaults(label="class")
    )
    by_class = pd.Series(items.label).groupby(items.label)
    return items.take(np.sort(by_class.sample(by_class.size().min(), random_state=0).index))


def motion_capture(config: DataConfig) -> Items:
    """Hand postures from glove markers (Gardner et al. 2014).

    Markers come in no fixed order, so an item is their count and the quantiles of each coordinate.
    """
    source = download(POSTURES_URL, None, _check_archive) if config.path is None else config.path
    table = read_table(locate(source, "Postures.csv"), ["Class"], config.decimal)
    table = table.take(numbers(table, "Class") != 0)  # the published file starts with a row of zeros
    columns = {"class": table.text("Class")}
    for axis in "XYZ":
        markers = np.column_stack([numbers(table, f"{axis}{marker}") for marker in range(12)])
        quantiles = pd.DataFrame(markers).quantile([0, 0.25, 0.5, 0.75, 1], axis=1)
        columns |= {f"{axis} {level}": values.to_numpy() for level, values in quantiles.iterrows()}
    frame = pd.DataFrame(columns | {"markers": np.isfinite(markers).sum(1)})
    return tabular.to_items(
        Table(frame, table.path), config.with_defaults(label="class", features=list(frame.columns[1:]))
    )


def lunar_lander(config: DataConfig) -> Items:
    """States of gymnasium's LunarLander, with a trained agent's action as the label."""
    how_to_get = "Record one with scripts/record_lunar_lander.py."
    if config.path is None:
        raise InputError(f"Pass a file of states and actions as --data.path. {how_to_get}")
    config = config.model_copy(update={"path": locate(config.path, "rollouts.csv", how_to_get)})
    return tabular.read(config.with_defaults(label="action", features=LANDER_FEATURES))


def alzheimers(config: DataConfig) -> Items:
    """Diagnoses at ADNI visits, from the licensee's own ADNIMERGE.csv."""
    if config.path is None:
        raise InputError("ADNI data needs a licence (https://adni.loni.usc.edu). Pass ADNIMERGE.csv as --data.path.")
    table = read_table(locate(config.path, "ADNIMERGE.csv"), ["RID", "DX"], config.decimal)
    # "MCI to Dementia" means its last word, and older files write NL for CN.
    diagnosis = table.text("DX").str.replace(r"^.*\s", "", regex=True).str.replace("(?i)^NL$", "CN", regex=True)
    table.frame[table.find("DX")] = diagnosis
    return tabular.to_items(table, config.with_defaults(label="DX", group="RID", features=ADNI_FEATURES.split()))


def cystic_fibrosis(config: DataConfig) -> Items:
    """GOLD grades from the licensee's own extract of the UK Cystic Fibrosis Registry."""
    if config.path is None or not (config.label and config.features):
        raise InputError(
            "The UK Cystic Fibrosis Registry has no public layout. Pass your extract as --data.path, the GOLD grade as "
            "--data.label, the inputs as --data.features and the patient as --data.group."
        )
    return tabular.read(config)


def _check_archive(path: Path) -> None:
    """No checksum is published for this file; a zip archive carries its own for each member."""
    if not zipfile.is_zipfile(path):
        raise InputError(f"{POSTURES_URL} did not give a zip archive. Fetch it elsewhere and pass --data.path.")
