"""Prompts to a BERT-like encoder's states, with style tokens fed in as embeddings so that the encoder never changes."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import logging

from mdm_diffusers.bundled import DEFAULT_TEXT_ENCODER as DEFAULT_TEXT_ENCODER
from mdm_diffusers.hub.fetch import find_text_encoder
from mdm_diffusers.model.kernels import Forward, fast_forwards, lock_of, replaced
from mdm_diffusers.styles.prompts import STYLE_TOKEN

_MAX_CHARACTERS = 20_000
_KEPT_BATCHES = 16


def load_text_encoder(name: str, **hub_options: Any) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """The frozen encoder and its tokenizer, from a Hub id or a folder."""
    name = find_text_encoder(name, **hub_options)
    verbosity, progress = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # or it reports the language-model head that we leave out
    logging.disable_progress_bar()
    try:
        encoder = AutoModel.from_pretrained(name, use_safetensors=True, trust_remote_code=False, **hub_options)
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False, **hub_options)
        return encoder.requires_grad_(False), tokenizer
    finally:
        logging.set_verbosity(verbosity)
        if progress:
            logging.enable_progress_bar()


def tokenize(prompt: str, tokenizer: PreTrainedTokenizerBase, tokens: Sequence[str], limit: int) -> list[int]:
    """Ids for a prompt. The i-th of the style `tokens` gets the id -1 - i. Never truncates."""
    ids = [tokenizer.cls_token_id]
    for index, piece in enumerate(STYLE_TOKEN.split(prompt[:_MAX_CHARACTERS])):
        if index % 2 and piece.lower() in tokens:
            ids.append(-1 - tokens.index(piece.lower()))
        else:
            ids += tokenizer.encode(piece, add_special_tokens=False, verbose=False)
    ids.append(tokenizer.sep_token_id)
    if len(ids) > limit or len(prompt) > _MAX_CHARACTERS:
        raise ValueError(f"The prompt {prompt[:40]!r}... is longer than the text encoder's {limit} tokens. Shorten it.")
    return ids


@dataclass
class _Memory:
    """What is kept of a frozen encoder, until its weights are moved or changed."""

    stamp: Hashable
    forwards: dict[nn.Module, Forward]
    states: dict[Hashable, Tensor] = field(default_factory=dict)  # of whole batches, so they are the same bit for bit


_memories: WeakKeyDictionary[nn.Module, _Memory] = WeakKeyDictionary()


def _run(encoder: PreTrainedModel, embeddings: Tensor, mask: Tensor, bfloat16: bool) -> Tensor:
    weights = tuple((weight.data_ptr(), weight.is_inference() or weight._version) for weight in encoder.parameters())
    stamp = (weights, bfloat16, torch.is_autocast_enabled(mask.device.type))
    if (memory := _memories.get(encoder)) is None or memory.stamp != stamp:
        memory = _memories[encoder] = _Memory(stamp, fast_forwards(encoder, bfloat16))
    key = (*mask.sum(dim=1).tolist(), hashlib.sha256(embeddings.float().numpy(force=True).data).digest())
    if (hidden := memory.states.pop(key, None)) is None:
        with replaced(memory.forwards):
            hidden = encoder(inputs_embeds=embeddings, attention_mask=mask).last_hidden_state
    memory.states = dict([*memory.states.items(), (key, hidden)][-_KEPT_BATCHES:])
    return hidden.clone()


@torch.no_grad()
def encode_prompts(
    prompts: Sequence[str],
    encoder: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    tokens: Mapping[str, Tensor],
    batch_size: int = 64,
    bfloat16: bool = False,
) -> list[Tensor]:
    """The states (tokens, width) of each prompt. `tokens` maps style tokens, such as `<old>`, to their embeddings."""
    limit = min(encoder.config.max_position_embeddings, tokenizer.model_max_length)
    ids = {prompt: torch.tensor(tokenize(prompt, tokenizer, list(tokens), limit)) for prompt in dict.fromkeys(prompts)}
    by_length = sorted(ids, key=lambda prompt: len(ids[prompt]))
    states: dict[str, Tensor] = {}
    for start in range(0, len(by_length), batch_size):
        batch = by_length[start : start + batch_size]
        padded, mask = (tensor.to(encoder.device) for tensor in pad([ids[prompt] for prompt in batch]))
        embeddings = encoder.get_input_embeddings()(padded.clamp(min=0))
        for index, embedding in enumerate(tokens.values()):
            embeddings[padded == -1 - index] = embedding.to(embeddings)
        with lock_of(encoder):
            hidden = _run(encoder, embeddings, mask, bfloat16)
        states |= {prompt: row[: len(ids[prompt])] for prompt, row in zip(batch, hidden, strict=True)}
    return [states[prompt] for prompt in prompts]


def pad(sequences: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Stack sequences of mixed lengths, with a (batch, length) mask that is true before the padding."""
    padded = pad_sequence(list(sequences), batch_first=True)
    lengths = torch.tensor([len(sequence) for sequence in sequences], device=padded.device)
    return padded, torch.arange(padded.shape[1], device=padded.device) < lengths[:, None]
