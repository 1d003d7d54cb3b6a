from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from datamodules.batches import Loader
from datamodules.errors import InputError
from datamodules.files.table import Table
from datamodules.inputs.features import FeaturePreprocessor
from datamodules.inputs.images import ImagePreprocessor
from datamodules.inputs.text import tidy_post
from datamodules.inputs.tokens import Tokens
from datamodules.items import Schema

IMAGES = Schema("image", ["file"])


def table(path="input", **columns):
    frame = pd.DataFrame(columns, dtype="str")
    return Table(frame.set_axis(frame.index + 2), path)


def test_features_are_scaled_by_the_training_rows_alone():
    schema, preprocessor = Schema("features", ["x", "same", "kind"]), FeaturePreprocessor()
    preprocessor.fit(table(x=["1", "3", ""], same=["5", "5", "5"], kind=["a", "B", "b"]), schema)
    vectors = preprocessor(table(x=["4", "NA"], same=["9", "5"], kind=[" A", "new"]), schema)
    # x, the constant, x's gap flag, then unseen, a, b
    assert vectors[np.arange(2)].tolist() == [[2, 0, 0, 0, 1, 0], [0, 0, 1, 1, 0, 0]]


def test_free_text_is_refused_as_a_feature():
    with pytest.raises(InputError, match="most values differ"):
        FeaturePreprocessor().fit(table(note=[f"note {n}" for n in range(50)]), Schema("features", ["note"]))


@given(st.lists(st.integers(1, 20), min_size=1, max_size=12), st.booleans())
def test_a_batch_holds_each_text_whole(lengths, pack):
    ids = np.arange(sum(lengths))
    batch = Tokens(ids, ids % 2, np.array(lengths), pack)[np.arange(len(lengths))[::-1].copy()]
    expected = np.split(ids, np.cumsum(lengths)[:-1])[::-1]
    assert [text.tolist() for text, _ in batch.texts()] == [text.tolist() for text in expected]


def test_packing_leaves_little_padding():
    lengths = np.array([10, 6, 4, 5, 5])
    assert Tokens(np.ones(30), np.zeros(30), lengths, pack=True)[np.arange(5)].ids.shape == (3, 10)


def test_posts_lose_their_links_and_handles():
    assert tidy_post("@ann tea &amp; cake http://t.co/x me@mail.org") == "@ tea & cake http me@mail.org"


def test_the_image_cache_follows_the_files_content(tmp_path):
    def decoded(colour):
        Image.new("RGB", (30, 20), colour).save(tmp_path / "a.png")
        return ImagePreprocessor(8)(table(tmp_path / "t.csv", file=["a.png"]), IMAGES, reuse=True)

    assert isinstance(decoded("red").array, np.memmap)
    assert decoded("blue")[np.arange(1)].unique(dim=2).unique(dim=3).flatten().tolist() == [0, 0, 255]


def test_sixteen_bit_images_are_scaled_and_not_clipped(tmp_path):
    Image.fromarray(np.tile(np.array([0x4000, 0xFFFF], np.uint16), (8, 4))).save(tmp_path / "a.png")
    pixels = ImagePreprocessor(8)(table(tmp_path / "t.csv", file=["a.png"]), IMAGES)[np.arange(1)]
    assert torch.unique(pixels).tolist() == [0x40, 0xFF]


@pytest.mark.parametrize(("name", "problem"), [("gone.png", "is missing"), ("bad.png", "cannot be read")])
def test_a_bad_image_is_named_with_its_row(tmp_path, name, problem):
    Image.new("RGB", (8, 8)).save(tmp_path / "good.png")
    (tmp_path / "bad.png").write_bytes(b"not an image")
    with pytest.raises(InputError, match=rf"t\.csv, row 3, column 'file': .*{name} {problem}"):
        ImagePreprocessor(8)(table(tmp_path / "t.csv", file=["good.png", name]), IMAGES, reuse=True)


RAMP = np.tile(np.linspace(0, 255, 32), (32, 1)).astype(np.uint8)


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("twelve_bits.png", RAMP.astype(np.uint16) * 16),
        ("int.tif", RAMP.astype(np.int32) * 257),
        ("float.tif", RAMP.astype(np.float32) / 255),
        ("ink.png", np.dstack([np.zeros((32, 32, 3), np.uint8), 255 - RAMP])),
    ],
)
def test_deep_and_transparent_images_keep_their_drawing(tmp_path, name, pixels):
    Image.fromarray(pixels).save(tmp_path / name)
    decoded = ImagePreprocessor(32)(table(tmp_path / "t.csv", file=[name]), IMAGES).array[0, ..., 0]
    assert np.abs(decoded.astype(int) - RAMP).max() <= 1


def test_deep_images_share_the_range_of_training(tmp_path):
    for name, level in {"bright": 4000, "dark": 1000}.items():
        Image.fromarray(np.full((8, 8), level, np.uint16)).save(tmp_path / f"{name}.png")
    preprocessor = ImagePreprocessor(8)
    preprocessor.fit(table(tmp_path / "t.csv", file=["bright.png", "dark.png"]), IMAGES)
    assert preprocessor(table(tmp_path / "t.csv", file=["dark.png"]), IMAGES).array.max() == 1000 * 256 // 4096


def test_a_damaged_cache_is_rebuilt(tmp_path):
    Image.new("RGB", (9, 9), "teal").save(tmp_path / "a.png")
    files = table(tmp_path / "t.csv", file=["a.png"])
    Path(ImagePreprocessor(8)(files, IMAGES, reuse=True).array.filename).write_bytes(b"cut")
    assert ImagePreprocessor(8)(files, IMAGES, reuse=True).array[0, 0, 0].tolist() == [0, 128, 128]


def test_a_whole_path_needs_no_pattern(tmp_path):
    Image.new("RGB", (9, 9), "teal").save(tmp_path / "a.png")
    schema = Schema("image", ["file"], image_pattern="photos/{}.jpg")
    assert ImagePreprocessor(8)(table(Path("input"), file=[str(tmp_path / "a.png")]), schema).array.max() == 128


@pytest.mark.parametrize("pack", [True, False])
@pytest.mark.parametrize("batch_size", [32, 256])
def test_an_epoch_of_tweets_takes_few_shapes(pack, batch_size):
    lengths = np.random.default_rng(0).gamma(4, 6, 15_000).astype(int).clip(3, 128)
    tokens = Tokens(np.ones(lengths.sum()), np.zeros(lengths.sum()), lengths, pack)
    assert len({batch.ids.shape for batch in Loader(tokens.__getitem__, np.arange(15_000), batch_size)}) <= 16
