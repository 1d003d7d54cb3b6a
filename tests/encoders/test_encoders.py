import numpy as np
import pandas as pd
import pytest
import torch

import triage
from datamodules.files.table import Table
from datamodules.inputs.text import TextPreprocessor
from datamodules.items import Schema
from tests import samples
from triage.models.encoders import adapters, frozen
from triage.models.head import Standardize
from triage.training.optimizer import build_optimizer

CPU = torch.device("cpu")
TEXTS = samples.tickets(24)["body"].tolist()


def test_embeddings_are_cached_by_data_weights_and_preprocessing(tiny_bert, tickets, monkeypatch):
    calls, embed = [], frozen.embed
    monkeypatch.setattr(frozen, "embed", lambda *arguments, **options: calls.append(1) or embed(*arguments))
    items = triage.load(**samples.text_columns(tickets)).take(np.arange(31))

    def computes(items, nudge=0, **settings):
        calls.clear()
        encoder, preprocessor = triage.load_encoder(str(tiny_bert), **settings)
        next(encoder.parameters()).data[0, 0] += nudge
        frozen.cached_embeddings(encoder, preprocessor, items, CPU)
        return bool(calls)

    assert [computes(items), computes(items)] == [True, False]
    assert all([computes(items.take(np.arange(31)[::-1])), computes(items, nudge=1), computes(items, max_tokens=8)])
    assert computes(items, max_tokens=8, truncate=False)


def test_a_mirrored_image_gets_the_same_features():
    encoder, _ = triage.load_encoder("timm/test_resnet", "image", pretrained=False, image_size=32, symmetry="flip")
    images = torch.randint(256, (2, 3, 32, 32), dtype=torch.uint8)
    torch.testing.assert_close(encoder.eval()(images), encoder(images.flip(3)))


def test_a_constant_feature_is_not_blown_up():
    scale = Standardize(3)
    scale.fit(torch.tensor([[1.0, 10, 0], [3, 30, 1e-9]]))
    assert scale(torch.tensor([4.0, 0, 1e-6])).tolist() == pytest.approx([2, -2, 0], abs=1e-5)


def test_the_learning_rate_falls_with_depth(tiny_bert, tickets):
    encoder, preprocessor = triage.load_encoder(str(tiny_bert))
    data = triage.TriageDataModule(triage.load(**samples.text_columns(tickets)), preprocessor)
    model = triage.build_model(data, encoder)
    optimizer = build_optimizer(model, triage.OptimizerConfig(lr=1, encoder_lr=0.1, layer_decay=0.5))
    rates = {weight: group["lr"] for group in optimizer.param_groups for weight in group["params"]}
    parts = (encoder.backbone.embeddings, *encoder.backbone.encoder.layer, model.head)
    assert [{rates[weight] for weight in part.parameters()} for part in parts] == [{0.025}, {0.05}, {0.1}, {1}]


@pytest.mark.parametrize("sides", [(200, 301), (333, 180), (64, 64)])
def test_an_image_is_cropped_as_timm_does(tmp_path, sides):
    import timm
    from PIL import Image

    smooth = Image.fromarray(np.random.default_rng(0).integers(60, 200, (20, 20, 3), np.uint8)).resize(sides)
    smooth.save(tmp_path / "a.png")
    encoder, preprocessor = triage.load_encoder("timm/test_resnet", "image", pretrained=False, image_size=160)
    assert preprocessor.crop == 0.95
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=encoder.backbone))
    ours = frozen.embed(
        encoder, preprocessor(Table(pd.DataFrame({"a": [str(tmp_path / "a.png")]})), Schema("image", ["a"])), CPU
    )
    torch.testing.assert_close(ours, encoder.backbone(transform(smooth)[None]).detach(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", ["gpt2", "t5", "deberta", "timm", "swin"])
def test_every_lora_update_gets_a_gradient(name, tmp_path):
    if name in ("timm", "swin"):
        hub = "timm/swin_tiny_patch4_window7_224" if name == "timm" else "torchvision/swin_t"
        encoder, inputs = (
            triage.load_encoder(hub, "image", pretrained=False, image_size=64)[0],
            torch.randint(256, (2, 3, 64, 64)),
        )
    else:
        encoder, preprocessor = triage.load_encoder(str(samples.save_text_model(tmp_path, name)))
        inputs = preprocessor(Table(pd.DataFrame({"a": TEXTS})), Schema("text", ["a"]))[np.arange(4)]
    adapters.add_lora(encoder, 2, inputs)
    encoder(inputs).square().sum().backward()
    assert {weight.grad is not None for weight in encoder.parameters() if weight.requires_grad} == {True}


def test_googlenet_trains_without_its_weights():
    encoder, _ = triage.load_encoder("torchvision/googlenet", "image", pretrained=False, image_size=64)
    assert encoder.train()(torch.randint(256, (2, 3, 64, 64))).shape == (2, 1024)


def test_an_epoch_of_hatespeech_takes_at_most_16_shapes(real_data):
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(models.WordLevel({"?": 0}, "?"))
    words.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    items = triage.load("hatespeech", path=real_data / "hatespeech")
    data = triage.TriageDataModule(items, TextPreprocessor(words, social_media=True, pack=True), batch_size=32)
    assert len({batch.inputs.ids.shape for batch in data.train_dataloader()}) <= 16
