import shutil
from pathlib import Path

import numpy as np
import torch
from bodies import walk

from mdm_diffusers import MDMTransformer
from mdm_diffusers.motion.features import joints_to_features
from mdm_diffusers.training.base import train_base
from mdm_diffusers.training.config import BaseTrainingConfig


def config_here(text_encoder, **options):
    """The run that made the stored checkpoint, in the working folder."""
    shutil.copytree(text_encoder, "encoder")
    Path("clips").mkdir()
    np.save("clips/walk.npy", joints_to_features(walk(120)[0]))
    Path("clips/metadata.csv").write_text("file_name,text\nwalk.npy,a person walks\n")
    sizes = {"latent_dim": 2, "num_layers": 1, "num_heads": 1, "ff_size": 2, "batch_size": 2, "steps": 4}
    fixed = {"text_encoder": "encoder", "checkpoint_every": 2, "learning_rate": 1e-3, "geometric_share": 0.25}
    return BaseTrainingConfig(data="clips", output="base", **sizes, **fixed, **options)


def test_a_base_checkpoint_of_version_0_1_0_is_continued(text_encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    steps = []
    config = config_here(text_encoder, on_step=lambda step, _: steps.append(step))
    config.output.mkdir()
    shutil.copy(Path(__file__).parents[1] / "regression/checkpoint_1/base.pt", "base/checkpoint.pt")
    before = torch.load("base/checkpoint.pt")["weights"]
    after = MDMTransformer.from_pretrained(train_base(config), subfolder="transformer").state_dict()
    assert steps == [3, 4]
    torch.testing.assert_close({name: after[name] for name in before}, before, atol=2e-3, rtol=0)
