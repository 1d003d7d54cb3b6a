"""24,783 tweets with 3 to 9 votes each (Davidson, Warmsley, Macy and Weber, ICWSM 2017)."""

from datamodules.config import DataConfig
from datamodules.files.readers import read_table
from datamodules.files.storage import download
from datamodules.items import Items
from datamodules.sources.locate import locate
from datamodules.tabular import to_items

URL = (
    "https://raw.githubusercontent.com/t-davidson/hate-speech-and-offensive-language/"
    "cb50f7e9eb855a99abc51423bf40df0e26d6fe30/data/labeled_data.csv"
)
SHA256 = "fcb8bc7c68120ae4af04a5b9acd58585513ede11e1548ebf36a5c2040b6f6281"
CLASSES = ["hate_speech", "offensive_language", "neither"]


def read(config: DataConfig) -> Items:
    path = locate(config.path, "labeled_data.csv") if config.path is not None else download(URL, SHA256)
    table = read_table(path, ["tweet", *CLASSES], config.decimal)
    if table.has("Unnamed: 0"):
        config = config.with_defaults(id="Unnamed: 0")
    inputs = [] if config.probabilities else ["tweet"]
    return to_items(table, config.with_defaults(text=inputs, votes=CLASSES, classes=CLASSES))
