"""Small generated files and models, with simulated reviewers."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from tests.encoders import architectures

ROOT = Path(__file__).parent.parent
WORDS = {"ham": ["meeting", "lunch", "report", "thanks"], "spam": ["prize", "winner", "cheap", "click"]}
FILLER = ["the", "a", "for", "you", "zanzibar", "today"]
VOCABULARY = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", *FILLER, *WORDS["ham"], *WORDS["spam"]]


def tickets(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    links = rng.normal(size=rows).round(2)
    is_spam = links + rng.normal(0, 0.7, rows) > 0
    names = np.array(list(WORDS))
    hinted = names[(links > 0).astype(int)]
    frame = pd.DataFrame(
        {
            "id": [f"{row:05d}" for row in range(rows)],
            "body": [" ".join([*rng.choice(FILLER, rng.integers(1, 9)), rng.choice(WORDS[name])]) for name in hinted],
            "links": links,
            "size": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(50, 9, rows).round(1)),
            "channel": rng.choice(["web", "mail", "app"], rows),
            "truth": names[is_spam.astype(int)],
        }
    )
    for reviewer, error in (("a", 0.03), ("b", 0.1), ("c", 0.2)):
        frame[f"rater_{reviewer}"] = names[(is_spam ^ (rng.random(rows) < error)).astype(int)]
    return frame


def scored_tickets(rows=600, seed=0):
    """With an overconfident model's probabilities."""
    frame = tickets(rows, seed)
    return frame.assign(p_spam=1 / (1 + np.exp(-5 * frame["links"])), p_ham=1 / (1 + np.exp(5 * frame["links"])))


def feature_columns(path):
    return {"path": path, "label": "truth", "human": "rater_*", "features": ["links", "size", "channel"]}


def text_columns(path):
    return {"path": path, "label": "truth", "human": "rater_*", "text": "body"}


def galaxy_folder(folder, count=160):
    """Kaggle's layout. Early types are redder."""
    rng = np.random.default_rng(0)
    (folder / "images_training_rev1").mkdir(parents=True)
    smooth, ids = rng.random(count).round(3), np.arange(100_000, 100_000 + count)
    for galaxy, share in zip(ids, smooth, strict=True):
        pixels = rng.uniform(0, 60, (40, 40, 3)) + 190 * np.array([share, 0.5, 1 - share])
        Image.fromarray(pixels.astype(np.uint8)).save(folder / "images_training_rev1" / f"{galaxy}.jpg")
    shares = {"GalaxyID": ids, "Class1.1": 0.8 * smooth, "Class1.2": 0.8 * (1 - smooth), "Class1.3": 0.2}
    pd.DataFrame(shares).to_csv(folder / "training_solutions_rev1.csv", index=False)
    return folder


def generate_long_tickets(rows=600, seed=0, filler_count=600):
    """Each body has at least `filler_count` words without signal before a paragraph that gives the class."""
    rng, frame = np.random.default_rng(seed), tickets(rows, seed)
    bodies = [
        " ".join([*rng.choice(FILLER, filler_count + rng.integers(20)), *rng.choice(WORDS[name], 100)])
        for name in frame["truth"]
    ]
    return frame.assign(body=bodies)


def build_tokenizer():
    """A tokenizer with one token for each word of VOCABULARY."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(VOCABULARY)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 0), ("[SEP]", 2)]
    )
    return tokenizer


def save_text_model(folder, model_type="bert", sizes=None, **settings):
    import torch
    from transformers import AutoConfig, AutoModel, AutoModelForTextEncoding, PreTrainedTokenizerFast

    PreTrainedTokenizerFast(tokenizer_object=build_tokenizer(), pad_token="[PAD]").save_pretrained(folder)
    sizes = sizes or (architectures.T5 if model_type == "t5" else architectures.TRANSFORMER)
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, vocab_size=len(VOCABULARY), pad_token_id=1, **sizes | settings)
    (AutoModelForTextEncoding if model_type == "t5" else AutoModel).from_config(config).save_pretrained(folder)
    return folder


def save_sentence_model(directory, transformer_directory, *modules, **settings):
    """Save a sentence-transformers model with `modules` after its transformer, and return it."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Transformer

    model = SentenceTransformer(modules=[Transformer(str(transformer_directory)), *modules], device="cpu", **settings)
    model.save(str(directory), create_model_card=False)
    return model


def save_vision_model(folder):
    from transformers import ViTConfig, ViTImageProcessor, ViTModel

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    ViTModel(ViTConfig(image_size=32, patch_size=8, **sizes)).save_pretrained(folder)
    ViTImageProcessor().save_pretrained(folder)
    return folder


def read_decisions(path):
    return pd.read_csv(path, dtype={"id": "str", "prediction": "str"}, keep_default_na=False)
