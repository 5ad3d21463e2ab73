"""Putting style tokens into prompts, and taking them out."""

import re
from collections.abc import Collection, Sequence

STYLE_TOKEN = re.compile(r"(<[\w-]+>)")

_LEAD, _TOKEN, _STYLE = r"(?: ?,| and)?(?: ?\bin(?: the)?)? ?", r"<[\w-]+>", r"(?: style\b)?"
# A run of tokens, as in " in <old> style and in <drunk> style.", with the words before and after it.
_STYLE_PHRASE = re.compile(rf"({_LEAD}){_TOKEN}(?:{_STYLE}{_LEAD}{_TOKEN})*({_STYLE}(?:\.$)?)", re.I)


def token_of(style: str) -> str:
    return f"<{style}>"


def tokens_in(prompt: str) -> set[str]:
    return {token.lower() for token in STYLE_TOKEN.findall(prompt)}


def is_blank(prompt: object) -> bool:
    """Whether a prompt says nothing, apart from style tokens."""
    return prompt is None or (isinstance(prompt, str) and not re.search(r"\w", keep_tokens(prompt, ())))


def check_tokens(prompt: str, known: Collection[str]) -> None:
    """Refuse a prompt that has a token that is not `known`."""
    if unknown := sorted(tokens_in(prompt) - set(known)):
        listing = f"Known tokens: {', '.join(known)}." if known else "No style is active; load its adapter first."
        raise ValueError(f"No active adapter has the token {unknown[0]}. {listing}")


def keep_tokens(prompt: str, tokens: Collection[str]) -> str:
    """The prompt without any other style token, nor the words around it, as in " in <old> style"."""

    def rewrite(phrase: re.Match[str]) -> str:
        found, (before, after) = STYLE_TOKEN.findall(phrase[0]), phrase.groups()
        if (kept := [token for token in found if token.lower() in tokens]) == found:
            return phrase[0]
        return before + (" style and in " if "style" in after else " ").join(kept) + after if kept else ""

    return _STYLE_PHRASE.sub(rewrite, " ".join(prompt.split()))


def with_styles(prompt: str, adapters: Sequence[Collection[str]]) -> str:
    """The prompt with a token of each adapter, given as their tokens, and with no others."""
    prompt = keep_tokens(prompt, {token for tokens in adapters for token in tokens})
    missing: list[str] = []
    for tokens in adapters:
        if tokens_in(prompt).isdisjoint(tokens):
            if len(tokens) > 1:
                raise ValueError(f"The adapter has several styles. Put one in the prompt: {', '.join(tokens)}.")
            missing += tokens
    if not missing:
        return prompt
    ending = " and ".join(f"in {token} style" for token in missing)
    return f"{prompt.rstrip('. ')}{' and' if tokens_in(prompt) else ''} {ending}."
