"""A small contrastive judge of how well a motion fits a text. It only scores: no model is trained or guided by it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F

from mdm_diffusers.files import atomic_path
from mdm_diffusers.motion import features as ft
from mdm_diffusers.pipeline.text import DEFAULT_TEXT_ENCODER, load_text_encoder, pad
from mdm_diffusers.training.batches import Batch, Example, choose, make_batch
from mdm_diffusers.training.config import LoopConfig
from mdm_diffusers.training.loop import Job, digest_examples, run, training_run

_WIDTH, _MAX_FRAMES = 192, 196
# Bone rotations and contacts follow from the positions, and would only show how a system rounds them.
_SEEN = [*range(ft.POSITIONS.stop), *range(ft.VELOCITIES.start, ft.VELOCITIES.stop)]


class JudgeConfig(LoopConfig):
    RECIPES = {"fast": {"steps": 900, "batch_size": 96, "learning_rate": 1.5e-3}}  # noqa: RUF012
    RESULTS = ("judge.safetensors",)


class _Encoder(nn.Module):
    """Dilated convolutions over a sequence, pooled to a unit vector."""

    def __init__(self, inputs: int, stride: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.stride = stride
        self.embed = nn.Linear(inputs * stride, _WIDTH)
        self.blocks = nn.ModuleList(nn.Conv1d(_WIDTH, _WIDTH, 3, padding=d, dilation=d) for d in dilations)
        self.head = nn.Sequential(nn.LayerNorm(2 * _WIDTH), nn.Dropout(0.1), nn.Linear(2 * _WIDTH, 128))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = F.pad(x * mask[..., None], (0, 0, 0, -x.shape[1] % self.stride))
        x, mask = self.embed(x.reshape(len(x), -1, self.embed.in_features)), mask[:, :: self.stride, None]
        for block in self.blocks:
            x = x + F.gelu(block((F.layer_norm(x, (_WIDTH,)) * mask).mT)).mT
        pooled = [(x * mask).sum(dim=1) / mask.sum(dim=1), x.masked_fill(~mask, -1e4).amax(dim=1)]
        return F.normalize(self.head(torch.cat(pooled, dim=-1)).float(), dim=-1)


class Judge(nn.Module):
    """Embeds texts and motions near each other. Of DistilBERT it uses only the word vectors."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        encoder, self.tokenizer = load_text_encoder(DEFAULT_TEXT_ENCODER)
        words = encoder.get_input_embeddings().weight.detach()
        self.words = (words - words.mean(dim=0)) / words.std()
        self.register_buffer("mean", torch.zeros(ft.NUM_FEATURES))
        self.register_buffer("std", torch.ones(ft.NUM_FEATURES))
        self.text = _Encoder(self.words.shape[1], stride=1, dilations=(1, 2))
        self.motion = _Encoder(len(_SEEN), stride=4, dilations=(1, 2, 4))

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def normalize(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.std

    def word_vectors(self, caption: str) -> Tensor:
        return self.words[self.tokenizer.encode(caption)]

    def forward(self, batch: Batch) -> Tensor:
        """Each item's contrastive loss against the rest of its batch."""
        mask = torch.arange(batch.sample.shape[1], device=self.device) < batch.lengths[:, None]
        motions = self.motion((batch.sample + 0.1 * batch.noise)[..., _SEEN], mask)
        logits = self.text(F.dropout1d(batch.text, 0.1), batch.text_mask) @ motions.T * 10
        return -(logits.log_softmax(dim=0) + logits.log_softmax(dim=1)).diagonal() / 2

    @torch.no_grad()
    def embed(self, captions: Sequence[str], clips: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Embeddings of captions, and of features (frames, 263)."""
        features, mask = pad(clips)
        texts = self.text(*pad([self.word_vectors(caption) for caption in captions]))
        return texts, self.motion(self.normalize(features)[..., _SEEN], mask)


def load_or_train_judge(examples: Sequence[Example], data: Path, folder: Path) -> Judge:
    """The judge in `folder`, trained first on the `examples` read from `data` if it is not there."""
    config = JudgeConfig(data=(data,), output=folder)
    path = folder / config.RESULTS[0]
    torch.manual_seed(config.seed)
    judge = Judge()
    if not path.exists():
        judge.std, judge.mean = torch.std_mean(torch.cat([example.features[::4] for example in examples]), dim=0)
        states = {caption: judge.word_vectors(caption).half() for example in examples for caption in example.captions}

        def draw(step: int) -> Batch:
            rng = np.random.default_rng([config.seed, step])
            chosen = choose(examples, config.batch_size, rng)
            frames = [int(min(len(each.features), _MAX_FRAMES) * rng.uniform(0.8, 1)) for each in chosen]
            return make_batch(chosen, frames, states, judge, 1, rng)

        job = Job(
            judge,
            [torch.optim.AdamW(judge.parameters(), config.learning_rate, weight_decay=0.1)],
            draw,
            lambda model, batch: model(batch),
            rate=lambda step: min((step + 1) / 30, 1 - step / config.steps),
            identity=digest_examples(examples),
        )
        with training_run(config) as accelerator, atomic_path(path) as draft:
            run(job, config, accelerator)
            save_file(judge.state_dict(), draft)
    judge.load_state_dict(load_file(path))
    return judge.cpu().eval()
