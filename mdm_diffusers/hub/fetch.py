"""Finding models and adapters, on disk or on the Hugging Face Hub."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import (
    errors,
    get_hf_file_metadata,
    get_session,
    hf_hub_url,
    snapshot_download,
    try_to_load_from_cache,
)

from mdm_diffusers.bundled import Kind, locate
from mdm_diffusers.files import PathLike, as_path

HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "revision", "token")
LOG_IN = "Log in with `hf auth login`, or set HF_TOKEN"
SILENCE_LIMIT = 60.0  # seconds
# A text encoder needs one file of each kind.
_ENCODER_FILES = (
    ("config.json",),
    ("model.safetensors", "model.safetensors.index.json"),
    ("tokenizer.json", "vocab.txt"),
)


def fetch(source: PathLike, kind: Kind, patterns: list[str], **hub_options: Any) -> Path:
    """The local path of `source`. For a Hub id, the files that match `patterns` are downloaded to the cache."""
    if path := locate(source, kind):
        return path
    download = partial(snapshot_download, str(source), allow_patterns=patterns, **hub_options)
    try:
        with hub_call(str(source)):
            return Path(download())
    except ConnectionError:  # older clients turn to the cache only if no connection is made, not if one breaks
        with suppress(OSError, ValueError):
            if not hub_options.get("force_download"):
                return Path(download(local_files_only=True))
        raise


def find_text_encoder(name: str, **hub_options: Any) -> str:
    """What to give transformers for a text encoder's Hub id or folder, so that a cached one needs no request.

    It is never checked for updates, because a model only works with the encoder that it was trained with.
    """
    if as_path(name).is_dir():
        return str(as_path(name))
    if Path(name).is_absolute() or name.startswith((".", "~")):
        raise FileNotFoundError(f"There is no text encoder at {name}.")

    def cached(file: str) -> Any:  # its path; or None if it is unknown, and a marker if the repo is known to lack it
        return try_to_load_from_cache(name, file, hub_options.get("cache_dir"), hub_options.get("revision"))

    is_whole = all(any(isinstance(cached(file), str) for file in choices) for choices in _ENCODER_FILES)
    if is_whole and cached("tokenizer_config.json") and not hub_options.get("force_download"):
        return str(Path(cached("config.json")).parent)
    with suppress(ConnectionError), hub_call(name):  # one request; transformers would retry each file for minutes
        if not hub_options.get("local_files_only"):
            url = hf_hub_url(name, "config.json", revision=hub_options.get("revision"))
            get_hf_file_metadata(url, token=hub_options.get("token"), timeout=min(10, SILENCE_LIMIT))
            return name
    raise FileNotFoundError(
        f"The text encoder {name} must be downloaded once, but it is not in the cache and the Hub cannot be reached. "
        "Run this once online, with offline mode off, or copy the Hugging Face cache from a computer that has."
    )


@contextmanager
def hub_call(repo_id: str) -> Iterator[None]:
    """Give up on a silent server, which the client would wait on for ever, and raise its errors with their cure."""
    hooks = get_session().event_hooks["request"]
    hooks.append(_limit_silence)
    try:
        yield
    except (errors.HTTPError, errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled) as error:
        raise _explain(error, repo_id) from error
    except RuntimeError as error:
        if isinstance(error.__cause__, errors.HTTPError):  # as the client reports a failed upload
            raise _explain(error.__cause__, repo_id) from error
        raise
    finally:
        hooks.remove(_limit_silence)


def _limit_silence(request: Any) -> None:
    limits = request.extensions.get("timeout", {})
    request.extensions["timeout"] = {step: limit or SILENCE_LIMIT for step, limit in limits.items()}


def _explain(error: BaseException, repo_id: str) -> OSError:
    reconnect = "Check the connection and that offline mode is off, and try again"
    if isinstance(error, errors.LocalEntryNotFoundError):
        if not isinstance(error.__cause__, errors.HfHubHTTPError):
            return FileNotFoundError(f"{repo_id} is not in the cache, and the Hub cannot be reached. {reconnect}.")
        error = error.__cause__
    if not isinstance(error, errors.HfHubHTTPError):
        return ConnectionError(f"The Hub cannot be reached for {repo_id}. {reconnect}.")
    if isinstance(error, errors.RevisionNotFoundError):
        return FileNotFoundError(f"{repo_id} has no such revision. Name one of its branches, tags or commits.")
    status = error.response.status_code
    # Without a login, the Hub answers 401 for a missing repo as for a private one.
    is_hidden = status == 401 and "authorization" not in error.response.request.headers
    if status == 404 or (is_hidden and not isinstance(error, errors.GatedRepoError)):
        return FileNotFoundError(f"There is no folder or Hub repo {repo_id}. If it is private: {LOG_IN}.")
    if status in (401, 403):
        return PermissionError(f"The Hub refused access to {repo_id} ({status}). {LOG_IN}, with the right token.")
    reason = " ".join((error.server_message or error.response.reason_phrase).split())
    cure = " Try again later." if status == 429 or status >= 500 else ""
    return OSError(f"The Hub answered {status} for {repo_id}: {reason.rstrip('.')}.{cure}")
