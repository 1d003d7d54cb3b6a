"""The sentence-transformers settings of a checkpoint: its prompt, token limit, pooling and dense layers."""

import re
from dataclasses import dataclass, field
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from triage.config import ModelConfig
from triage.models.encoders import hub
from triage.models.encoders.pooling import Pooling

_MODES = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
_SUPPORTED_MODULES = re.compile(r"Transformer( Pooling( Dense)*( Normalize)?)?")
# E5's model cards ask for this prefix wherever embeddings serve as features, but its files do not record it.
_E5, _E5_PROMPT = re.compile(r"(^|[/-])e5-(small|base|large)(-v2)?/?$"), "query: "


@dataclass(frozen=True)
class SentenceSettings:
    """The defaults are those of a checkpoint without sentence-transformers files."""

    prompt: str = ""
    pooling: Pooling = field(default_factory=Pooling)
    dense_directories: tuple[str, ...] = ()
    """Within the checkpoint, one for each dense layer after the pooling."""
    max_tokens: int | None = None
    lowercase: bool = False


def read_sentence_settings(config: ModelConfig, tokenizer: Any) -> SentenceSettings:
    """Read the settings of `config.encoder`. `config.pooling` replaces all of them but the prompt.

    Raises:
        ValueError: If the checkpoint has an unsupported module, or its settings cannot be determined offline.
    """
    try:
        prompt = _read_prompt(config.encoder) if config.prompt is None else config.prompt
        if config.pooling:
            return SentenceSettings(prompt, Pooling((config.pooling,)))
        return _read_modules(config.encoder, prompt, tokenizer)
    except ConnectionError as error:
        raise ValueError(
            f"its pooling and prompt are unknown, because {error}. Run `triage fetch` with network access, or pass "
            "--model.pooling and --model.prompt."
        ) from error


def read_dense_layer(name: str, directory: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the JSON settings of a checkpoint's dense layer, and the state dict of its `nn.Linear`."""
    stored = hub.read_json(name, f"{directory}/config.json")
    activation = stored.get("activation_function", "torch.nn.Tanh")
    features = {stored.get(f"module_{side}_name") or "sentence_embedding" for side in ("input", "output")}
    if stored.get("use_residual") or not activation.startswith("torch.nn.") or features != {"sentence_embedding"}:
        raise ValueError(
            f"{directory} is not a linear layer with a torch.nn activation on the pooled vector. Pass --model.pooling "
            "to use the transformer alone."
        )
    if path := hub.find_file(name, f"{directory}/model.safetensors"):
        weights = load_file(path)
    elif path := hub.find_file(name, f"{directory}/pytorch_model.bin"):
        weights = torch.load(path, map_location="cpu", weights_only=True)
    else:
        raise ValueError(f"the weights of the dense layer {directory} are missing.")
    settings = {key: stored[key] for key in ("in_features", "out_features", "bias")}
    settings["activation"] = activation.rpartition(".")[2]
    return settings, {key.removeprefix("linear."): weight for key, weight in weights.items()}


def _read_prompt(name: str) -> str:
    settings = hub.read_json(name, "config_sentence_transformers.json") or {}
    if default := settings.get("default_prompt_name"):
        return settings["prompts"][default]
    return _E5_PROMPT if _E5.search(name) else ""


def _read_modules(name: str, prompt: str, tokenizer: Any) -> SentenceSettings:
    modules = [(entry["type"].rpartition(".")[2], entry["path"]) for entry in hub.read_json(name, "modules.json") or ()]
    if not modules:
        return SentenceSettings(prompt)
    class_names = [class_name for class_name, _ in modules if class_name != "Dropout"]
    if not _SUPPORTED_MODULES.fullmatch(" ".join(class_names)):
        raise ValueError(
            f"its sentence-transformers modules are {class_names}, and only Transformer, Pooling, Dense and Normalize, "
            "in this order, are supported. Pass --model.pooling to use the transformer alone."
        )
    pooling = Pooling()
    if "Pooling" in class_names:
        modes, includes_prompt = _read_pooling(name, dict(modules)["Pooling"])
        skip = 0 if includes_prompt or not prompt else _count_prompt_tokens(prompt, tokenizer)
        pooling = Pooling(modes, skip, "Normalize" in class_names)
    transformer = hub.read_json(name, "sentence_bert_config.json") or {}
    dense_directories = tuple(directory for class_name, directory in modules if class_name == "Dense")
    return SentenceSettings(
        prompt, pooling, dense_directories, transformer.get("max_seq_length"), bool(transformer.get("do_lower_case"))
    )


def _read_pooling(name: str, directory: str) -> tuple[tuple[str, ...], bool]:
    """Return the pooling modes, and whether they include the prompt's tokens."""
    settings = hub.read_json(name, f"{directory}/config.json")
    if settings is None:
        raise ValueError(f"its pooling is unknown, because {directory}/config.json is missing. Pass --model.pooling.")
    flagged_modes = [mode for key, mode in _MODES.items() if settings.get(f"pooling_mode_{key}")]
    modes = settings.get("pooling_mode") or flagged_modes or "mean"
    modes = (modes,) if isinstance(modes, str) else tuple(modes)
    if not set(modes) <= set(_MODES.values()):
        raise ValueError(f"its pooling modes {list(modes)} are not all supported. Pass --model.pooling.")
    return modes, settings.get("include_prompt", True)


def _count_prompt_tokens(prompt: str, tokenizer: Any) -> int:
    """Count the leading special tokens too."""
    ids = tokenizer(prompt)["input_ids"]
    return len(ids) - (ids[-1] in tokenizer.all_special_ids)
