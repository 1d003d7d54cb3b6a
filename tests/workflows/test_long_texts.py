"""Texts whose only signal comes after token 600, through every interface."""

import numpy as np
import pandas as pd
import pytest
import torch
from sentence_transformers.sentence_transformer.modules import Pooling

import triage
from tests import samples
from tests.encoders.architectures import TEXT_CONFIGS
from tests.encoders.helpers import compute_features, prepare_inputs
from tests.serving.test_service import post, serving
from triage import Predictor
from triage.cli import main
from triage.models.encoders import text

pytestmark = pytest.mark.xdist_group("long_texts")
TRAINING = samples.generate_long_tickets(300)
NEW = samples.generate_long_tickets(40, seed=1)
MIXED_LENGTHS = pd.concat([NEW[:6], samples.tickets(12)[6:], NEW[12:13].assign(body="")], ignore_index=True)


@pytest.fixture(scope="module")
def encoder_directory(tmp_path_factory):
    return str(samples.save_text_model(tmp_path_factory.mktemp("encoder"), max_position_embeddings=64))


@pytest.fixture(scope="module")
def long_text_run(encoder_directory, tmp_path_factory):
    """Without the n-gram model, so that only the encoder can find the signal."""
    run, model = tmp_path_factory.mktemp("long") / "run", {"encoder": encoder_directory, "linear": False}
    settings = {"trainer.max_epochs": 3, "batch_size": 8, "optimizer": {"lr": 0.01, "encoder_lr": 0.003}}
    TRAINING.to_csv(path := run.with_name("tickets.csv"), index=False)
    metrics = triage.train("table", run, data=samples.text_columns(path), model=model, **settings)
    assert metrics["test"]["model_error"] < 0.1
    return run


def test_predict_onnx_and_service_read_whole_text(long_text_run, tmp_path):
    assert (Predictor(long_text_run).predict(NEW)["prediction"] != NEW["truth"]).mean() < 0.1
    expected = Predictor(long_text_run).predict(MIXED_LENGTHS)
    triage.export_onnx(long_text_run, out=tmp_path / "onnx")
    pd.testing.assert_frame_equal(Predictor(tmp_path / "onnx").predict(MIXED_LENGTHS), expected, atol=2e-4)
    with serving(long_text_run, tmp_path / "state") as client:
        items = MIXED_LENGTHS[["id", "body"]].to_dict("records")
        served = pd.DataFrame([decision for item in items for decision in post(client, "decisions", [item])])
        pd.testing.assert_frame_equal(served[expected.columns], expected, check_dtype=False, atol=1e-5)
        assert "limit is 100,000" in post(client, "decisions", [{"id": "long", "body": "a " * 100_000}], 422)


def test_network_dropout_mediator_stores_and_replays_windows(long_text_run, tmp_path):
    settings = {"posterior": "dropout_network", "samples": 2, "request_floor": 1}
    with triage.LiveMediator.from_run(long_text_run, tmp_path / "live", **settings) as mediator:
        decisions = [mediator.decide(body) for body in MIXED_LENGTHS["body"][4:8]]
    assert [decision.label for decision in decisions[:2]] == MIXED_LENGTHS["truth"][4:6].tolist()
    with triage.LiveMediator(tmp_path / "live") as mediator:
        for decision in decisions:
            mediator.answer(decision.id, "ham")
        assert mediator.pending() == []


def test_ngrams_read_whole_text(tmp_path):
    data = samples.text_columns(samples.generate_long_tickets(200, filler_count=1500))
    assert data["path"]["body"].str.len().min() > 6000
    assert triage.train("table", tmp_path, data=data, model={"encoder": "ngrams"})["test"]["model_error"] < 0.1


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (64, False)),
        ({"truncate": True}, (64, True)),
        ({"max_tokens": 32}, (32, True)),
        ({"max_tokens": 32, "truncate": False}, (32, False)),
        ({"max_tokens": 100}, (64, True)),
    ],
)
def test_max_tokens_and_truncate_are_resolved(settings, expected, encoder_directory):
    _, preprocessor = triage.load_encoder(encoder_directory, **settings)
    assert (preprocessor.max_tokens, preprocessor.truncate) == expected


def test_stored_model_keeps_truncation(encoder_directory, tmp_path):
    model = {"encoder": encoder_directory, "linear": False, "frozen": True, "truncate": True}
    triage.train("table", tmp_path, data=samples.text_columns(TRAINING), model=model)
    prefix = " ".join(NEW["body"][0].split()[:62])
    probabilities = Predictor(tmp_path).predict([prefix, prefix + " prize" * 200_000])["p_spam"]
    assert probabilities[0] == pytest.approx(probabilities[1], abs=1e-6)


@pytest.mark.parametrize("mode", ["cls", "mean", "max", "lasttoken", "weightedmean", "mean_sqrt_len_tokens"])
def test_windows_are_pooled_from_sentence_transformers_embeddings(mode, tiny_bert, tmp_path, monkeypatch):
    prompt = {"prompts": {"default": "today "}, "default_prompt_name": "default"}
    reference = samples.save_sentence_model(tmp_path, tiny_bert, Pooling(16, mode, include_prompt=False), **prompt)
    windows = ["the a for you zanzibar", "meeting lunch report thanks today", "prize winner cheap click a"]
    expected = (np.max if mode == "max" else np.mean)(reference.encode(windows), axis=0)
    monkeypatch.setattr(text, "MAX_CPU_PASS_TOKENS", 16)
    encoder, preprocessor = triage.load_encoder(str(tmp_path), max_tokens=8, truncate=False)
    np.testing.assert_allclose(
        compute_features(encoder, preprocessor, [" ".join(windows), "a"])[0], expected, atol=1e-5
    )


@pytest.mark.parametrize(("model_type", "pooling"), [("bert", "mean"), ("mpnet", "max"), ("convbert", "cls")])
def test_gradients_do_not_depend_on_number_of_passes(model_type, pooling, tmp_path, monkeypatch):
    samples.save_text_model(tmp_path, model_type, TEXT_CONFIGS[model_type])
    encoder, preprocessor = triage.load_encoder(str(tmp_path), pooling=pooling)
    tokens, input_sizes, gradients = prepare_inputs(preprocessor, MIXED_LENGTHS["body"])[np.arange(13)], [], []
    encoder.backbone.register_forward_pre_hook(
        lambda _, __, arguments: input_sizes.append(arguments["input_ids"].numel()), with_kwargs=True
    )
    for max_token_count in (10**6, 500):
        monkeypatch.setattr(text, "MAX_CPU_PASS_TOKENS", max_token_count)
        input_sizes.clear()
        gradients.append(torch.autograd.grad(encoder.eval()(tokens)[:, 0].sum(), list(encoder.parameters())))
    assert max(input_sizes) <= 500
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_onnx_export_of_padding_sensitive_architecture_matches_run(tmp_path):
    samples.save_text_model(tmp_path / "encoder", "mobilebert", TEXT_CONFIGS["mobilebert"], initializer_range=0.1)
    samples.tickets(200).to_csv(path := tmp_path / "tickets.csv", index=False)
    model = {"encoder": str(tmp_path / "encoder"), "linear": False, "frozen": True, "pooling": "max"}
    triage.train("table", tmp_path / "run", data=samples.text_columns(path), model=model)
    triage.export_onnx(tmp_path / "run", out=tmp_path / "onnx")
    expected, actual = (Predictor(tmp_path / name).predict(MIXED_LENGTHS) for name in ("run", "onnx"))
    pd.testing.assert_frame_equal(actual, expected, atol=2e-4)


def test_inspect_prints_length_distribution(encoder_directory, tmp_path, capsys):
    frame = samples.tickets(100).assign(body=[" ".join("a" * count) for count in range(1, 101)])
    frame.to_csv(path := tmp_path / "tickets.csv", index=False)
    found = triage.inspect(data=samples.text_columns(path), model={"encoder": encoder_directory})
    assert found["text_lengths"] == {
        "characters": {"min": 1, "median": 99, "p90": 179, "p99": 197, "max": 199},
        "tokens": {"min": 3, "median": 52, "p90": 92, "p99": 101, "max": 102},
        "max_tokens": 64,
        "truncate": False,
        "long_text_count": 38,
    }
    assert "Texts over max_tokens=64 are encoded in windows: 38." in capsys.readouterr().out
    options = f"--config table --data.path {path} --data.text body --data.label truth --data.human rater_a"
    assert main(["inspect", *options.split(), "--model.encoder", encoder_directory, "--model.truncate"]) == 0
    assert "Texts over max_tokens=64 are truncated: 38." in capsys.readouterr().out


def test_inspect_reports_text_past_limit_and_missing_tokenizer(encoder_directory, tmp_path):
    frame = samples.tickets(100)
    frame.loc[7, "body"] = "a " * 100_000
    (problem,) = triage.inspect(data=samples.text_columns(frame), model={"encoder": encoder_directory})["problems"]
    assert "100,002 tokens, and the limit is 100,000" in problem
    lengths = triage.inspect(data=samples.text_columns(frame), model={"encoder": str(tmp_path)})["text_lengths"]
    assert lengths["characters"]["max"] == 199_999 and "config.json" in lengths["tokenizer_error"]
