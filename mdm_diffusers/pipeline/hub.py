"""Finding models and adapters, on disk or on the Hugging Face Hub."""

from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

from mdm_diffusers.bundled import Kind, locate
from mdm_diffusers.files import PathLike

HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "revision", "token")


def fetch(source: PathLike, kind: Kind, patterns: list[str], **hub_options: Any) -> Path:
    """The local path of `source`. For a Hub id, the files that match `patterns` are downloaded to the cache."""
    return locate(source, kind) or Path(snapshot_download(str(source), allow_patterns=patterns, **hub_options))
