"""Hugging Face checkpoints, from the Hub or a directory, and their architectures from a stored description."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.errors import some_of


def load_config(name: str) -> Any:
    """Load a checkpoint's configuration, with the settings that make its output a function of the input alone."""
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(name)
    config.architectures = config.architectures or []  # an auto class with two candidate classes iterates over it
    if getattr(config, "attention_type", None) == "block_sparse":
        config.attention_type = "original_full"  # BigBird would switch to this permanently at its first short input
    if hasattr(config, "mask_ratio"):
        config.mask_ratio = 0.0  # a masked autoencoder would drop random patches, in evaluation mode too
    return config


def load_model(name: str, config: Any, auto_class: Any = None) -> tuple[Any, dict[str, Tensor]]:
    """Load a checkpoint in float32 and in evaluation mode.

    Args:
        name: A repository on the Hub, or a directory.
        config: From `load_config`.
        auto_class: The transformers auto class that builds the model. Default: the one for a model without a head.

    Returns:
        The model, and by name its weights that the checkpoint did not initialise, for `check_weights_loaded`.
    """
    from transformers import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # its loading report would also list the weights of heads that the caller removes
    try:
        model, report = (auto_class or _select_auto_class(config)).from_pretrained(
            name,
            config=config,
            dtype=torch.float32,
            use_kernels=False,  # kernels from the Hub need a network, and do not run on the CPU
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    finally:
        logging.set_verbosity(verbosity)
    keys = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    return model, {key: weight for key, weight in model.state_dict(keep_vars=True).items() if key in keys}


def check_weights_loaded(backbone: nn.Module, uninitialized: dict[str, Tensor]) -> None:
    """Raise ValueError if `backbone` holds any weight in `uninitialized`, which transformers has set at random."""
    weights = set(backbone.state_dict(keep_vars=True).values())
    if keys := [key for key, weight in uninitialized.items() if weight in weights]:
        raise ValueError(
            f"{len(keys)} of the {len(weights)} weights of {type(backbone).__name__} are missing from the checkpoint "
            f"or have another shape there ({some_of(keys, 3)}). Check that its keys match its config.json."
        )


def describe_model(model: Any) -> dict[str, Any]:
    """Return the JSON configuration that `build_model` takes."""
    settings = json.loads(model.config.to_json_string(use_diff=False))
    return {key: value for key, value in settings.items() if key not in ("_name_or_path", "transformers_version")}


def build_model(settings: dict[str, Any], auto_class: Any = None) -> Any:
    """Build the architecture that `describe_model` gave `settings` for, with uninitialised weights."""
    from transformers import AutoConfig
    from transformers.initialization import no_init_weights

    config = AutoConfig.for_model(**settings)
    with no_init_weights():
        auto_class = auto_class or _select_auto_class(config)
        return auto_class.from_config(config, dtype=torch.float32, trust_remote_code=False)


def find_file(name: str, filename: str) -> Path | None:
    """Return the local path of a checkpoint's file, or None if the checkpoint is known not to have it.

    Raises:
        ConnectionError: If the Hub is unreachable, and the cache holds neither the file nor a record of its absence.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    if Path(name).is_dir():
        return path if (path := Path(name, filename)).is_file() else None
    try:
        return Path(hf_hub_download(name, filename))
    except EntryNotFoundError as error:
        # A mirror's 404 may lack the Hub's error headers, and is then only the cause of the error.
        responses = [getattr(candidate, "response", None) for candidate in (error, error.__cause__)]
        if any(response is not None and response.status_code == 404 for response in responses):
            _record_missing_file(name, filename)
        elif try_to_load_from_cache(name, filename) is None:
            raise ConnectionError(f"the Hub is unreachable and {filename} is not cached") from error
    return None


def read_json(name: str, filename: str) -> Any:
    """Return the content of a checkpoint's JSON file, or None if it has none. It raises as `find_file` does."""
    path = find_file(name, filename)
    return path and json.loads(path.read_bytes())


def _record_missing_file(name: str, filename: str) -> None:
    """Write the cache's `.no_exist` entry. huggingface_hub omits it if the 404 names no commit, as on some mirrors."""
    from huggingface_hub import try_to_load_from_cache

    if isinstance(config_path := try_to_load_from_cache(name, "config.json"), str):
        snapshot = Path(config_path).parent
        entry = snapshot.parent.parent / ".no_exist" / snapshot.name / filename
        with suppress(OSError):  # a shared cache may be read-only
            entry.parent.mkdir(parents=True, exist_ok=True)
            entry.touch()


def _select_auto_class(config: Any) -> Any:
    from transformers import AutoModel, AutoModelForTextEncoding

    lacks_decoder = any(name.endswith("T5EncoderModel") for name in config.architectures or ())
    return AutoModelForTextEncoding if lacks_decoder else AutoModel
