import socket
import tempfile
import threading
from importlib.util import find_spec

import pytest
import torch
from bodies import walk
from browsers import require
from looks import green_character
from tiny import random_adapter, tiny_pipeline

from mdm_diffusers import Motion, export_motion
from mdm_diffusers.formats.export import export_clips
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME


@pytest.fixture(scope="session")
def files(text_encoder, tmp_path_factory):
    """Two styles on offer, two more that are both named `mine`, an adapter of two styles, clips and characters."""
    folder, model = tmp_path_factory.mktemp("files"), tiny_pipeline(text_encoder).transformer
    for seed, name in enumerate(("odd", "even")):
        random_adapter(model, name, seed=seed).save(folder / name / WEIGHT_NAME)
    for seed, owner in enumerate(("ann", "bob"), start=2):
        random_adapter(model, "mine", seed=seed).save(folder / f"{owner}.safetensors")
    random_adapter(model, "hot", "cold", seed=4).save(folder / "pair.safetensors")
    export_motion(Motion(walk()[0]), folder / "a walk.bvh")
    export_clips({"long": Motion(walk(30)[0]), "short": Motion(walk(16)[0])}, folder / "two clips.glb")
    green_character(folder / "hero.glb")
    green_character(folder / "gnome.glb", size=0.45)
    (folder / "metadata.csv").write_text("file_name,text\na walk.bvh,a person ambles\n")
    return folder


class RunningStudio:
    """A real server on the tiny model, which can be stopped, and started again at the same address."""

    def __init__(self, engine, scratch):
        self.engine, self.port, self._scratch = engine, 0, scratch
        self.start()
        self.url = f"http://127.0.0.1:{self.port}/"

    def start(self):
        from mdm_diffusers.studio.server import make_server

        listener = socket.create_server(("127.0.0.1", self.port))
        self.port, self._server = listener.getsockname()[1], make_server(self.engine, listener)
        self._thread = threading.Thread(target=self._server.run, args=([listener],))
        self._thread.start()

    def stop(self):
        self._server.should_exit = True
        self._thread.join()

    def kept(self):
        return sorted(path.name for path in self._scratch.glob("mdm-studio-*/**/*") if path.is_file())


@pytest.fixture(scope="module")
def studio(tiny_model, files, tmp_path_factory):
    require(find_spec("starlette") and find_spec("uvicorn"), "The studio extra")
    from mdm_diffusers.studio.engine import Engine

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(scratch := tmp_path_factory.mktemp("scratch")))
        running = RunningStudio(Engine(str(tiny_model), {name: files / name for name in ("odd", "even")}), scratch)
        yield running
        running.stop()
    assert not running.kept()


@pytest.fixture
def expected(pipe):
    """The joints that the library itself makes, from pairs of a style and its strength."""

    def generate(*styles, seed=3, **options):
        pipe.unload_lora_weights()
        for index, (source, _) in enumerate(styles):
            pipe.load_lora_weights(source, f"style{index}")
        pipe.set_adapters([f"style{index}" for index in range(len(styles))], [strength for _, strength in styles])
        options = {"prompt": "a person walks", "num_frames": 20} | options
        return pipe(**options, generator=torch.Generator().manual_seed(int(seed))).motions[0].joints.numpy()

    return generate
