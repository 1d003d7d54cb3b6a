"""Tiny random checkpoints of many transformers architectures."""

POSITION_COUNT = 40
TRANSFORMER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
# Large initial weights make a leak from padding visible.
BERT = TRANSFORMER | {"max_position_embeddings": POSITION_COUNT, "initializer_range": 0.3}
FACTORIZED = BERT | {"embedding_size": 16}
DECODER = BERT | {"num_key_value_heads": 1, "head_dim": 8}
T5 = {"d_model": 16, "num_layers": 2, "num_heads": 2, "d_kv": 8, "d_ff": 32}
XLM = {"emb_dim": 16, "n_layers": 2, "n_heads": 2, "pad_index": 1, "max_position_embeddings": POSITION_COUNT}
BART = {"d_model": 16, "max_position_embeddings": POSITION_COUNT} | {
    f"{stack}_{name}": value
    for stack in ("encoder", "decoder")
    for name, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
}

TEXT_CONFIGS = {
    "albert": FACTORIZED,
    "bart": BART,
    "bert": BERT,
    "big_bird": BERT | {"block_size": 2, "num_random_blocks": 1},
    "bloom": {"hidden_size": 16, "n_layer": 2, "n_head": 2, "hidden_dropout": 0.1},
    "camembert": BERT,
    "convbert": FACTORIZED,
    "data2vec-text": BERT,
    "deberta": BERT,
    "deberta-v2": BERT | {"relative_attention": True, "conv_kernel_size": 3},
    "distilbert": {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 32, "max_position_embeddings": POSITION_COUNT},
    "electra": FACTORIZED,
    "ernie": BERT,
    "falcon": TRANSFORMER | {"max_position_embeddings": POSITION_COUNT, "attention_dropout": 0.1},
    "flaubert": XLM,
    "fnet": BERT,
    "gemma": DECODER,
    "gpt2": BERT,
    "gpt_neox": BERT,
    "ibert": BERT,
    "layoutlm": BERT,
    "llama": DECODER | {"attention_dropout": 0.1},
    "longformer": BERT | {"attention_window": 4},
    "luke": BERT | {"entity_vocab_size": 4, "entity_emb_size": 8},
    "mamba": {"hidden_size": 16, "num_hidden_layers": 1, "state_size": 4},
    "mbart": BART,
    "megatron-bert": BERT,
    "mistral": DECODER,
    "mobilebert": BERT | {"embedding_size": 8, "intra_bottleneck_size": 8, "num_feedforward_networks": 1},
    "modernbert": BERT | {"local_attention": 8, "cls_token_id": 0, "sep_token_id": 2},
    "mpnet": BERT,
    "mt5": T5,
    "nystromformer": BERT | {"conv_kernel_size": 3},
    "opt": BERT | {"ffn_dim": 32, "word_embed_proj_dim": 16},
    "pegasus": BART,
    "qwen3": DECODER,
    "rembert": BERT | {"input_embedding_size": 8, "output_embedding_size": 8},
    "roberta": BERT,
    "roberta-prelayernorm": BERT,
    "roformer": FACTORIZED,
    "squeezebert": FACTORIZED,
    "t5": T5,
    "umt5": T5,
    "xlm": XLM,
    "xlm-roberta": BERT,
    "xlnet": {"d_model": 16, "n_layer": 2, "n_head": 2, "d_head": 8, "d_inner": 32, "initializer_range": 0.3},
}

IMAGE_SIZE = 64
VIT = TRANSFORMER | {"image_size": IMAGE_SIZE, "patch_size": 16, "initializer_range": 0.3}
STAGES = {"hidden_sizes": [8] * 4, "depths": [1] * 4}
SWIN = {"image_size": IMAGE_SIZE, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4}
SQUARE = {"height": IMAGE_SIZE, "width": IMAGE_SIZE}
RESIZED = {"size": SQUARE}
CROPPED = {"size": {"shortest_edge": 73}, "crop_size": SQUARE}
SHORTEST_EDGE = {"size": {"shortest_edge": IMAGE_SIZE}}

# Each value holds the model's settings, the prefix of its image processor's class, and that processor's settings.
VISION_CONFIGS = {
    "beit": (VIT | {"use_mean_pooling": True}, "Beit", RESIZED),
    "bit": (STAGES | {"embedding_size": 8, "num_groups": 1}, "Bit", CROPPED),
    "blip": ({"vision_config": VIT, "text_config": TRANSFORMER | {"vocab_size": 8}}, "Blip", RESIZED),
    "clip": ({"vision_config": VIT, "text_config": TRANSFORMER | {"vocab_size": 8}}, "CLIP", CROPPED),
    "convnext": (STAGES, "ConvNext", SHORTEST_EDGE),
    "convnextv2": (STAGES, "ConvNext", SHORTEST_EDGE),
    "cvt": ({"embed_dim": [8] * 3, "num_heads": [1] * 3, "depth": [1, 2, 3]}, "ConvNext", SHORTEST_EDGE),
    "deit": (VIT, "DeiT", {"size": {"height": 72, "width": 72}, "crop_size": SQUARE}),
    "dinov2": (VIT, "Bit", CROPPED),
    "efficientnet": ({"width_coefficient": 0.1, "depth_coefficient": 0.2, "hidden_dim": 128}, "EfficientNet", RESIZED),
    "ijepa": (VIT, "ViT", RESIZED),
    "levit": (
        {"image_size": IMAGE_SIZE, "hidden_sizes": [16, 32, 48], "num_attention_heads": [1] * 3, "depths": [1] * 3},
        "Levit",
        SHORTEST_EDGE | {"crop_size": SQUARE},
    ),
    "mobilenet_v2": ({"depth_multiplier": 0.25}, "MobileNetV2", CROPPED),
    "mobilevit": ({"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7}, "MobileViT", CROPPED),
    "poolformer": (STAGES, "PoolFormer", SHORTEST_EDGE | {"crop_size": SQUARE}),
    "pvt": (STAGES | {"image_size": IMAGE_SIZE, "num_attention_heads": [1] * 4}, "Pvt", RESIZED),
    "regnet": (STAGES | {"embedding_size": 8, "groups_width": 4}, "ConvNext", SHORTEST_EDGE),
    "resnet": (STAGES | {"embedding_size": 8}, "ConvNext", SHORTEST_EDGE),
    "segformer": (STAGES | {"num_attention_heads": [1] * 4}, "Segformer", RESIZED),
    "siglip": ({"vision_config": VIT, "text_config": TRANSFORMER | {"vocab_size": 8}}, "Siglip", RESIZED),
    "swiftformer": ({"embed_dims": [8] * 4, "depths": [1] * 4}, "ViT", RESIZED),
    "swin": (SWIN, "ViT", RESIZED),
    "swinv2": (SWIN, "ViT", RESIZED),
    "vit": (VIT, "ViT", RESIZED),
    "vit_msn": (VIT, "ViT", RESIZED),
}


def save_vision_checkpoint(directory, model_type, has_head=False):
    """Save a random model and its image processor, and return both."""
    import torch
    import transformers

    model_settings, processor_prefix, processor_settings = VISION_CONFIGS[model_type]
    config = transformers.AutoConfig.for_model(model_type, architectures=[], **model_settings)
    torch.manual_seed(0)
    model = (transformers.AutoModelForImageClassification if has_head else transformers.AutoModel).from_config(config)
    # With the default initialisation, the features of some architectures vanish, and every comparison would pass.
    for weight in model.parameters():
        if weight.ndim > 1:
            torch.nn.init.kaiming_normal_(weight, nonlinearity="linear")
        else:
            torch.nn.init.uniform_(weight, 0.5, 1)
    if batch_norms := [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]:
        for module in batch_norms:
            module.momentum = 1
        model(torch.randn(8, 3, IMAGE_SIZE, IMAGE_SIZE))
    processor = getattr(transformers, f"{processor_prefix}ImageProcessor")(**processor_settings)
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    return model.eval(), processor
