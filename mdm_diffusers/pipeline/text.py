"""Prompts to a BERT-like encoder's states, with style tokens fed in as embeddings so that the encoder never changes."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import logging

from mdm_diffusers.bundled import DEFAULT_TEXT_ENCODER as DEFAULT_TEXT_ENCODER
from mdm_diffusers.hub.fetch import find_text_encoder
from mdm_diffusers.model.kernels import fast_forwards, lock_of, replaced
from mdm_diffusers.styles.prompts import STYLE_TOKEN, keep_tokens, tokens_in

_MAX_CHARACTERS = 20_000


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


def tokenize(
    prompt: str, encoder: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, tokens: Sequence[str]
) -> list[int]:
    """Ids for a prompt. The i-th of the style `tokens` gets the id -1 - i. Never truncates."""
    ids = [tokenizer.cls_token_id]
    for index, piece in enumerate(STYLE_TOKEN.split(prompt[:_MAX_CHARACTERS])):
        if index % 2 and piece.lower() in tokens:
            ids.append(-1 - tokens.index(piece.lower()))
        else:
            ids += tokenizer.encode(piece, add_special_tokens=False, verbose=False)
    ids.append(tokenizer.sep_token_id)
    limit = min(encoder.config.max_position_embeddings, tokenizer.model_max_length)
    if len(ids) > limit or len(prompt) > _MAX_CHARACTERS:
        raise ValueError(f"The prompt {prompt[:40]!r}... is longer than the text encoder's {limit} tokens. Shorten it.")
    return ids


def check_readable(prompt: str, tokenizer: PreTrainedTokenizerBase) -> None:
    """Refuse words in a script that the encoder was not trained on. They would give arbitrary motion."""
    words = [word for word in re.findall(r"[^\W\d_]+", prompt[:_MAX_CHARACTERS]) if not word.isascii()]
    foreign = [word for word in words if not all(unicodedata.name(each, "").startswith("LATIN") for each in word)]
    # An English vocabulary has some letters of other scripts, but no words of them.
    if foreign and sum(map(str.isascii, tokenizer.get_vocab())) > 0.9 * len(tokenizer):
        raise ValueError(f"The text encoder cannot read {foreign[0][:40]!r}. Write the prompt in English.")


@torch.no_grad()
def encode_prompts(
    prompts: Sequence[str],
    encoder: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    tokens: Mapping[str, Tensor],
    batch_size: int = 64,
) -> list[Tensor]:
    """The states (tokens, width) of each prompt. `tokens` maps style tokens, such as `<old>`, to their embeddings."""
    ids = {
        prompt: torch.tensor(tokenize(prompt, encoder, tokenizer, list(tokens))) for prompt in dict.fromkeys(prompts)
    }
    by_length = sorted(ids, key=lambda prompt: len(ids[prompt]))
    states: dict[str, Tensor] = {}
    for start in range(0, len(by_length), batch_size):
        batch = by_length[start : start + batch_size]
        padded, mask = (tensor.to(encoder.device) for tensor in pad([ids[prompt] for prompt in batch]))
        embeddings = encoder.get_input_embeddings()(padded.clamp(min=0))
        for index, embedding in enumerate(tokens.values()):
            embeddings[padded == -1 - index] = embedding.to(embeddings)
        with lock_of(encoder), replaced(fast_forwards(encoder)):
            hidden = encoder(inputs_embeds=embeddings, attention_mask=mask).last_hidden_state
        states |= {prompt: row[: len(ids[prompt])] for prompt, row in zip(batch, hidden, strict=True)}
    return [states[prompt] for prompt in prompts]


class TextReader:
    """The text states of one run, which encodes each prompt once.

    Args:
        encode: As `StylizedMotionPipeline.encode_prompt`.
        given: The caller's own states for some prompts. They serve whatever style tokens are added to those.
    """

    def __init__(self, encode: Callable[..., list[Tensor]], given: Mapping[str, Tensor]) -> None:
        self._encode, self.given = encode, given
        self._states: dict[Hashable, Tensor] = {}

    def states(self, prompts: Sequence[str], tokens: Mapping[str, Tensor]) -> list[Tensor]:
        # Two adapters may have a token of the same name.
        keys = {each: (each, *(id(tokens.get(token)) for token in sorted(tokens_in(each)))) for each in prompts}
        if self.given:
            own = {key: self.given.get(keep_tokens(prompt, ())) for prompt, key in keys.items()}
            self._states.update((key, states) for key, states in own.items() if states is not None)
        if new := [prompt for prompt, key in keys.items() if key not in self._states]:
            self._states.update(zip(map(keys.get, new), self._encode(new, tokens), strict=True))
        return [self._states[keys[prompt]] for prompt in prompts]


def pad(sequences: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Stack sequences of mixed lengths, with a (batch, length) mask that is true before the padding."""
    padded = pad_sequence(list(sequences), batch_first=True)
    lengths = torch.tensor([len(sequence) for sequence in sequences], device=padded.device)
    return padded, torch.arange(padded.shape[1], device=padded.device) < lengths[:, None]
