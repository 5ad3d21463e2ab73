"""One guided prediction for a batch of motions, from passes of the transformer over their windows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from mdm_diffusers.model.kernels import Forward, fast_forwards, lock_of, replaced
from mdm_diffusers.model.transformer import MDMTransformer
from mdm_diffusers.motion.features import FEATURE_PARTS
from mdm_diffusers.pipeline.guidance import Guidance, overshoot, plan_passes
from mdm_diffusers.pipeline.plan import Plan
from mdm_diffusers.pipeline.text import TextReader, pad
from mdm_diffusers.pipeline.windows import Window, lay_out
from mdm_diffusers.styles.lora import ActiveStyle, pass_forwards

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
    """Predicts clean motions (batch, frames, features). Where windows overlap, their predictions are cross-faded.

    Args:
        bfloat16: Multiply in bfloat16 if the device has it natively. The model keeps its own weights.
        sees_padding: Whether shorter motions are shown with the batch's padding, as by the official code to a model
            that has no frame mask.
    """

    def __init__(
        self,
        model: MDMTransformer,
        reader: TextReader,
        plans: Sequence[Plan],
        device: torch.device,
        bfloat16: bool = False,
        sees_padding: bool = False,
    ) -> None:
        self._model, self._reader, self._plans, self._device, self._bfloat16 = model, reader, plans, device, bfloat16
        self._frames, limit = max(plan.frames for plan in plans), model.config.max_frames
        self._windows: list[Window] = []
        for index, plan in enumerate(plans):
            lengths = plan.timing.lengths
            if sees_padding and len(lengths) == 1 and not plan.loop:
                lengths = [max(plan.frames, min(self._frames, limit))]
            self._windows += lay_out(index, lengths, plan.loop, limit)
        self._cover = torch.cat([*map(self._places, self._windows)]).bincount(
            torch.cat([window.weights for window in self._windows])
        )
        self._has_one_choice = len({styles for plan in plans for styles in plan.styles}) == 1
        with lock_of(model):
            self._plain = fast_forwards(model, bfloat16)
        self._forwards: dict[tuple[tuple[ActiveStyle, ...], ...], dict[nn.Module, Forward]] = {}
        self._calls: dict[Guidance, list[_Call]] = {}

    def prepare(self, guidance: Guidance) -> list[_Call]:
        """Read the prompts and set up the passes, once for all the steps that have this guidance."""
        if guidance not in self._calls:
            self._calls[guidance] = [self._call(batch, guidance) for batch in self._batches()]
        return self._calls[guidance]

    def __call__(self, sample: Tensor, timestep: Tensor, guidance: Guidance, given: Tensor | None = None) -> Tensor:
        """`given` is like `sample`, with NaN where it is free. Models that were trained for it are told whole parts."""
        result, known = torch.zeros_like(sample).flatten(0, 1), None
        if given is not None and self._model.config.known_parts:
            parts, given = FEATURE_PARTS.to(given.device), given.flatten(0, 1)
            known = torch.stack([given[:, parts == part].isfinite().all(dim=1) for part in range(3)], dim=1)
            given = given.where(known[:, parts], torch.nan)
        for call in self.prepare(guidance):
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

    def _places(self, window: Window) -> Tensor:
        return window.motion * self._frames + window.frames

    def _batches(self) -> Iterator[list[Window]]:
        """Windows that have the same styles and about the same length, up to a number of frames together.

        A model with no frame mask would take padding for motion, so there the lengths are equal.
        """
        groups, budget = defaultdict(list), _CPU_FRAMES if self._device.type == "cpu" else _GPU_FRAMES
        for window in sorted(self._windows, key=lambda window: -len(window.frames)):
            plan, length = self._plans[window.motion], self._model.config.mask_frames or len(window.frames)
            passes = (plan.styles[window.segment], not plan.request.negative_prompt, plan.guidance_scale)
            groups[passes, length].append(window)
        for windows in groups.values():
            start = 0
            while start < len(windows):
                count = max(1, budget // len(windows[start].frames))
                yield windows[start : start + count]
                start += count

    def _call(self, batch: Sequence[Window], guidance: Guidance) -> _Call:
        model, device, plans = self._model, self._device, [self._plans[window.motion] for window in batch]
        styles = plans[0].styles[batch[0].segment]
        prompts = [plan.prompts[window.segment] for plan, window in zip(plans, batch, strict=True)]
        negatives = [*filter(None, (plan.request.negative_prompt for plan in plans))]
        if plans[0].guidance_scale is not None:
            guidance = replace(guidance, scale=plans[0].guidance_scale)
        passes = plan_passes(prompts, negatives, styles, guidance)
        tokens = {token: value for style in styles if style.strength for token, value in style.tokens.items()}
        text, text_mask = pad(self._reader.states([prompt for each in passes for prompt in each.prompts], tokens))
        index, mask = pad([*map(self._places, batch)])
        blend = pad([window.weights for window in batch])[0] / self._cover[index]
        shape = (len(batch), 1, model.config.num_features)
        choices = tuple(each.styles for each in passes)
        with lock_of(model):
            if choices not in self._forwards:
                merges = self._has_one_choice and len(set(choices)) == 1
                self._forwards[choices] = pass_forwards(model, self._plain, choices, device, merges)
            forwards = self._forwards[choices]
            once = {layer: _once(forwards.get(layer, layer.forward)) for layer in model.step_invariant_layers()}
        return _Call(
            index.to(device),
            blend.to(device, torch.float32),
            torch.stack([torch.as_tensor(each.weight).float().expand(shape) for each in passes]).to(device),
            [number for number, each in enumerate(passes) if each.adds_style],
            text.to(device),
            text_mask.to(device),
            None if mask.all() else mask.sum(dim=1).repeat(len(passes)).to(device),
            torch.tensor([each.drop_text for each in passes for _ in batch], device=device),
            forwards | once,
        )


def _once(forward: Forward) -> Forward:
    """Runs `forward` the first time, and then repeats that result."""
    results: list[Tensor] = []

    def repeat(x: Tensor) -> Tensor:
        if not results:
            results.append(forward(x).detach())
        return results[0]

    return repeat
