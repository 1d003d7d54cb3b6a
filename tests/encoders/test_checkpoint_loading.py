"""A checkpoint gives the features of its own library, or loading raises an error that names the cause."""

import json
import shutil
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, LayerNorm, Normalize, Pooling

import triage
from tests import samples
from tests.encoders.architectures import IMAGE_SIZE, TEXT_CONFIGS, save_vision_checkpoint
from tests.encoders.helpers import compute_features, reload_encoder
from triage import InputError
from triage.cli import main
from triage.models.encoders import hub

TEXTS = samples.tickets(24)["body"].tolist()


@pytest.fixture
def bert_copy(tiny_bert, tmp_path):
    return shutil.copytree(tiny_bert, tmp_path / "bert")


def edit_weights(directory, edit):
    save_file(edit(load_file(directory / "model.safetensors")), directory / "model.safetensors", {"format": "pt"})


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_train_rejects_checkpoint_whose_keys_do_not_match(bert_copy, tickets, tmp_path, capsys):
    edit_weights(bert_copy, lambda weights: {f"wrapper.{name}": weight for name, weight in weights.items()})
    options = f"--data.path {tickets} --data.text body --data.label truth --data.human rater_a --out {tmp_path}/run"
    assert main(["train", "--config", "table", "--model.encoder", str(bert_copy), *options.split()]) == 2
    assert "37 of the 37 weights of BertModel are missing from the checkpoint" in capsys.readouterr().err


def test_one_missing_weight_is_named(bert_copy):
    missing_key = "encoder.layer.1.output.dense.bias"
    edit_weights(bert_copy, lambda weights: {name: weight for name, weight in weights.items() if name != missing_key})
    with pytest.raises(InputError, match=f"1 of the 37 weights .*{missing_key}"):
        triage.load_encoder(str(bert_copy))


def test_weight_of_another_shape_is_named(bert_copy):
    edit_json(bert_copy / "config.json", max_position_embeddings=1024)
    with pytest.raises(InputError, match="another shape .*embeddings.position_embeddings.weight"):
        triage.load_encoder(str(bert_copy))


@pytest.mark.parametrize("model_type", ["vit", "swin", "clip"])
def test_vision_checkpoint_whose_keys_do_not_match_is_rejected(model_type, tmp_path):
    save_vision_checkpoint(tmp_path, model_type)
    edit_weights(tmp_path, lambda weights: {f"wrapper.{name}": weight for name, weight in weights.items()})
    with pytest.raises(InputError, match="missing from the checkpoint"):
        triage.load_encoder(str(tmp_path), "image", image_size=IMAGE_SIZE)


@pytest.mark.parametrize(("model_type", "unused_prefix"), [("bert", "pooler."), ("mt5", "decoder.")])
def test_unused_weights_may_be_missing(model_type, unused_prefix, tmp_path):
    samples.save_text_model(tmp_path, model_type, TEXT_CONFIGS[model_type])
    expected = compute_features(*triage.load_encoder(str(tmp_path)), TEXTS)
    edit_weights(tmp_path, lambda weights: {k: w for k, w in weights.items() if not k.startswith(unused_prefix)})
    assert torch.equal(compute_features(*triage.load_encoder(str(tmp_path)), TEXTS), expected)


def test_checkpoint_without_tokenizer_files_is_rejected(bert_copy):
    for path in bert_copy.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(InputError, match="tokenizer has no vocabulary"):
        triage.load_encoder(str(bert_copy))


def test_tokenizer_with_larger_vocabulary_than_model_is_rejected(bert_copy):
    edit_json(bert_copy / "config.json", vocab_size=10)
    edit_weights(bert_copy, lambda weights: weights | {"embeddings.word_embeddings.weight": torch.ones(10, 16)})
    with pytest.raises(InputError, match="ids up to 17, but the model has vocab_size=10"):
        triage.load_encoder(str(bert_copy))


def test_architecture_that_fails_on_short_texts_is_rejected(tmp_path):
    sizes = {"d_model": 16, "n_head": 2, "d_head": 8, "d_inner": 32, "block_sizes": [1, 1]}
    samples.save_text_model(tmp_path, "funnel", sizes, architectures=["FunnelModel"])
    with pytest.raises(InputError, match="computes no token states for 2 tokens"):
        triage.load_encoder(str(tmp_path))


@pytest.mark.parametrize("pooling", ["cls", "mean", "max", "lasttoken", "weightedmean", "mean_sqrt_len_tokens"])
@pytest.mark.parametrize("include_prompt", [True, False])
def test_pooling_and_prompt_match_sentence_transformers(tiny_bert, tmp_path, pooling, include_prompt):
    prompt = {"prompts": {"default": "today for "}, "default_prompt_name": "default"}
    reference = samples.save_sentence_model(tmp_path, tiny_bert, Pooling(16, pooling, include_prompt), **prompt)
    actual = compute_features(*triage.load_encoder(str(tmp_path)), TEXTS)
    np.testing.assert_allclose(actual, reference.encode(TEXTS), atol=1e-5)


@pytest.mark.parametrize("safe_serialization", [True, False])
def test_dense_layers_and_normalization_match_sentence_transformers(tiny_bert, tmp_path, safe_serialization):
    modules = [Pooling(16, ("cls", "mean")), Dense(32, 12), Dense(12, 6, False, torch.nn.Identity()), Normalize()]
    reference = samples.save_sentence_model(tmp_path / "first", tiny_bert, *modules)
    reference.save(str(tmp_path / "second"), create_model_card=False, safe_serialization=safe_serialization)
    encoder, preprocessor = triage.load_encoder(str(tmp_path / "second"))
    actual = compute_features(reload_encoder(encoder), preprocessor, TEXTS)
    np.testing.assert_allclose(actual, reference.encode(TEXTS), atol=1e-5)


def test_token_limit_and_lowercasing_follow_sentence_transformers(tiny_bert, tmp_path):
    samples.save_sentence_model(tmp_path, tiny_bert, Pooling(16))
    edit_json(tmp_path / "sentence_bert_config.json", max_seq_length=10, do_lower_case=True)
    texts = [text.title() for text in TEXTS]
    actual = compute_features(*triage.load_encoder(str(tmp_path), truncate=True), texts)
    np.testing.assert_allclose(actual, SentenceTransformer(str(tmp_path), device="cpu").encode(texts), atol=1e-5)


@pytest.mark.parametrize(
    ("module", "message"), [(LayerNorm(16), "LayerNorm"), (Dense(16, 16, use_residual=True), "2_Dense is not a linear")]
)
def test_unsupported_module_is_rejected_unless_pooling_is_given(module, message, tiny_bert, tmp_path):
    samples.save_sentence_model(tmp_path, tiny_bert, Pooling(16), module)
    with pytest.raises(InputError, match=f"{message}.*--model.pooling"):
        triage.load_encoder(str(tmp_path))
    expected = compute_features(*triage.load_encoder(str(tiny_bert)), TEXTS)
    assert torch.equal(compute_features(*triage.load_encoder(str(tmp_path), pooling="mean"), TEXTS), expected)


@pytest.fixture
def cached_repository(tiny_bert, tmp_path, monkeypatch):
    """What `AutoModel.from_pretrained` leaves in the cache: weights, configuration and tokenizer."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository, commit = tmp_path / "models--example--model", "0" * 40
    shutil.copytree(tiny_bert, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    return "example/model"


def test_unknown_pooling_offline_is_rejected_unless_given(cached_repository):
    for settings in ({}, {"prompt": ""}):
        with pytest.raises(InputError, match="pooling and prompt are unknown, because the Hub is unreachable"):
            triage.load_encoder(cached_repository, **settings)
    assert triage.load_encoder(cached_repository, pooling="cls", prompt="")[0].pooling.modes == ("cls",)


@contextmanager
def serve_hub(status, headers, monkeypatch):
    """Point huggingface_hub at a loopback server that answers every request with `status` and `headers`."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server, monkeypatch.context() as online:
        url = f"http://127.0.0.1:{server.server_port}" + "/{repo_id}/resolve/{revision}/{filename}"
        online.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", url)
        online.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        Thread(target=server.serve_forever, daemon=True).start()
        yield
        server.shutdown()


@pytest.mark.parametrize("headers", [{}, {"X-Error-Code": "EntryNotFound"}], ids=["mirror", "hub"])
def test_file_that_was_absent_online_is_known_to_be_absent_offline(headers, cached_repository, monkeypatch):
    with serve_hub(404, headers, monkeypatch):
        assert hub.read_json(cached_repository, "modules.json") is None
    assert triage.load_encoder(cached_repository, prompt="")[0].pooling.modes == ("mean",)


def test_forbidden_file_is_not_taken_to_be_absent(cached_repository, monkeypatch):
    with serve_hub(403, {}, monkeypatch), pytest.raises(ConnectionError, match="modules.json is not cached"):
        hub.read_json(cached_repository, "modules.json")
