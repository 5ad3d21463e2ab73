"""Our reimplementation of MoMo (Raab et al. 2024), which transfers a style through self-attention, without training.

The leader is the prompt's motion, and the follower is a clip of the style, inverted with DDIM. In a third motion, the
output, self-attention takes its queries from the leader and its keys and values from the follower.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from diffusers import DDIMScheduler
from torch import Tensor, nn

from baselines.bench import Bench, Method
from mdm_diffusers.motion.features import TURN
from mdm_diffusers.pipeline.schedule import start_schedule
from mdm_diffusers.pipeline.text import pad

Place = tuple[int, int]  # a timestep and a layer


@dataclass(frozen=True)
class MoMo(Method):
    """The defaults are those of the official code.

    Attributes:
        layers: The stretch of the layers that mix, as shares of their number.
        times: The stretch of the noise schedule in which they do, where 1 is pure noise.
        own_prompt: Give the output the leader's prompt and guidance, not the follower's caption without guidance.
        rotary: Keep rotary positions, which draw a query to the follower's frames at its own time, in mixed attention.
    """

    layers: tuple[float, float] = (0.1, 1)
    times: tuple[float, float] = (0.1, 0.9)
    own_prompt: bool = False
    rotary: bool = False

    def generate(self, bench: Bench, prompts: list[str], lengths: list[int], style: str, seed: int) -> Tensor:
        clip, caption = bench.reference(style, max(lengths), seed)
        follower: dict[Place, Tensor] = {}
        leader: dict[Place, deque[Tensor]] = defaultdict(deque)  # a large batch takes several calls of the model

        def mix(place: Place, x: Tensor, _: Tensor, mask: Tensor | None, rotary: Tensor | None) -> tuple[Any, ...]:
            queries = leader[place].popleft()[: len(x)]  # the pass with the prompt comes first
            context = follower[place][:, : x.shape[1]].expand(len(x), -1, -1)
            return queries, context, None, rotary if self.rotary else None

        with self._attention(bench, lambda place, x, *_: follower.update({place: x})):
            invert(bench, clip, caption, seed)
        with bench.scheduled(DDIMScheduler.from_config(bench.pipe.scheduler.config)):
            with self._attention(bench, lambda place, x, *_: leader[place].append(x)):
                led = bench.sample(prompts, lengths, seed)
            with self._attention(bench, mix):
                texts, scale = (prompts, None) if self.own_prompt else ([caption] * len(prompts), 1)
                output = bench.sample(texts, lengths, seed, guidance_scale=scale)
        output[..., TURN] = led[..., TURN]
        return output

    @contextmanager
    def _attention(self, bench: Bench, visit: Callable[..., Any]) -> Iterator[None]:
        """Call `visit` with each place that mixes and self-attention's arguments there, which it may return changed."""
        model, total = bench.pipe.transformer, bench.pipe.scheduler.config.num_train_timesteps
        now: dict[str, int] = {}

        def before(layer: int, _: nn.Module, arguments: tuple[Any, ...]) -> Any:
            mixes = self.times[0] <= now["t"] / total <= self.times[1]
            return visit((now["t"], layer), *arguments) if mixes else None

        with ExitStack() as undo:
            undo.enter_context(model.register_forward_pre_hook(lambda _, arguments: now.update(t=int(arguments[1]))))
            for index, layer in enumerate(model.layers):
                if self.layers[0] <= index / len(model.layers) < self.layers[1]:
                    undo.enter_context(layer.self_attn.register_forward_pre_hook(partial(before, index)))
            yield


@torch.no_grad()
def invert(bench: Bench, clip: Tensor, caption: str, seed: int) -> Tensor:
    """The noise from which DDIM makes the `clip` (1, frames, 263).

    It starts from the clip with the noise of the sampler's last timestep: with none, a prediction of the clean motion
    says nothing of the noise.
    """
    pipe, template = bench.pipe, DDIMScheduler.from_config(bench.pipe.scheduler.config)
    scheduler, timesteps = start_schedule(template, pipe.config.num_inference_steps, clip.device)
    text, text_mask = (each.to(clip.device) for each in pad(pipe.encode_prompt([caption], {})))
    noise, sample = torch.randn(clip.shape, generator=torch.Generator().manual_seed(seed + 1)).to(clip), clip
    clean = clip
    for t in timesteps.flip(0):
        sample, kept = scheduler.add_noise(clean, noise, t[None]), scheduler.alphas_cumprod[int(t)].item()
        clean = pipe.transformer(sample, t, text, text_mask)
        noise = (sample - kept**0.5 * clean) / (1 - kept) ** 0.5
    return sample
