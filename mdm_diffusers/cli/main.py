"""The `mdm` command: its subcommands, and errors as a line on stderr."""

import atexit
import gc
import io
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import tyro

from mdm_diffusers.cli.actions import actions
from mdm_diffusers.cli.clips import clips
from mdm_diffusers.cli.convert import convert
from mdm_diffusers.cli.edit import edit
from mdm_diffusers.cli.evaluate import evaluate
from mdm_diffusers.cli.export import export
from mdm_diffusers.cli.generate import generate
from mdm_diffusers.cli.inspect import inspect
from mdm_diffusers.cli.push import push
from mdm_diffusers.cli.studio import studio
from mdm_diffusers.cli.styles import styles
from mdm_diffusers.training.config import StyleTrainingConfig

_OUT_OF_MEMORY = re.compile("out of memory|DefaultCPUAllocator|bad_alloc")  # as torch reports it, on each device


def train(config: Annotated[StyleTrainingConfig, tyro.conf.arg(name="")]) -> None:
    """Learn a style from a folder of clips."""
    config.check_paths()
    from mdm_diffusers.training.style import train_style

    train_style(config)


COMMANDS: dict[str, Callable[..., Any]] = {
    "generate": generate,
    "edit": edit,
    "clips": clips,
    "export": export,
    "inspect": inspect,
    "actions": actions,
    "styles": styles,
    "train": train,
    "push": push,
    "convert": convert,
    "evaluate": evaluate,
    "studio": studio,
}


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn bad input into a message and a non-zero exit, and warnings into one line, with no traceback."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
        try:
            yield
        except (ValueError, OSError) as error:
            sys.exit(f"Error: {error}")
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not _OUT_OF_MEMORY.search(str(error)):
                raise
            sys.exit("Error: Out of memory. Ask for shorter or fewer motions, or in training for a lower --batch-size.")
        except KeyboardInterrupt:
            sys.exit(130)


def main(args: Sequence[str] | None = None) -> None:
    if args is None:  # the process is ours: searching all of torch's objects for garbage would cost seconds
        gc.set_threshold(100_000, 100, 1000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe cannot encode every name
        sys.stdout.reconfigure(errors="backslashreplace")
    with plain_errors():
        tyro.extras.subcommand_cli_from_dict(
            COMMANDS, prog="mdm", description="Text to 3D human motion, in any style.", args=args
        )
