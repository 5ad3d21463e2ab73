"""Loading, saving and pushing a whole pipeline."""

import copy
import glob
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from diffusers import DiffusionPipeline
from diffusers.utils import logging
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from mdm_diffusers.files import PathLike, as_path, atomic_folder
from mdm_diffusers.hub.cards import CARD_NAME, PREVIEW_NAME
from mdm_diffusers.hub.fetch import HUB_OPTIONS, fetch, hub_call
from mdm_diffusers.hub.publish import upload
from mdm_diffusers.pipeline.repertoire import Repertoire
from mdm_diffusers.pipeline.text import DEFAULT_TEXT_ENCODER, load_text_encoder
from mdm_diffusers.styles.adapter_file import read_adapter
from mdm_diffusers.styles.adapters import StyleLoaderMixin
from mdm_diffusers.styles.cards import adopt_card, write_pipeline_card
from mdm_diffusers.styles.lora import ActiveStyle

DEFAULT_SETTINGS: dict[str, Any] = {
    "text_encoder_id": DEFAULT_TEXT_ENCODER,
    "num_inference_steps": None,
    "guidance_scale": 2.5,
    "style_guidance": "paper",
    "baked_strengths": None,
    "guidance_interval": None,
    "style_start": 0.0,
    "bfloat16": False,
}
_BAKED_STYLE = "baked_styles/{}.safetensors"
_PUSH_OPTIONS = ("commit_message", "create_pr", "private", "token")


@dataclass
class _Origin:
    """What a transformer carries along of its pipeline, for others that are made of the same components.

    Attributes:
        card_files: Of the folder that it was loaded from, for the credit in them.
    """

    settings: dict[str, Any] = field(default_factory=dict)
    repertoire: Repertoire | None = None
    card_files: dict[str, bytes] = field(default_factory=dict)


class StoredPipeline(DiffusionPipeline, StyleLoaderMixin):
    """The pipeline's folder: diffusers' files, the baked styles, the repertoire and the card. Never code or pickles."""

    text_encoder: PreTrainedModel | None
    tokenizer: PreTrainedTokenizerBase | None

    def _adopt(self, **settings: Any) -> None:
        """Register the `settings`. Those that are None are the ones of the pipeline that the transformer came from."""
        given = {name: value for name, value in settings.items() if value is not None}
        self.register_to_config(**DEFAULT_SETTINGS | self._origin.settings | given)
        self._origin.settings = self.parameters

    @property
    def _origin(self) -> _Origin:
        return self.transformer.__dict__.setdefault("pipeline_origin", _Origin())

    @property
    def components(self) -> dict[str, Any]:
        """As in diffusers. A pipeline that is made of them has this one's settings and styles."""
        self._origin.settings = self.parameters
        return super().components

    @property
    def repertoire(self) -> Repertoire | None:
        """The actions that the base knows, if its folder lists them."""
        return self._origin.repertoire

    @repertoire.setter
    def repertoire(self, repertoire: Repertoire | None) -> None:
        self._origin.repertoire = repertoire

    @property
    def _execution_device(self) -> torch.device:
        """diffusers searches every module for offloading hooks, which takes milliseconds. The root shows them too."""
        is_offloaded = vars(self.transformer).keys() & {"_hf_hook", "_diffusers_hook"}
        return super()._execution_device if is_offloaded else self.transformer.feature_mean.device

    @classmethod
    def download(cls, pretrained_model_name: PathLike, subfolder: str | None = None, **options: Any) -> str:
        """The local folder of a model. One on the Hub is fetched into the cache, without any code or pickles."""
        inner = Path(glob.escape(subfolder or ""))
        names = ("*.json", "*.txt", "*.safetensors", CARD_NAME, PREVIEW_NAME)
        hub_options = {name: options[name] for name in HUB_OPTIONS if name in options}
        root = fetch(pretrained_model_name, "pipelines", [(inner / name).as_posix() for name in names], **hub_options)
        index = Path(subfolder or "", cls.config_name)
        if not (root / index).is_file():
            raise FileNotFoundError(f"{pretrained_model_name} has no {index.as_posix()}. Name a whole pipeline.")
        return str(root / index.parent)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: PathLike, **options: Any) -> Self:
        """Load a folder, a bundled model such as `mdm-cmu`, or a Hub id. Takes diffusers' options and `subfolder`.

        A `dtype` is also the precision of the arithmetic, whatever the folder's `bfloat16` setting is.
        """
        if options.get("dtype") or options.get("torch_dtype"):
            options.setdefault("bfloat16", False)
        hub_options = {name: options.pop(name) for name in HUB_OPTIONS if name in options}
        folder = Path(cls.download(pretrained_model_name_or_path, options.pop("subfolder", None), **hub_options))
        try:
            with _no_progress_bar():
                pipe = super().from_pretrained(
                    str(folder), **options | {"use_safetensors": True, "trust_remote_code": False}
                )
            if missing := [name for name, value in pipe.transformer.state_dict().items() if value.is_meta]:
                raise ValueError(f"the weights of {missing[0]} are missing. Copy or download it again.")
            pipe._styles.baked = pipe._styles.baked or [
                ActiveStyle(read_adapter(folder / _BAKED_STYLE.format(index))[0], strength)
                for index, strength in enumerate(pipe.config.baked_strengths or ())
            ]
            pipe.repertoire = Repertoire.read(folder)
        except (OSError, ValueError) as error:
            raise ValueError(f"Cannot load the model {pretrained_model_name_or_path}: {error}") from error
        if (folder / CARD_NAME).is_file():
            paths = (folder / CARD_NAME, folder / PREVIEW_NAME)
            pipe._origin.card_files = {path.name: path.read_bytes() for path in paths if path.is_file()}
        hub_options.pop("revision", None)
        pipe._load_text_encoder(**hub_options)
        return pipe

    def save_pretrained(
        self, save_directory: PathLike, safe_serialization: bool = True, *, push_to_hub: bool = False, **options: Any
    ) -> None:
        """Write a diffusers pipeline folder. Adapters must be unloaded first, after fusing if they are to stay.

        With `push_to_hub`, it takes that method's options too, and `repo_id` is by default the folder's name.
        """
        if not safe_serialization:
            raise ValueError("Pipelines are saved as safetensors only: from_pretrained reads no pickles.")
        folder = as_path(save_directory)
        repo_id = options.pop("repo_id", None) or folder.resolve().name
        push_options = {name: options.pop(name) for name in _PUSH_OPTIONS if name in options}
        self.register_to_config(baked_strengths=[style.strength for style in self._styles.baked] or None)
        with atomic_folder(folder) as draft, _no_progress_bar():
            super().save_pretrained(str(draft), **options)
            for index, style in enumerate(self._styles.baked):
                style.adapter.save(draft / _BAKED_STYLE.format(index))
            if self.repertoire:
                self.repertoire.save(draft)
            for path in draft.glob("text_encoder/*.safetensors"):
                shutil.copymode(draft / self.config_name, path)  # as the transformer does for its own
            for path in (draft / self.config_name, *draft.glob("*/*config.json")):
                _forget_origin(path)
            if self._origin.card_files and not (folder / CARD_NAME).exists():
                for name, content in self._origin.card_files.items():
                    (draft / name).write_bytes(content)
                adopt_card(draft, folder, [style.adapter for style in self._styles.baked])
        if push_to_hub:
            self.push_to_hub(repo_id, **push_options, **options)

    def push_to_hub(
        self,
        repo_id: str,
        commit_message: str | None = None,
        private: bool | None = None,
        token: str | None = None,
        create_pr: bool = False,
        *,
        subfolder: str | None = None,
        **save_options: Any,
    ) -> str:
        """Publish the pipeline with its card, and return the repo's address. A new repo is private by default.

        A text encoder that was named by a local folder is uploaded too, since nobody else has that folder.
        """
        pipe = copy.copy(self)
        if Path(self.config.text_encoder_id).is_absolute() or Path(self.config.text_encoder_id).is_dir():
            pipe._load_text_encoder()
            pipe.register_modules(text_encoder=pipe.text_encoder, tokenizer=pipe.tokenizer)
            pipe.register_to_config(text_encoder_id=DEFAULT_TEXT_ENCODER)
        with tempfile.TemporaryDirectory() as scratch:
            draft, message = Path(scratch), commit_message or "Upload the pipeline"
            pipe.save_pretrained(draft, **save_options)
            if not self._origin.card_files:
                name = repo_id.rpartition("/")[2]
                write_pipeline_card(draft, name=name, baked=[style.adapter for style in self._styles.baked])
            return upload(draft, repo_id, "from_pretrained", private, token, message, create_pr, subfolder)

    def _load_text_encoder(self, **hub_options: Any) -> None:
        if self.text_encoder is None or self.tokenizer is None:
            with hub_call(self.config.text_encoder_id):
                encoder, tokenizer = load_text_encoder(self.config.text_encoder_id, **hub_options)
            self.text_encoder = encoder.to(self.transformer.device) if self.text_encoder is None else self.text_encoder
            self.tokenizer = tokenizer if self.tokenizer is None else self.tokenizer


def _forget_origin(config: Path) -> None:
    """Remove the path that a component was loaded from."""
    fields = json.loads(config.read_text(encoding="utf-8"))
    kept = {key: value for key, value in fields.items() if not key.endswith("name_or_path")}
    config.write_text(json.dumps(kept, indent=2) + "\n", encoding="utf-8")


@contextmanager
def _no_progress_bar() -> Iterator[None]:
    was_enabled = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if was_enabled:
            logging.enable_progress_bar()
