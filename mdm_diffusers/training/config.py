"""Options for training. The commands are generated from these classes, so this module does not import torch."""

import hashlib
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from tyro.conf import Suppress
from tyro.constructors import PrimitiveConstructorSpec

from mdm_diffusers.bundled import DEFAULT_MODEL, DEFAULT_TEXT_ENCODER, locate
from mdm_diffusers.files import check_output_folder
from mdm_diffusers.hub.licenses import hub_license
from mdm_diffusers.limits import MAX_TEMPO, MIN_TEMPO

CHECKPOINT_NAME = "checkpoint.pt"

# An option that is None stands for "as the recipe says", only until `__post_init__` fills the value in.
_FROM_RECIPE: Any = None
if TYPE_CHECKING:
    RecipeInt = int
    RecipeFloat = float
    RecipeStr = str
    RecipeBool = bool
else:
    RecipeInt, RecipeFloat, RecipeStr = int | None, float | None, str | None
    RecipeBool = Annotated[
        bool | None,
        PrimitiveConstructorSpec(  # a bare flag is True
            nargs="*",
            metavar="{True,False}",
            instance_from_str=lambda words: not ["true", "false"].index(" ".join(words).lower() or "true"),
            is_instance=lambda value: value is None or isinstance(value, bool),
            str_from_instance=lambda value: [str(value)],
        ),
    ]


@dataclass(kw_only=True)
class LoopConfig:
    """What every training run needs. Options left unset take the recipe's value."""

    RECIPES: ClassVar[dict[str, dict[str, Any]]]
    RESULTS: ClassVar[tuple[str, ...]]  # the files that a run writes; the first is written last

    data: tuple[Path, ...]
    """Folders of clips."""
    output: Path
    """Folder for the result, and for the checkpoint until the run ends."""
    recipe: Literal["fast", "paper"] = "fast"
    """Where unset options come from: settings for a laptop, or the paper's."""
    steps: RecipeInt = _FROM_RECIPE
    """Optimiser steps."""
    batch_size: RecipeInt = _FROM_RECIPE
    """Motions in a step, over all processes."""
    learning_rate: RecipeFloat = _FROM_RECIPE
    """The peak learning rate."""
    seed: int = 0
    """Seed for the starting weights and for every batch."""
    checkpoint_every: int = 50
    """Steps between checkpoints. The same command resumes from the last one."""
    gradient_accumulation: int = 1
    """Split each batch into this many passes, to save memory."""
    bfloat16: bool = True
    """Compute in bfloat16 where the hardware has it, unless accelerate is given a mixed precision."""
    report_to: tuple[str, ...] = ()
    """accelerate's trackers to log the loss to, such as tensorboard or wandb."""
    overwrite: bool = False
    """Replace a finished result in the output folder."""
    on_step: Suppress[Callable[[int, float], None] | None] = None
    """Called after each step with the number of steps done and the loss."""

    def __post_init__(self) -> None:
        self.data = tuple(Path(folder).expanduser() for folder in _several(self.data))
        self.output = Path(self.output).expanduser()
        self.report_to = _several(self.report_to)
        if self.recipe not in self.RECIPES:
            raise ValueError(f"recipe must be one of {', '.join(self.RECIPES)}, not {self.recipe!r}.")
        for name, value in self.RECIPES[self.recipe].items():
            if getattr(self, name) is None:
                setattr(self, name, value)
        self._require(1, math.inf, "steps", "batch_size", "checkpoint_every", "gradient_accumulation")
        self._require(0, math.inf, "learning_rate")
        self._require(0, 2**63 - 1, "seed")

    def _require(self, low: float, high: float, *names: str) -> None:
        for name in names:
            if not (low <= (value := getattr(self, name)) <= high and math.isfinite(value)):
                bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                raise ValueError(f"{name} must be {bounds}, not {value}.")

    def check_paths(self) -> None:
        """Fail before any long work if the clips are missing, or if the run would replace something unasked."""
        if not self.data:
            raise ValueError("Name a folder of clips as the data.")
        _require_folders(*self.data)
        self.check_output()

    def check_output(self) -> None:
        """Fail if the results cannot be written, or would replace something unasked."""
        check_output_folder(self.output, self.RESULTS, self.overwrite)

    def digest(self) -> str:
        """Identifies the settings that decide the trained weights."""
        free = {"data", "output", "model", "prior", "checkpoint_every", "gradient_accumulation", "report_to"}
        free |= {"overwrite", "preview", "license", "credit", "push_to_hub", "hub_model_id", "public"}
        free |= {"lora_config", "loss", "on_step"}
        settings = {field.name: getattr(self, field.name) for field in fields(self) if field.name not in free}
        return hashlib.sha256(repr(sorted(settings.items())).encode()).hexdigest()


def _require_folders(*folders: Path | None) -> None:
    if missing := [folder for folder in folders if folder and not folder.exists()]:
        raise FileNotFoundError(f"There is no folder {missing[0]}.")


def _several(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


@dataclass(kw_only=True)
class BaseTrainingConfig(LoopConfig):
    """Train a text-to-motion model on captioned clips: the open corpus, folders with a metadata.csv, or HumanML3D."""

    RECIPES: ClassVar = {
        "open": {
            "steps": 16_000, "batch_size": 512, "learning_rate": 2e-3, "latent_dim": 384, "num_layers": 6,
            "num_heads": 6, "ff_size": 1024, "geometric_share": 0.0, "known_share": 0.33,
            "text_encoder": "sentence-transformers/all-MiniLM-L6-v2",
        },
        "fast": {
            "steps": 6400, "batch_size": 64, "learning_rate": 2e-3, "latent_dim": 320, "num_layers": 6, "num_heads": 5,
            "ff_size": 896, "geometric_share": 0.25, "known_share": 0.4, "text_encoder": DEFAULT_TEXT_ENCODER,
        },
        "paper": {
            "steps": 500_000, "batch_size": 64, "learning_rate": 1e-4, "latent_dim": 512, "num_layers": 8,
            "num_heads": 4, "ff_size": 1024, "geometric_share": 0.0, "known_share": 0.0,
            "text_encoder": DEFAULT_TEXT_ENCODER,
        },
    }  # fmt: skip
    RESULTS: ClassVar = ("model_index.json", "transformer", "scheduler")

    recipe: Literal["open", "fast", "paper"] = "fast"  # type: ignore[assignment]
    """Where unset options come from: mdm-open's, whose data is an assembled corpus; a laptop's; or the paper's."""
    latent_dim: RecipeInt = _FROM_RECIPE
    """Width of the transformer."""
    num_layers: RecipeInt = _FROM_RECIPE
    """Decoder layers."""
    num_heads: RecipeInt = _FROM_RECIPE
    """Attention heads."""
    ff_size: RecipeInt = _FROM_RECIPE
    """Width of the feed-forward blocks."""
    geometric_share: RecipeFloat = _FROM_RECIPE
    """Share of the samples that are windows captioned by rule."""
    known_share: RecipeFloat = _FROM_RECIPE
    """Share of the samples in which some parts are given, as in editing."""
    text_encoder: RecipeStr = _FROM_RECIPE
    """Hub id or folder of the frozen, BERT-like text encoder."""
    start_from: str | None = None
    """A base to train further, in place of random weights; it decides the sizes. Its adapters will not carry over."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(1, math.inf, "latent_dim", "num_layers", "num_heads", "ff_size")
        self._require(0, 0.9, "geometric_share", "known_share")
        if self.latent_dim % (2 * self.num_heads):
            raise ValueError(f"latent_dim must be a multiple of twice num_heads ({self.num_heads}).")


@dataclass(kw_only=True)
class StyleTrainingConfig(LoopConfig):
    """Learn a style or an action from a few clips. Options left unset take the recipe's value."""

    RECIPES: ClassVar = {
        "fast": {
            "steps": 150, "batch_size": 8, "learning_rate": 7e-3, "prior_weight": 1.0, "crop_frames": 64,
            "prior_in_style": True, "anchor": True, "token": False, "adapt_output": True, "adapt_feed_forward": True,
            "adapt_frames": True, "adapt_cross_attention": False,
        },
        "paper": {
            "steps": 4000, "batch_size": 200, "learning_rate": 1e-5, "prior_weight": 1.0, "crop_frames": 196,
            "prior_in_style": False, "anchor": False, "token": True, "rank": 5, "adapt_output": False,
            "adapt_feed_forward": False, "adapt_frames": False, "adapt_cross_attention": True,
            "train_timesteps": 1000, "tempo": 1.0,
        },
    }  # fmt: skip
    ACTION_RECIPE: ClassVar = {  # in place of the fast recipe's values
        "prior_weight": 1.5, "crop_frames": 120, "adapt_cross_attention": True,
    }  # fmt: skip
    RESULTS: ClassVar = ("pytorch_lora_weights.safetensors", "README.md", "preview.gif")

    name: tuple[str, ...]
    """The style's name. Several names, with a folder each, make one adapter of them all, with a token for each."""
    action: str | None = None
    """Learn a move and not a manner: the words that will ask for it, such as "sword slash"."""
    clip: tuple[str, ...] = ()
    """The names of the clips to learn from, in a glTF or FBX file that has several."""
    model: str = DEFAULT_MODEL
    """The base model: a bundled name, a folder or a Hub id."""
    mirror: bool = False
    """Also learn from mirror images. Off by default, because a limp has a side."""
    crop_frames: RecipeInt = _FROM_RECIPE
    """Length of the windows cut from the clips, at 20 fps."""
    tempo: float | None = None
    """The style's pace in every action, as a multiple of the base's. The fast recipe measures it in the clips."""
    token: RecipeBool = _FROM_RECIPE
    """Give the style a text token, which is added to every prompt."""
    rank: int | None = None
    """The LoRA's rank. The fast recipe takes the highest, up to 8, that keeps the file under 0.85 MB."""
    adapt_q: bool = True
    """Adapt the query projections, beside keys and values."""
    adapt_output: RecipeBool = _FROM_RECIPE
    """Adapt the attention's output projections, as the paper's code does."""
    adapt_cross_attention: RecipeBool = _FROM_RECIPE
    """Adapt the attention to the text, beside the self-attention."""
    adapt_feed_forward: RecipeBool = _FROM_RECIPE
    """Adapt the feed-forward blocks."""
    adapt_frames: RecipeBool = _FROM_RECIPE
    """Adapt the first and the last layer, which read and write the frames."""
    train_timesteps: RecipeInt = _FROM_RECIPE
    """Length of the noise schedule in training. The fast recipe takes the base model's."""
    prior_weight: RecipeFloat = _FROM_RECIPE
    """The paper's lambda: weight of the loss on unstyled motion, which keeps other actions possible. 0 turns it off."""
    prior: Path | None = None
    """A folder of real unstyled motion for that loss. By default the base model generates some, once."""
    prior_mix: float = 0.0
    """With a real prior, the share of generated motion to mix into it."""
    prior_in_style: RecipeBool = _FROM_RECIPE
    """Give the prior the style's manner, so that the style also shows in actions that its clips lack."""
    anchor: RecipeBool = _FROM_RECIPE
    """On the prior, learn only the style's change to the base's own prediction, and not the motions themselves."""
    trajectory: bool = False
    """Train with the trajectory given, as PriorMDM does, so that a converted model follows paths well in this style."""
    preview: bool = True
    """Write preview.gif: reference, unstyled and styled motion side by side."""
    license: str = "other"
    """The licence in the card, as a Hub identifier such as cc-by-4.0."""
    credit: str = ""
    """A paragraph for the card on the clips' authors and terms."""
    push_to_hub: bool = False
    """Publish the adapter, card and preview when training ends."""
    hub_model_id: str | None = None
    """The repo to publish to. By default, the style's name under your account."""
    public: bool = False
    """Make a new repo public."""
    lora_config: Suppress[Any] = None
    """A `peft.LoraConfig`, in place of `rank` and the `adapt_` options."""
    loss: Suppress[Callable[..., Any] | None] = None
    """A function like `denoising_loss`, in its place."""

    def __post_init__(self) -> None:
        if self.action and self.recipe == "fast":
            vars(self).update({name: value for name, value in self.ACTION_RECIPE.items() if vars(self)[name] is None})
        super().__post_init__()
        self.license = hub_license(self.license)
        self.name = tuple(name.lower() for name in _several(self.name))
        self.model, self.prior = str(self.model), None if self.prior is None else Path(self.prior).expanduser()
        if not self.name or not all(re.fullmatch(r"[\w-]{1,64}", name) for name in self.name):
            raise ValueError(f"A style's name takes up to 64 letters, digits, _ and -; not {', '.join(self.name)!r}.")
        if len(set(self.name)) < len(self.name) or len(self.data) not in (1, len(self.name)):
            raise ValueError("Give each style a name of its own, and one data folder for each or for all.")
        self.clip = _several(self.clip)
        self.token = not self.action and (self.token or len(self.name) > 1)
        if self.action is not None:
            self._check_action(self.action)
        if self.tempo is not None:
            self._require(MIN_TEMPO, MAX_TEMPO, "tempo")
        if self.rank is not None:
            self._require(1, 512, "rank")
        self._require(12, math.inf, "crop_frames")
        self._require(0, math.inf, "prior_weight")
        self._require(0, 1, "prior_mix")
        if self.train_timesteps is not None:
            self._require(1, 10_000, "train_timesteps")

    def _check_action(self, phrase: str) -> None:
        if not re.search(r"\w", phrase) or re.search(r"[<>]", phrase) or len(phrase) > 200:
            raise ValueError(f'An action takes up to 200 characters of plain words, as "sword slash"; not {phrase!r}.')
        if len(self.name) > 1 or self.tempo not in (None, 1):
            raise ValueError("An action has one name and the pace of its clips. Leave out further names, and tempo.")

    def check_paths(self) -> None:
        super().check_paths()
        _require_folders(self.prior)
        locate(self.model, "pipelines")
