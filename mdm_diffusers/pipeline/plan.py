"""`Plan`: a request with its styles, lengths and tempo settled, from the first denoising step to its `Motion`."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial, reduce

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mdm_diffusers.limits import MAX_SPEED, MAX_TEMPO, MIN_LOOP_SECONDS, MIN_TEMPO
from mdm_diffusers.model.transformer import MDMTransformer
from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.cleanup import cleaned
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.track import Track
from mdm_diffusers.pipeline.constraints import STEERINGS
from mdm_diffusers.pipeline.constraints.targets import approach
from mdm_diffusers.pipeline.timing import Timing
from mdm_diffusers.request import Edit, KeepPace, ReachTargets, Request
from mdm_diffusers.request.request import checked_length
from mdm_diffusers.request.values import check_prompt
from mdm_diffusers.styles.lora import ActiveStyle
from mdm_diffusers.styles.prompts import is_blank, keep_tokens, token_of, tokens_in

_ANY_MOTION = "A person is moving"
_LOOP_MARGIN = 60  # frames that clean-up sees on each side of a cycle


class Plan:
    """How one request is generated.

    Args:
        styles: Those of each segment.
        seconds: How long each segment's action takes at the base's pace.

    Attributes:
        prompts: One for each segment.
        frames: How many are generated. `timing` says how they are played.
        guidance_scale: Its own, in place of the batch's, as for an edit that has no prompt to follow.
    """

    guidance_scale: float | None = None

    def __init__(
        self,
        request: Request,
        model: MDMTransformer,
        styles: Sequence[tuple[ActiveStyle, ...]],
        seconds: Sequence[float],
    ) -> None:
        self.request, self.model, self.styles = request, model, styles
        prompts = [segment.prompt for segment in request.segments]
        if not any(isinstance(each, Edit) for each in request.constraints):
            for prompt in prompts:
                check_prompt(keep_tokens(prompt, ()))  # a token alone says nothing
        self.prompts = [f"{_ANY_MOTION} {each or ''}" if is_blank(each) else each for each in prompts]
        constraints = sorted(request.constraints, key=lambda each: not each.decides_travel)
        if not any(each.decides_travel for each in constraints):
            approaches = [approach(each, request.size) for each in constraints if isinstance(each, ReachTargets)]
            constraints[:0] = [KeepPace()] if request.loop else approaches[:1]
        self.steerings = [STEERINGS[type(each)](each, self) for each in constraints]
        self._travel = next((each for each in self.steerings if each.constraint.decides_travel), None)
        self.loop = request.loop or any(each.is_loop for each in self.steerings)
        self.timing = self._timing(seconds)
        self.frames = sum(self.timing.lengths)

    def _timing(self, seconds: Sequence[float]) -> Timing:
        asked = self.request.tempo / math.sqrt(self.request.size)
        is_free = not any(each.keeps_timing for each in self.steerings)
        own = [_style_tempo(*each) if is_free else 1 for each in zip(self.prompts, self.styles, strict=True)]
        played = [segment.num_frames for segment in self.request.segments]
        if played == [None]:
            played = [next(filter(None, (each.natural_frames(asked * own[0]) for each in self.steerings)), None)]
        total = sum(filter(None, played)) if all(played) else None
        speed = max((each.top_speed(total) for each in self.steerings), default=0)
        if asked != 1 and speed / asked > MAX_SPEED:
            raise ValueError(
                f"With legs {self.request.size:.2g} times as long as a person's, at tempo {self.request.tempo:g}, "
                f"that is like {speed / asked:.1f} m/s for a person, who reaches {MAX_SPEED:g}. Lower the speed."
            )
        least = min(speed / MAX_SPEED, asked)  # a slow style hurries rather than take impossible strides
        tempos = [max(asked * each, least) for each in own]
        shortest = math.ceil(MIN_LOOP_SECONDS * FPS / len(played)) if self.loop else 1
        extra = sum(each.extra_seconds for each in self.steerings) / len(played)
        lengths = [
            frames or max(shortest, round((natural + extra) * FPS / tempo))
            for frames, natural, tempo in zip(played, seconds, tempos, strict=True)
        ]
        if self.request.segments[-1].num_frames is None and not any(each.keeps_timing for each in self.steerings):
            lengths[-1] += max(0, max((each.least_frames() for each in self.steerings), default=0) - sum(lengths))
        checked_length(sum(lengths))
        generated = [max(2, round(n * tempo)) if n > 1 else 1 for n, tempo in zip(lengths, tempos, strict=True)]
        if self._travel and not is_free and [each.num_frames for each in self.request.segments] == [None]:
            generated = [self._travel.natural_frames(1) or generated[0]]  # the whole source, with no rounding
        return Timing(generated, lengths, self.loop)

    def plain(self) -> "Plan":
        """The plan without its styles; or if it has none, without its prompts."""
        plain, is_styled = copy.copy(self), any(style.strength for styles in self.styles for style in styles)
        plain.prompts = [keep_tokens(prompt, ()) if is_styled else _ANY_MOTION for prompt in self.prompts]
        plain.styles = [()] * len(self.styles)
        return plain

    @property
    def given(self) -> Tensor:
        """What the model is told, (frames, 263), with NaN where it is free. The earlier of two steerings wins."""
        rows = [each.given for each in self.steerings if each.given is not None]
        free = torch.full((self.frames, ft.NUM_FEATURES), torch.nan)
        return reduce(lambda first, second: second.where(first.isnan(), first), rows, free)

    def origin(self, features: Tensor) -> tuple[complex, float]:
        """The place and heading in the world, as in a `Track`, at which the features start."""
        return self._travel.origin(features) if self._travel else (0, 0)

    def decode(self, features: Tensor) -> Motion:
        """The finished motion: cleaned up, in its place in the world, and at its tempo."""
        helds = [each.held for each in self.steerings if each.held is not None]
        # Once anything is held, clean-up also leaves the pelvis on its track.
        held = reduce(torch.maximum, helds, torch.zeros(self.frames, sk.NUM_JOINTS)) if self.steerings else None
        laps = math.ceil(_LOOP_MARGIN / self.frames) if self.loop else 0
        repeated = features.repeat(2 * laps + 1, 1)
        held = None if held is None else held.repeat(2 * laps + 1, 1)
        motion = cleaned(self.model.representation.decode(repeated), repeated[:, ft.CONTACTS], held)
        if self.loop:
            x, z = _cycle(features)
            motion = motion.cropped(laps * self.frames, (laps + 1) * self.frames).moved(0, (-laps * x, 0, -laps * z))
            motion = replace(motion, cycle=(x, z))
        if self._travel:
            place, heading = self.origin(features)
            motion = motion.moved(heading, (place.imag, 0, place.real))
        for steering in self.steerings:
            motion = steering.finish(motion)
        motion = self.timing.play(motion, math.sqrt(self.request.size))
        for steering in self.steerings:
            motion = steering.finish_played(motion)
        return motion

    def played_features(self, features: Tensor) -> Tensor:
        """The raw features at the motion's tempo."""
        if self.timing.is_plain:
            return features
        representation, raw = self.model.representation, features.cpu()
        motion = replace(representation.decode(raw), cycle=_cycle(raw) if self.loop else None)
        return representation.encode(self.timing.play(motion, math.sqrt(self.request.size))).to(features)


class Plans(list[Plan]):
    """A batch, whose constraints are applied in the space and on the device of the denoising loop."""

    def start(self, guess: Callable[[], Tensor]) -> None:
        """`guess` predicts from pure noise, without guidance, which would double its speed."""
        guesses = cache(lambda: self[0].model.denormalize(guess()).cpu())
        for index, plan in enumerate(self):
            for steering in plan.steerings:
                with torch.autocast("cpu", enabled=False):
                    steering.start(partial(lambda index: guesses()[index, : self[index].frames], index))
        is_trajectory = ft.FEATURE_PARTS == ft.TRAJECTORY
        rows = [bool(plan.steerings) and bool((plan.given.isfinite() == is_trajectory).all()) for plan in self]
        self._noiseless = torch.tensor(rows)[:, None, None] & is_trajectory if any(rows) else None

    def noiseless(self, device: torch.device) -> Tensor | None:
        """The features that get no noise, as in PriorMDM: a trajectory that is given whole, and alone."""
        return None if self._noiseless is None else self._noiseless.to(device)

    def given(self, device: torch.device) -> Tensor | None:
        """What the model is told, (batch, frames, features), with NaN where it is free."""
        if all(each.given is None for plan in self for each in plan.steerings):
            return None
        padded = pad_sequence([plan.given for plan in self], batch_first=True, padding_value=torch.nan)
        return self[0].model.normalize(padded.to(device))

    def anchors(self, device: torch.device) -> Tensor | None:
        """The steerings' anchors, (batch, frames, features), with NaN for the motions that have none."""
        found = [next((each.anchor for each in plan.steerings if each.anchor is not None), None) for plan in self]
        if all(each is None for each in found):
            return None
        rows = [plan.given * torch.nan if each is None else each for plan, each in zip(self, found, strict=True)]
        return self[0].model.normalize(pad_sequence(rows, batch_first=True, padding_value=torch.nan).to(device))

    def apply(self, prediction: Tensor, snr: float) -> Tensor:
        if not any(plan.steerings for plan in self):
            return prediction
        features = self[0].model.denormalize(prediction).cpu()
        with torch.autocast("cpu", enabled=False):
            for row, plan in zip(features, self, strict=True):
                for steering in plan.steerings:
                    steering.apply(row[: plan.frames], snr)
        return self[0].model.normalize(features.to(prediction.device))


def _cycle(features: Tensor) -> tuple[float, float]:
    """The travel of one cycle in x and z."""
    end = Track.of(features).places[-1]
    return float(end.imag), float(end.real)


def _style_tempo(prompt: str, styles: Sequence[ActiveStyle]) -> float:
    """Each style's tempo counts to the power of its strength. Of several, the slowest and the quickest do."""
    tempos = [
        tempo**style.strength
        for style in styles
        for name, tempo in style.adapter.tempos.items()
        if len(style.adapter.names) == 1 or token_of(name) in tokens_in(prompt)
    ]
    return min(max(min([1, *tempos]) * max([1, *tempos]), MIN_TEMPO), MAX_TEMPO)
