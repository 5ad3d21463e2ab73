"""One guided prediction for a batch of motions, from passes of the transformer over their windows."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mdm_diffusers.model.kernels import Forward, fast_forwards, lock_of, replaced
from mdm_diffusers.model.transformer import MDMTransformer
from mdm_diffusers.motion.features import FEATURE_PARTS
from mdm_diffusers.pipeline.guidance import Guidance, overshoot, plan_passes
from mdm_diffusers.pipeline.text import pad
from mdm_diffusers.pipeline.windows import Window
from mdm_diffusers.styles.lora import ActiveStyle, pass_forwards

Encoder = Callable[[Sequence[str], dict[str, Tensor]], list[Tensor]]
_CPU_FRAMES, _GPU_FRAMES = 1000, 100_000  # in one call of the transformer, for each pass


@dataclass(frozen=True)
class _Call:
    """A call of the transformer. Every pass of every window is a row, and passes come one after another."""

    frames: Tensor  # (windows, frames): indices into the batch's frames, laid end to end
    blend: Tensor  # like `frames`
    weights: Tensor  # (passes, windows, 1, features)
    styles: list[int]  # the passes that each add one
    text: Tensor
    text_mask: Tensor
    lengths: Tensor | None
    drop_text: Tensor
    forwards: dict[nn.Module, Forward]


class Denoiser:
    """Predicts clean motions (batch, `frames`, features). Where windows overlap, their predictions are cross-faded.

    Args:
        applied: The styles that are in the model now. A window that does not ask for one has it switched off.
        bfloat16: Multiply in bfloat16 if the device has it natively. The model keeps its own weights.
    """

    def __init__(
        self,
        model: MDMTransformer,
        encode: Encoder,
        windows: Sequence[Window],
        frames: int,
        applied: Sequence[ActiveStyle],
        guidance: Guidance,
        device: torch.device,
        bfloat16: bool = False,
    ) -> None:
        self._model, self._calls = model, []
        with lock_of(model):
            plain = fast_forwards(model, bfloat16)
            own = {layer: layer.forward for layer in model.step_invariant_layers()}
        forwards: dict[Hashable, dict[nn.Module, Forward]] = {}
        places = [window.motion * frames + window.frames for window in windows]
        cover = torch.cat(places).bincount(torch.cat([window.weights for window in windows]))
        budget = _CPU_FRAMES if device.type == "cpu" else _GPU_FRAMES
        for indices in _batches(windows, budget, model.config.mask_frames):
            batch = [windows[index] for index in indices]
            styles = batch[0].stretch.styles
            passes = plan_passes([window.stretch.prompt for window in batch], styles, guidance)
            rows = [each for each in passes for _ in batch]
            tokens = {token: value for style in styles if style.strength for token, value in style.tokens.items()}
            text, text_mask = pad(encode([prompt for each in passes for prompt in each.prompts], tokens))
            index, mask = pad([places[index] for index in indices])
            blend = pad([window.weights for window in batch])[0] / cover[index]
            shape = (len(batch), 1, model.config.num_features)
            weights = [torch.as_tensor(each.weight).float().expand(shape) for each in passes]
            strengths = {
                style: tuple(each.strengths.get(style, 0.0) for each in passes) for style in (*applied, *styles)
            }
            if (key := tuple(strengths.items())) not in forwards:
                with lock_of(model):
                    forwards[key] = pass_forwards(model, plain, strengths, device)
            call = _Call(
                index.to(device),
                blend.to(device, torch.float32),
                torch.stack(weights).to(device),
                [number for number, each in enumerate(passes) if each.adds_style],
                text,
                text_mask,
                None if mask.all() else mask.sum(dim=1).repeat(len(passes)).to(device),
                torch.tensor([row.drop_text for row in rows], device=device),
                forwards[key] | {layer: _once(forwards[key].get(layer, own[layer])) for layer in own},
            )
            self._calls.append(call)

    def __call__(self, sample: Tensor, timestep: Tensor, given: Tensor | None = None) -> Tensor:
        """`given` is like `sample`, with NaN where it is free. Models that were trained for it are told whole parts."""
        result, known = torch.zeros_like(sample).flatten(0, 1), None
        if given is not None and self._model.config.known_parts:
            parts, given = FEATURE_PARTS.to(given.device), given.flatten(0, 1)
            known = torch.stack([given[:, parts == part].isfinite().all(dim=1) for part in range(3)], dim=1)
            given = given.where(known[:, parts], torch.nan)
        for call in self._calls:
            rows = call.frames.repeat(len(call.weights), 1)
            parts_given = () if known is None or given is None else (known[rows], given[rows])
            conditions = (call.text, call.text_mask, call.lengths, call.drop_text, *parts_given)
            with lock_of(self._model), replaced(call.forwards):
                predictions = self._model(sample.flatten(0, 1)[rows], timestep, *conditions)
            predictions = predictions.unflatten(0, (len(call.weights), -1))
            guided = (call.weights * predictions).sum(dim=0)
            if len(call.styles) > 1:
                guided -= overshoot(call.weights[call.styles] * (predictions[call.styles] - predictions[0]), call.blend)
            result.index_add_(0, call.frames.flatten(), (guided * call.blend[..., None]).flatten(0, 1))
        return result.view_as(sample)


def sharing_plain_states(encode: Encoder) -> Encoder:
    """`encode`, which does not run again for prompts that it has read and that have no style token."""
    known: dict[str, Tensor] = {}

    def shared(prompts: Sequence[str], tokens: dict[str, Tensor]) -> list[Tensor]:
        if not tokens and all(prompt in known for prompt in prompts):
            return [known[prompt] for prompt in prompts]
        states = encode(prompts, tokens)
        known.update(zip(prompts, states, strict=True))
        return states

    return shared


def _once(forward: Forward) -> Forward:
    """Runs `forward` the first time, and then repeats that result."""
    results: list[Tensor] = []

    def repeat(x: Tensor) -> Tensor:
        if not results:
            results.append(forward(x).detach())
        return results[0]

    return repeat


def _batches(windows: Sequence[Window], budget: int, may_pad: bool) -> Iterator[list[int]]:
    """Indices of windows that have the same styles and about the same length, up to `budget` frames together.

    Unless they `may_pad`, their lengths are equal: a model with no frame mask would take the padding for motion.
    """
    groups = defaultdict(list)
    for index in sorted(range(len(windows)), key=lambda index: -len(windows[index].frames)):
        groups[windows[index].stretch.styles, may_pad or len(windows[index].frames)].append(index)
    for indices in groups.values():
        start = 0
        while start < len(indices):
            count = max(1, budget // len(windows[indices[start]].frames))
            yield indices[start : start + count]
            start += count
