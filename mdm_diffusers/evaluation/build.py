"""Making our protocol's assets from the data: training the judge and the classifier, and caching real motion."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F

from mdm_diffusers.bundled import DEFAULT_TEXT_ENCODER
from mdm_diffusers.evaluation.assets import (
    ASSETS_NAME,
    FORMAT,
    OurAssets,
    class_labels,
    digest,
    gait_records,
    reading,
    save_record,
)
from mdm_diffusers.evaluation.base_report import key_poses
from mdm_diffusers.evaluation.judge import Judge, Standardizing, StyleClassifier
from mdm_diffusers.evaluation.metrics import ranks
from mdm_diffusers.evaluation.protocol import MAX_FRAMES, NEUTRAL
from mdm_diffusers.evaluation.real import cmu_takes, cut, move_clips, style_takes
from mdm_diffusers.evaluation.scoring import as_motion, cleaned_motion
from mdm_diffusers.files import atomic_path, check_output_folder
from mdm_diffusers.formats.load import load_motion
from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion.gait import Gait, measure_gait
from mdm_diffusers.pipeline.text import load_text_encoder, pad
from mdm_diffusers.training.base_data import captioned_examples
from mdm_diffusers.training.batches import Batch, Example, choose, make_batch, with_total_frequency
from mdm_diffusers.training.clips import Take, mirror_features, read_takes, take_features
from mdm_diffusers.training.config import LoopConfig
from mdm_diffusers.training.loop import Job, digest_examples, run, training_run

_PRIOR_CLIPS, _WALK = 256, "accad/Male2_B3_Walk.bvh"
_MIN_WINDOW, _HELD_OUT_WINDOW = 40, 80
_ALTERATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "as captured": lambda clip: clip,
    "cleaned up": lambda clip: take_features(cleaned_motion(clip)),
    "mirrored": mirror_features,
}


class _JudgeConfig(LoopConfig):
    RECIPES = {"fast": {"steps": 900, "batch_size": 96, "learning_rate": 1.5e-3}}  # noqa: RUF012
    RESULTS = ("judge.safetensors",)


class _ClassifierConfig(LoopConfig):
    RECIPES = {"fast": {"steps": 1200, "batch_size": 64, "learning_rate": 3e-3}}  # noqa: RUF012
    RESULTS = ("classifier.safetensors",)


def build_assets(
    data: Path,
    output: Path,
    steps: int | None = None,
    text_encoder: str = DEFAULT_TEXT_ENCODER,
    catalogue: Path | None = None,
) -> OurAssets:
    """Write the assets to `output`. A judge or classifier that an earlier call finished there is kept.

    Args:
        data: The folder with cmu and styles in it, and optionally the other sources of docs/data.md.
        steps: Training steps of both networks, instead of their recipes'.
        text_encoder: Where the judge's word vectors come from.
        catalogue: The corpus's tables, which say where the real clips of each game move are.
    """
    check_output_folder(output, (), overwrite=False)
    if (output / ASSETS_NAME).exists():
        raise ValueError(f"{output} already holds assets. Use them, or choose another output.")
    folders = [data / "cmu", data / "styles" / NEUTRAL, *([catalogue / "clips"] if catalogue else [])]
    if missing := [folder for folder in folders if not folder.is_dir()]:
        raise FileNotFoundError(f"There is no folder {missing[0]}. Lay the data out as docs/data.md says.")
    options: dict[str, Any] = {"data": (data,), "steps": steps}
    styles = style_takes(data)
    clips = {style: [take.features for take in takes] for style, takes in styles.items()}
    classifier, facts = _classifier(clips, _ClassifierConfig(output=output / "classifier", **options))
    facts["gaits"] = gait_records({style: _gait(takes) for style, takes in styles.items()})
    facts["walk_only"] = [s for s, takes in styles.items() if all(_is_a_walk(take) for take in takes)]

    cmu = cmu_takes(data)
    training = cmu["train"]
    judge, embed_texts = _judge(training, text_encoder, _JudgeConfig(output=output / "judge", **options))
    groups: dict[str, Sequence[Tensor | None]] = {}
    for split in ("validation", "test"):
        examples = captioned_examples(cmu[split], mirror=False)
        facts[split] = [example.captions for example in examples]
        groups[f"{split}.features"] = [*map(_as_scored, examples)]
        groups[f"{split}.texts"] = [embed_texts(example.captions) for example in examples]

    takes = {f"styles.{style}": its for style, its in styles.items()} | {"prior": _prior(training)}
    facts["takes"] = {name: [(each.path.name, each.spans[0].captions) for each in its] for name, its in takes.items()}
    motions = {name: [take.motion for take in its] for name, its in takes.items()}
    motions |= {f"moves.{name}": its for name, its in move_clips(data, catalogue).items()} if catalogue else {}
    motions |= {"walk": [load_motion(data / _WALK)]} if (data / _WALK).is_file() else {}
    for name, its in motions.items():
        groups |= {f"{name}.{part}": [getattr(each, part) for each in its] for part in ("joints", "rotations")}
    tensors = {
        f"{name}.{n:05}": each for name, group in groups.items() for n, each in enumerate(group) if each is not None
    }

    tensors["training.embeddings"] = judge.score([*map(_as_scored, captioned_examples(training, mirror=False))])
    training += read_takes(data / "accad", lenient=True) if (data / "accad").is_dir() else []
    seen = (each for take in training for each in (take.features, mirror_features(take.features)))
    tensors["training.poses"] = torch.cat([*map(key_poses, seen)]).half()
    for name, model in {"judge": judge, "classifier": classifier}.items():
        tensors |= model.state_dict(prefix=f"{name}.")
    facts |= {"format": FORMAT, "styles": list(clips), "digest": digest(facts, *tensors.values())}
    save_record(output / ASSETS_NAME, tensors, facts)
    return OurAssets(output)


def _is_a_walk(take: Take) -> bool:
    return take.path.name.lower().startswith("walk")


def _gait(takes: Sequence[Take]) -> Gait:
    """That of the takes that are named as forward walks, or else as 100STYLE's forward trots, or else of all."""
    walks = [take for take in takes if _is_a_walk(take) or take.path.stem.endswith("_FW")]
    trots = [take for take in takes if take.path.stem.endswith("_FR")]
    return measure_gait([take.motion for take in walks or trots or takes])


def _prior(training: Sequence[Take]) -> list[Take]:
    """Some captioned stretches, for methods that train with a prior of real motion."""
    spans = [(take, span) for take in training for span in take.spans if span.captions]
    return [cut(*spans[index]) for index in np.random.default_rng(0).permutation(len(spans))[:_PRIOR_CLIPS]]


def _as_scored(example: Example) -> Tensor:
    """Real motion goes through joints, as generated motion does."""
    return take_features(as_motion(example.features[:MAX_FRAMES]))


def split_clip(clip: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """A clip's stretches to train on, and windows of its middle fifth, which is held out. They share no frame."""
    held = max(_MIN_WINDOW, len(clip) // 5)
    start = (len(clip) - held) // 2
    if start < _MIN_WINDOW:
        return [clip], []
    middle, size = clip[start : start + held], min(held, _HELD_OUT_WINDOW)
    return [clip[:start], clip[start + held :]], [middle[at : at + size] for at in range(0, held - size + 1, 10)]


def _classifier(clips: Mapping[str, list[Tensor]], config: LoopConfig) -> tuple[StyleClassifier, dict[str, Any]]:
    """The trained classifier, and how it does on held-out windows."""
    labels = class_labels(list(clips))
    model = _seeded(lambda: StyleClassifier(max(labels.values()) + 1))
    parts = {style: [*map(split_clip, each)] for style, each in clips.items()}
    examples = []
    for style, label in labels.items():
        if not any(windows for _, windows in parts[style]):
            raise ValueError(f"The style {style} has no take of 6 s, so none can be held out. Add one, or remove it.")
        stretches = [alter(each) for kept, _ in parts[style] for each in kept for alter in _ALTERATIONS.values()]
        share = 1 / [*labels.values()].count(label)
        examples += with_total_frequency([Example(each, (style,), len(each) ** 0.5) for each in stretches], share)
    model.std, model.mean = torch.std_mean(torch.cat([example.features[::4] for example in examples]), dim=0)
    for group in ft.GROUPS:  # so that a joint that hardly moves is not magnified
        model.std[group] = model.std[group].mean().clamp(min=1e-3)
    targets = {style: torch.eye(model.linear.out_features)[label, None] for style, label in labels.items()}

    def loss(network: nn.Module, batch: Batch) -> Tensor:
        # The noise hides a capture's jitter, and the constant offsets the centimetres by which rigs differ.
        sample = batch.sample + 0.2 * (batch.noise + batch.noise[:, :1])
        return F.cross_entropy(network(sample, batch.lengths), batch.text[:, 0], reduction="none", label_smoothing=0.1)

    _fit(model, examples, targets, lambda _, rng: int(rng.integers(_MIN_WINDOW, 81)), loss, config)
    places: dict[str, dict[str, list[int]]] = {name: {} for name in _ALTERATIONS}
    for name, alter in _ALTERATIONS.items():
        for style, label in labels.items():
            logits = model.score([alter(window) for _, windows in parts[style] for window in windows])
            places[name][style] = ranks(logits, torch.tensor(label)).tolist()
    accuracy = {name: fmean(each.count(1) / len(each) for each in found.values()) for name, found in places.items()}
    return model, {"places": places["as captured"], "accuracy": accuracy}


def _judge(
    takes: Sequence[Take], text_encoder: str, config: LoopConfig
) -> tuple[Judge, Callable[[Sequence[str]], Tensor]]:
    """The trained judge, and the function that embeds captions. Of the text encoder it uses only the word vectors."""
    encoder, tokenizer = load_text_encoder(text_encoder)
    words = encoder.get_input_embeddings().weight.detach()
    words = (words - words.mean(dim=0)) / words.std()
    judge = _seeded(lambda: Judge(words.shape[1]))
    examples = captioned_examples(takes, mirror=True)
    std, judge.mean = torch.std_mean(torch.cat([example.features[::4] for example in examples]), dim=0)
    judge.std = std.clamp(min=1e-4)
    states = {caption: words[tokenizer.encode(caption)].half() for each in examples for caption in each.captions}

    def loss(network: nn.Module, batch: Batch) -> Tensor:
        motions = network(batch.sample + 0.1 * batch.noise, batch.lengths)
        logits = judge.text(F.dropout1d(batch.text, 0.1), batch.text_mask) @ motions.T * 10
        return -(logits.log_softmax(dim=0) + logits.log_softmax(dim=1)).diagonal() / 2

    _fit(judge, examples, states, lambda frames, rng: int(min(frames, MAX_FRAMES) * rng.uniform(0.8, 1)), loss, config)
    return judge, lambda captions: judge.text(*pad([words[tokenizer.encode(each)] for each in captions])).detach()


def _seeded(make: Callable[[], Any]) -> Any:
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return make()


def _fit(
    model: Standardizing,
    examples: Sequence[Example],
    states: Mapping[str, Tensor],
    crop: Callable[[int, np.random.Generator], int],
    loss: Callable[[nn.Module, Batch], Tensor],
    config: LoopConfig,
) -> None:
    """Give `model` the weights in the config's output, which are trained first if they are not there."""

    def draw(step: int) -> Batch:
        rng = np.random.default_rng([config.seed, step])
        chosen = choose(examples, config.batch_size, rng)
        return make_batch(chosen, [crop(len(each.features), rng) for each in chosen], states, model, 1, rng)

    if not (path := config.output / config.RESULTS[0]).exists():
        optimizer = torch.optim.AdamW(model.parameters(), config.learning_rate, weight_decay=0.1)
        identity = digest_examples(examples) + config.digest()
        job = Job(model, [optimizer], draw, loss, lambda step: min((step + 1) / 30, 1 - step / config.steps), identity)
        with training_run(config) as accelerator:
            run(job, config, accelerator)
            with atomic_path(path) as draft:
                save_file(model.state_dict(), draft)
    with reading(path, "Delete it, to train it again"):
        model.cpu().eval().load_state_dict(load_file(path))
