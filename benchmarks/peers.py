"""The peers: what a competent user writes without triage, tuned. Each fits on 60% of the rows and predicts the rest.

Also a command, `python -m benchmarks.peers FUNCTION ARGUMENTS...`, which imports only what the function needs.
"""

import html
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def train_texts(path: str | Path, epochs: Any, batch_size: Any = 32) -> None:
    """Cleaned text, tokenised once, in batches of like length."""
    frame, model = pd.read_csv(path), text_classifier()
    collate, lengths = _tokenised(frame)
    _fit_and_predict(model.train(), collate, frame["label"], int(epochs), int(batch_size), 1e-4, True, lengths)


def predict_texts(path: str | Path, out: str | Path, model: Any = None) -> None:
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = (model or text_classifier()).eval().to(device)
    collate, lengths = _tokenised(pd.read_csv(path))
    order = np.argsort(lengths)
    with torch.inference_mode():
        logits = torch.cat([model(collate(rows).to(device)) for rows in np.split(order, range(64, len(order), 64))])
    pd.DataFrame(logits.softmax(-1).cpu().numpy(), order).sort_index().to_csv(out)


def train_documents(path: str | Path) -> None:
    """One epoch on batches of 32 documents of similar length, each as the mean over its windows.

    A whole batch does not fit into 24 GiB, so its gradient is accumulated two documents at a time.
    """
    import torch

    frame = pd.read_csv(path)
    windows, owners, lengths = _tokenise_windows(frame)

    def collate(rows: np.ndarray) -> Any:
        is_selected = np.isin(owners, rows)
        membership = torch.from_numpy(owners[is_selected] == rows[:, None])
        return windows[is_selected, : lengths[is_selected].max()], membership

    _fit_and_predict(document_classifier().train(), collate, frame["label"], 1, 2, 1e-4, True, np.bincount(owners), 16)


def predict_documents(path: str | Path, out: str | Path, model: Any = None) -> None:
    """All documents' windows in batches sorted by length."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = (model or document_classifier()).eval().to(device)
    windows, owners, lengths = _tokenise_windows(pd.read_csv(path))
    order, batch_size = np.argsort(lengths), 128 if device == "cuda" else 8
    with torch.inference_mode():
        batches = np.split(order, range(batch_size, len(order), batch_size))
        logits = torch.cat([model.windows(windows[rows, : lengths[rows].max()].to(device)) for rows in batches])
    sums = pd.DataFrame(logits.cpu().numpy() * lengths[order, None]).groupby(owners[order]).sum()
    pd.DataFrame(torch.tensor(sums.to_numpy() / np.bincount(owners, lengths)[:, None]).softmax(-1)).to_csv(out)


def train_images(path: str | Path, size: Any, crop: Any, epochs: Any) -> None:
    """At the preset's size, decoded once."""
    import timm
    import torch
    from PIL import Image

    def decode(file: str) -> np.ndarray:
        with Image.open(file) as image:
            image.draft("RGB", (round(int(size) / float(crop)),) * 2)
            low, high = (image.width * (1 + side * float(crop)) / 2 for side in (-1, 1))
            return np.asarray(image.resize((int(size),) * 2, Image.Resampling.BILINEAR, (low, low, high, high)))

    frame = pd.read_csv(path)
    pixels = torch.from_numpy(np.stack([decode(file) for file in frame["file"]])).permute(0, 3, 1, 2)
    model: Any = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=2)
    model, labels = model.to(memory_format=torch.channels_last), frame["spiral"] > frame["early_type"]
    _fit_and_predict(model, lambda rows: pixels[rows] / 255, labels, int(epochs), 32, 2e-3, True)


def train_table(path: str | Path) -> None:
    """The default's MLP for 20 epochs, over tensors."""
    import torch
    from torch import nn

    frame = pd.read_csv(path, engine="pyarrow")
    values = pd.get_dummies(frame.filter(like="feature"), dtype=np.float32)
    features = torch.tensor(((values - values.mean()) / values.std()).fillna(0).to_numpy(np.float32)).contiguous()
    layers = [nn.Linear(features.shape[1], 128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 64), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Dropout(0.1), nn.Linear(64, 2))
    batch_size = 2 ** int(np.log2(0.6 * len(frame) / 50).clip(6, 10))
    _fit_and_predict(model, features.__getitem__, frame["truth"] == "yes", 20, batch_size, 3e-3, False)


def train_ngrams(path: str | Path) -> None:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression

    frame = pd.read_csv(path)
    texts, cut = _cleaned(frame), round(0.6 * len(frame))
    grams = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), min_df=2, sublinear_tf=True, dtype=np.float32)
    model = LogisticRegression(C=3).fit(grams.fit_transform(texts[:cut]), frame["label"][:cut])
    model.predict_proba(grams.transform(texts[cut:]))


def _cleaned(frame: pd.DataFrame) -> list[str]:
    return [re.sub(r"@\w+", "@", re.sub(r"https?://\S+", "http", html.unescape(text))) for text in frame["tweet"]]


def _tokenised(frame: pd.DataFrame) -> tuple[Callable[[np.ndarray], Any], np.ndarray]:
    import torch
    from transformers import AutoTokenizer

    ids = AutoTokenizer.from_pretrained(MINILM)(_cleaned(frame), truncation=True, max_length=128)["input_ids"]
    padded = torch.nn.utils.rnn.pad_sequence([torch.tensor(text) for text in ids], batch_first=True)
    lengths = np.array(list(map(len, ids)))
    return lambda rows: padded[rows, : lengths[rows].max()], lengths


def _tokenise_windows(frame: pd.DataFrame) -> tuple[Any, np.ndarray, np.ndarray]:
    """Return the padded windows of 256 tokens, and each one's document and length."""
    from transformers import AutoTokenizer

    options = {"truncation": True, "max_length": 256, "return_overflowing_tokens": True, "padding": True}
    encoded = AutoTokenizer.from_pretrained(MINILM)(_cleaned(frame), return_tensors="pt", **options)
    return encoded["input_ids"], encoded["overflow_to_sample_mapping"].numpy(), encoded["attention_mask"].sum(1).numpy()


def document_classifier() -> Any:
    from torch import Tensor, nn

    class Classifier(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.windows = text_classifier()

        def forward(self, batch: tuple[Tensor, Tensor]) -> Tensor:
            ids, membership = batch
            weights = membership * (ids > 0).sum(1)
            return weights / weights.sum(1, keepdim=True) @ self.windows(ids)

    return Classifier()


def text_classifier() -> Any:
    from torch import Tensor, nn
    from transformers import AutoModel

    class Classifier(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.encoder, self.head = AutoModel.from_pretrained(MINILM, use_kernels=False), nn.Linear(384, 3)

        def forward(self, ids: Tensor) -> Tensor:
            mask = ids > 0
            hidden = self.encoder(ids, attention_mask=mask).last_hidden_state
            return self.head((hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))

    return Classifier()


def _fit_and_predict(
    model: Any,
    inputs: Callable[[np.ndarray], Any],
    labels: pd.Series,
    epochs: int,
    batch_size: int,
    rate: float,
    wants_bf16: bool,
    lengths: np.ndarray | None = None,
    accumulation_steps: int = 1,
) -> None:
    import torch
    from lightning.pytorch import LightningModule, Trainer

    class Module(LightningModule):
        def training_step(self, batch: Any) -> Any:
            return torch.nn.functional.cross_entropy(model(batch[0]), batch[1])

        def predict_step(self, batch: Any) -> Any:
            return model(batch[0])

        def configure_optimizers(self) -> Any:
            return torch.optim.AdamW(model.parameters(), rate, fused=True)

    class Batches:
        def __init__(self, rows: np.ndarray, size: int) -> None:
            self.rows, self.count = rows, -(-len(rows) // size)

        def __len__(self) -> int:
            return self.count

        def __iter__(self) -> Any:
            rows = rng.permutation(self.rows)
            batches = np.array_split(
                rows if lengths is None else rows[lengths[rows].argsort(kind="stable")], self.count
            )
            return ((inputs(batches[at]), targets[batches[at]]) for at in rng.permutation(self.count))

    rng, targets, module = np.random.default_rng(0), torch.tensor(labels.to_numpy(np.int64)), Module()
    module.add_module("model", model)
    train, rest = np.split(np.arange(len(labels)), [round(0.6 * len(labels))])
    has_bf16 = torch.cuda.is_bf16_supported() if torch.cuda.is_available() else torch.cpu._is_avx512_bf16_supported()
    quiet: Any = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    precision: Any = "bf16-mixed" if wants_bf16 and has_bf16 else 32
    trainer = Trainer(
        devices=1, max_epochs=epochs, precision=precision, accumulate_grad_batches=accumulation_steps, **quiet
    )
    trainer.fit(module, Batches(train, batch_size))
    trainer.predict(module, Batches(rest, 2 * batch_size))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
