import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.inputs import text
from datamodules.inputs.text import TextPreprocessor
from datamodules.inputs.tokens import TokenBatch
from datamodules.inputs.windows import compute_window_indices
from tests import samples
from tests.encoders.helpers import prepare_inputs
from triage import InputError


def decode_windows(*texts, **settings):
    tokens = prepare_inputs(TextPreprocessor(samples.build_tokenizer(), **settings), *([part] for part in texts))
    return [" ".join(samples.VOCABULARY[index] for index in window) for window in tokens[np.arange(1)].ids]


def test_windows_have_equal_length_and_repeat_special_tokens_and_prompt():
    assert decode_windows("meeting lunch report thanks prize winner cheap", max_tokens=8, prompt="today ") == [
        "[CLS] today meeting lunch report thanks [SEP]",
        "[CLS] today thanks prize winner cheap [SEP]",
    ]


def test_short_text_of_pair_is_repeated():
    assert decode_windows("the a for you zanzibar today", "cheap prize", max_tokens=8) == [
        "[CLS] the a for [SEP] cheap prize [SEP]",
        "[CLS] you zanzibar today [SEP] cheap prize [SEP]",
    ]


def test_two_long_texts_are_split_in_proportion():
    assert decode_windows("the a for you zanzibar today", "prize winner cheap click", max_tokens=8) == [
        "[CLS] the a for [SEP] prize winner [SEP]",
        "[CLS] you zanzibar today [SEP] cheap click [SEP]",
    ]


def test_truncation_keeps_first_tokens():
    assert decode_windows("the a for you zanzibar today prize", max_tokens=8, truncate=True) == [
        "[CLS] the a for you zanzibar today [SEP]"
    ]


@given(st.integers(0, 300), st.integers(0, 300), st.integers(0, 3), st.integers(12, 60))
def test_windows_cover_every_token_within_limit(first_length, second_length, prompt_length, max_tokens):
    first_length = max(first_length, max_tokens - second_length)
    sequence_ids = [None, *[0] * (prompt_length + first_length), None, *[1] * second_length, None]
    indices = compute_window_indices(sequence_ids, max_tokens, prompt_length)
    assert np.unique(indices).tolist() == list(range(len(sequence_ids)))
    assert max_tokens / 2 < indices.shape[1] <= max_tokens
    assert (np.diff(indices) > 0).all() and (indices[:, : 1 + prompt_length] == np.arange(1 + prompt_length)).all()


@given(st.lists(st.integers(0, 70), min_size=1, max_size=10), st.booleans(), st.integers(1, 80), st.booleans())
def test_sub_batches_and_stored_items_hold_every_window(word_counts, pack, max_token_count, allows_padding):
    texts = [" ".join(np.resize(samples.VOCABULARY[4:], count)) for count in word_counts]
    tokens = prepare_inputs(TextPreprocessor(samples.build_tokenizer(), 16, pack=pack), texts)
    batch = tokens[np.arange(len(texts))]
    for restored in (batch, TokenBatch.of_texts(batch.texts())):
        assert np.concatenate([ids.flatten() for ids, _ in restored.texts()]).tolist() == tokens.ids.tolist()
    sub_batches = list(batch.split_rows(max_token_count, allows_padding))
    item_indices = np.concatenate([rows.item.flatten() for rows in sub_batches])
    assert np.bincount(item_indices)[: len(texts)].tolist() == tokens.token_counts.tolist()
    assert allows_padding or item_indices.max() < len(texts)
    assert all(len(rows.ids) == 1 or rows.ids.numel() <= max_token_count for rows in sub_batches)


def test_chunking_changes_no_token(monkeypatch):
    texts, preprocessor = samples.tickets(50)["body"], TextPreprocessor(samples.build_tokenizer(), 8)
    expected = prepare_inputs(preprocessor, texts)
    monkeypatch.setattr(text, "CHUNK_CHARACTERS", 20)
    actual = prepare_inputs(preprocessor, texts)
    assert (actual.ids.tolist(), actual.lengths.tolist()) == (expected.ids.tolist(), expected.lengths.tolist())


@pytest.mark.parametrize(
    ("long_text", "message"),
    [
        pytest.param("a " * 99_999, "100,003 tokens, and the limit is 100,000", id="tokens"),
        pytest.param("a" * 1_000_000, "1,000,001 characters, and the limit is 1,000,000", id="characters"),
    ],
)
def test_text_past_limit_is_rejected_unless_truncated(long_text, message):
    columns = ["a", "a"], ["a", long_text]
    with pytest.raises(InputError, match=f"row 1, column 'column_1': the text has {message}"):
        prepare_inputs(TextPreprocessor(samples.build_tokenizer()), *columns)
    assert prepare_inputs(TextPreprocessor(samples.build_tokenizer(), truncate=True), *columns).lengths.max() <= 512


def test_prompt_that_fills_window_is_rejected():
    with pytest.raises(InputError, match="take 5 of max_tokens=8"):
        decode_windows("the a for you", max_tokens=8, prompt="cheap cheap cheap ")
