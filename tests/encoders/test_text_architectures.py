"""Text encoders against transformers, which encodes each text alone."""

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoModelForTextEncoding, AutoTokenizer

import triage
from tests import samples
from tests.encoders.architectures import POSITION_COUNT, TEXT_CONFIGS
from tests.encoders.helpers import compute_features, prepare_inputs, reload_encoder
from triage.config import ModelConfig
from triage.models.encoders.adapters import switch_off_dropout
from triage.models.encoders.text_loading import load_text_preprocessor

TEXTS = ["", *samples.tickets(7)["body"], "cheap lunch " * 12]
# Their convolutions or Fourier transforms read masked positions.
PADDING_SENSITIVE = {"convbert", "fnet", "mobilebert", "nystromformer"}
# Their position ids start after the padding index, which is 1.
OFFSET_POSITIONS = {"camembert", "data2vec-text", "ibert", "longformer", "luke", "mpnet"}
OFFSET_POSITIONS |= {"roberta", "roberta-prelayernorm", "xlm-roberta"}


@pytest.fixture(
    scope="module", params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in TEXT_CONFIGS]
)
def checkpoint(request, tmp_path_factory):
    directory = samples.save_text_model(tmp_path_factory.mktemp("text"), request.param, TEXT_CONFIGS[request.param])
    return request.param, str(directory)


@torch.no_grad()
def compute_reference_features(model_type, directory, *columns):
    model = (AutoModelForTextEncoding if model_type == "t5" else AutoModel).from_pretrained(directory)
    backbone = model.get_encoder() if model.config.is_encoder_decoder else model
    if model_type == "big_bird":
        backbone.set_attention_type("original_full")
    tokenizer, has_type_ids = AutoTokenizer.from_pretrained(directory), getattr(model.config, "type_vocab_size", 0) > 1
    encodings = [
        tokenizer([texts if len(texts) == 2 else texts[0]], return_tensors="pt", return_token_type_ids=has_type_ids)
        for texts in zip(*columns, strict=True)
    ]
    return torch.cat([backbone(**encoding).last_hidden_state.mean(1) for encoding in encodings])


def test_batched_features_match_transformers(checkpoint):
    model_type, directory = checkpoint
    encoder, preprocessor = triage.load_encoder(directory)
    assert encoder.backbone.training, "dropout would be off in training"
    assert encoder.allows_padding == (model_type not in PADDING_SENSITIVE)
    for columns in ([TEXTS], [TEXTS, TEXTS[::-1]]):
        expected = compute_reference_features(model_type, directory, *columns)
        for instance in (encoder, reload_encoder(encoder)):
            actual = compute_features(instance, preprocessor, *columns)
            torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)


def test_long_text_features_are_mean_of_full_windows(checkpoint):
    model_type, directory = checkpoint
    encoder, preprocessor = triage.load_encoder(directory)
    has_position_limit = "max_position_embeddings" in TEXT_CONFIGS[model_type]
    expected_limit = POSITION_COUNT - 2 * (model_type in OFFSET_POSITIONS) if has_position_limit else 512
    assert (
        preprocessor.max_tokens == load_text_preprocessor(ModelConfig(encoder=directory)).max_tokens == expected_limit
    )
    words = np.random.default_rng(0).choice(samples.VOCABULARY[4:], (2, expected_limit - 2))
    windows = [" ".join(window) for window in words]
    reference = compute_reference_features(model_type, directory, [*windows, TEXTS[1]])
    actual = compute_features(encoder, preprocessor, [" ".join(windows), TEXTS[1]])
    torch.testing.assert_close(actual, torch.stack([reference[:2].mean(0), reference[2]]), atol=1e-5, rtol=1e-4)


def test_training_mode_is_deterministic_without_dropout(checkpoint):
    encoder, preprocessor = triage.load_encoder(checkpoint[1])
    tokens = prepare_inputs(preprocessor, TEXTS)[np.arange(len(TEXTS))]
    switch_off_dropout(encoder)
    features = encoder(tokens)
    torch.testing.assert_close(features, encoder.eval()(tokens), atol=1e-5, rtol=1e-4)
    features.square().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in encoder.parameters() if weight.grad is not None)
