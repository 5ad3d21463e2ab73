"""Tiny random models and adapters, the same on every run."""

import string

import torch
from transformers import DistilBertConfig, DistilBertModel, DistilBertTokenizer

from mdm_diffusers import MDMTransformer, StylizedMotionPipeline
from mdm_diffusers.pipeline.schedule import cosine_scheduler
from mdm_diffusers.styles.adapter_file import StyleAdapter, describe_base

TEXT_DIM = 16


def save_text_encoder(folder):
    """A one-layer DistilBERT that spells words out."""
    pieces = [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase + string.digits]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", ",", "person", "style", "walks", *pieces]
    DistilBertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(folder)
    torch.manual_seed(0)
    config = DistilBertConfig(vocab_size=len(words), dim=TEXT_DIM, n_layers=1, n_heads=2, hidden_dim=32)
    DistilBertModel(config).save_pretrained(folder)
    return folder


def tiny_pipeline(text_encoder, seed=0, **config):
    """Built like the bundled pipeline, with a skeleton-like spread of features."""
    torch.manual_seed(seed)
    switches = {"frames_per_token": 4, "norm_first": True, "rotary": True, "pooled_text": True, "known_parts": 3}
    sizes = {"latent_dim": 16, "num_layers": 2, "num_heads": 2, "ff_size": 32, "text_dim": TEXT_DIM, "dropout": 0.0}
    model = MDMTransformer(**switches | sizes | {"signal_scale": 0.12, "cosine_steps": 100} | config)
    model.feature_mean.uniform_(-0.3, 0.3)
    model.feature_std.uniform_(0.05, 0.3)
    model.register_to_config(name=f"tiny-{seed}", fingerprint=model.compute_fingerprint())
    sampling = {"num_inference_steps": 3, "guidance_scale": 2.0, "style_guidance": [1.3, 0.4]}
    pipe = StylizedMotionPipeline(model, cosine_scheduler(100), text_encoder_id=str(text_encoder), **sampling)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def random_adapter(model, *styles, seed=0, targets=("to_q", "to_k", "to_v"), rank=2):
    generator = torch.Generator().manual_seed(seed)
    factors = {
        name: (
            0.3 * torch.randn(rank, layer.in_features, generator=generator),
            0.3 * torch.randn(layer.out_features, rank, generator=generator),
        )
        for name, layer in model.named_modules()
        if name.endswith(targets)
    }
    tokens = {style: torch.randn(model.config.text_dim, generator=generator) for style in styles}
    return StyleAdapter(factors, tokens, describe_base(model))


def sample(pipe, prompt="a person walks", num_frames=10, seed=0, **options):
    """Raw features from a seeded call."""
    generator = torch.Generator().manual_seed(seed)
    return pipe(prompt, num_frames, generator=generator, output_type="pt", **options).motions
