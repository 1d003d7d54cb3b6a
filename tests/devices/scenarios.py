"""Every path that a GPU takes, with tiny models. TRIAGE_TEST_DEVICE is `emu` or `cuda`."""

import os
import warnings
from contextlib import contextmanager

import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback, Trainer

import triage
from tests import samples
from triage.methods import METHODS, Method

DEVICE = os.environ["TRIAGE_TEST_DEVICE"]
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "devices": 1}
if DEVICE == "emu":
    from tests.devices import emulator

    emulator.install()


@pytest.fixture(autouse=True)
def _on_the_device():
    if DEVICE != "emu":
        yield
        return
    with emulator.lightning(), emulator.hub_kernels():
        yield


@contextmanager
def host_syncs():
    """A list that holds, after the block, each wait for the device."""
    found = []
    if DEVICE == "emu":
        with emulator.counting() as seen:
            yield found
        found += seen.syncs.elements()
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield found
        finally:
            torch.cuda.set_sync_debug_mode("default")
    found += [f"{w.filename}:{w.lineno}" for w in caught if "synchronizing" in str(w.message)]


class CountSyncs(Callback):
    """From the end of the second step to the end of the epoch's last, so with each batch's copy."""

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        assert batch.label.device.type == DEVICE
        if batch_idx == 1:
            self.counting = host_syncs()
            self.syncs = self.counting.__enter__()
        if trainer.is_last_batch:
            self.counting.__exit__(None, None, None)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, tiny_bert):
    folder = tmp_path_factory.mktemp("inputs")
    samples.tickets(200).to_csv(path := folder / "tickets.csv", index=False)
    galaxies = samples.galaxy_folder(folder / "galaxies")
    text = {"data": samples.text_columns(path), "model": {"encoder": str(tiny_bert)}}
    image = {"encoder": "timm/test_resnet", "pretrained": False, "image_size": 32, "symmetry": "dihedral"}
    return {
        "features": {"data": samples.feature_columns(path), "model": {"hidden": [8]}},
        "text": text,
        "frozen": text | {"model.frozen": True},
        "lora": text | {"model.lora_rank": 2, "model.gradient_checkpointing": True},
        "image": {"data": {"name": "galaxy_zoo", "path": galaxies}, "model": image},
        "regression": {"data": {"name": "synthetic", "size": 200}},
    }


def train(out, given, **settings):
    quick = {"trainer.max_epochs": 1, "trainer.enable_progress_bar": False, "budget": 0.4, "warmup": 0.3}
    return triage.train("table", out, **given | quick | settings)


def assert_decides_alike_on_both(run, given):
    items = triage.load(**given["data"])
    source = given["data"]["path"] / "images_training_rev1" if items.schema.kind == "image" else items.inputs.frame
    here, on_cpu = (triage.Predictor(run, device).predict(source) for device in (DEVICE, "cpu"))
    pd.testing.assert_frame_equal(here.drop(columns="defer"), on_cpu.drop(columns="defer"), atol=1e-4)
    tested = samples.read_decisions(run / "test_predictions.csv")["score"]
    assert max((on_cpu["score"] - score).abs().min() for score in tested) < 1e-4


@pytest.mark.parametrize("method", list(METHODS))
def test_every_method(method, inputs, tmp_path):
    train(tmp_path, inputs["features"], method=method)
    assert_decides_alike_on_both(tmp_path, inputs["features"])


@pytest.mark.parametrize("kind", ["text", "frozen", "lora", "image", "regression"])
def test_every_kind_of_input_trains_without_a_sync(kind, inputs, tmp_path):
    counter = CountSyncs()
    train(tmp_path, inputs[kind], batch_size=16, **{"trainer.callbacks": [counter], "trainer.log_every_n_steps": 2})
    assert counter.syncs == []
    assert_decides_alike_on_both(tmp_path, inputs[kind])


@pytest.mark.parametrize("model_type", ["roberta", "mpnet", "gpt2", "t5", "deberta"])
def test_other_text_encoders_train_without_a_sync(model_type, inputs, tmp_path):
    encoder, counter = samples.save_text_model(tmp_path / "encoder", model_type), CountSyncs()
    settings = {"model.encoder": str(encoder), "trainer.callbacks": [counter], "trainer.precision": "bf16-mixed"}
    train(tmp_path / "run", inputs["text"], **settings)
    assert counter.syncs == []


@pytest.mark.parametrize("model_type", ["bert", "convbert"])
def test_long_texts_train_in_several_passes(model_type, tmp_path, monkeypatch):
    monkeypatch.setattr("triage.models.encoders.text.MAX_GPU_PASS_TOKENS", 2000)
    samples.generate_long_tickets(100, filler_count=10).to_csv(path := tmp_path / "tickets.csv", index=False)
    encoder = samples.save_text_model(tmp_path / "encoder", model_type, max_position_embeddings=64)
    given = {"data": samples.text_columns(path), "model": {"encoder": str(encoder), "linear": False}}
    train(tmp_path / "run", given, **{"trainer.precision": "bf16-mixed"})
    assert_decides_alike_on_both(tmp_path / "run", given)


@pytest.mark.parametrize(
    ("precision", "kind", "method"),
    [
        ("bf16-mixed", "text", "triage_paper"),
        ("16-mixed", "text", "triage"),
        ("bf16-true", "text", "triage_paper"),
        ("bf16-true", "image", "triage"),
        ("bf16-true", "regression", "triage"),
        ("64-true", "text", "realizable"),
        ("64-true", "features", "confidence"),
    ],
)
def test_every_precision_with_clipping(precision, kind, method, inputs, tmp_path):
    settings = {"trainer.precision": precision, "trainer.gradient_clip_val": 1.0, "method": method}
    assert train(tmp_path, inputs[kind], **settings)["precision"] == precision
    assert_decides_alike_on_both(tmp_path, inputs[kind])


def test_the_batch_and_the_learning_rate_grow_unless_the_batch_is_given(tiny_bert, tmp_path):
    class Watch(Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            seen.append((trainer.datamodule.batch_size, module.optimizer_config.encoder_lr))

    seen, given = [], {"data": samples.text_columns(tmp_path / "a.csv"), "model.encoder": str(tiny_bert)}
    samples.tickets(11_000).to_csv(tmp_path / "a.csv", index=False)
    for name, settings in {"grown": {}, "given": {"batch_size": 32}}.items():
        train(tmp_path / name, given, **settings, **{"trainer.callbacks": [Watch()], "trainer.max_steps": 1})
    assert seen == [(128, 2e-4), (32, 1e-4)]


def test_compare(inputs, tmp_path):
    grid = {"methods": ["triage", "confidence", "selective"], "budgets": [0, 0.4], "seeds": 0}
    results = triage.compare("table", tmp_path, **inputs["features"], **grid, trainer={"max_epochs": 2})
    assert results["system_error"].between(0, 0.6).tolist() == [True] * 6


def test_a_resumed_run_ends_as_an_unbroken_one(inputs, tmp_path):
    class Stop(Callback):
        def on_train_batch_start(self, trainer, *_):
            if trainer.global_step == stops_at:
                raise InterruptedError

    settings, stops_at = {"trainer.callbacks": [Stop()], "trainer.max_epochs": 2, "checkpoint_every": 3}, 7
    with pytest.raises(InterruptedError):
        train(tmp_path / "broken", inputs["text"], **settings)
    stops_at = None
    for run in ("broken", "whole"):
        train(tmp_path / run, inputs["text"], **settings)
    assert len({(tmp_path / run / "test_predictions.csv").read_text() for run in ("broken", "whole")}) == 1


@pytest.mark.parametrize("posterior", ["gp", "dropout", "dropout_network"])
def test_mediation_needs_no_float64_and_a_round_syncs_at_most_once(posterior, inputs, tiny_bert, tmp_path, monkeypatch):
    if DEVICE == "emu":
        monkeypatch.setitem(emulator.options, "float64", False)  # as on Apple's MPS
    items, (encoder, preprocessor) = triage.load(**inputs["text"]["data"]), triage.load_encoder(str(tiny_bert))
    data = triage.TriageDataModule(items, preprocessor)
    module = triage.TriageModule(triage.build_model(data, encoder, dropout=0.3))

    def syncs(rounds, **settings):
        callback = triage.OnlineMediation(triage.MediationConfig(posterior=posterior, samples=4, **settings))
        with host_syncs() as found:
            Trainer(callbacks=[callback], **QUIET).predict(
                module, triage.draw_stream(items, rounds).loader(data.inputs)
            )
        return len(found), callback.totals()["requests"]

    (few, _), (more, _) = syncs(10, request_cap=0), syncs(20, request_cap=0)
    assert more - few <= (10 if posterior == "dropout_network" else 0)
    assert syncs(10, request_floor=1)[1] == 10

    settings = inputs["text"] | {"mediation": {"posterior": posterior, "rounds": 10, "samples": 4}}
    results = triage.mediate(
        "table_online", tmp_path / "run", runs=1, workers=1, **settings, trainer={"accelerator": "gpu"}
    )
    assert results["rounds"].tolist() == [10] * 3
    with triage.LiveMediator.from_scratch("table_online", tmp_path / "live", DEVICE, **settings) as live:
        live.decide("cheap lunch", "ham")
        with host_syncs() as found:
            live.decide("the prize", "spam")
    assert len(found) <= 1
    with triage.LiveMediator(tmp_path / "live", DEVICE) as live:
        assert live.decide("a meeting", "ham").id == 3


def test_a_planted_mix_of_devices_is_caught(inputs, tmp_path):
    class Mixes(Method):
        def score(self, output):
            return output.logits[:, 0]

        def loss(self, output, batch):
            return super().loss(output, batch) * torch.ones(len(batch.label))

    with pytest.raises(RuntimeError, match="same device"):
        train(tmp_path, inputs["features"], method=plant(Mixes))


def test_a_planted_sync_is_caught(inputs, tmp_path):
    class Waits(Method):
        def score(self, output):
            return output.logits[:, 0]

        def loss(self, output, batch):
            return super().loss(output, batch) / batch.target.sum().item()

    train(tmp_path, inputs["features"], method=plant(Waits), **{"trainer.callbacks": [counter := CountSyncs()]})
    assert len(counter.syncs) == 2


def plant(method):
    globals()[method.__name__] = method
    return f"{__name__}.{method.__name__}"
