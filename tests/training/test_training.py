import errno
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from bodies import walk
from diffusers import DDPMScheduler
from peft import LoraConfig
from safetensors.torch import load_file
from tiny import sample

from mdm_diffusers import Motion, StyleTrainingConfig, StylizedMotionPipeline, denoising_loss, train_style
from mdm_diffusers.pipeline.schedule import cosine_scheduler, training_scheduler
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME, StyleAdapter, read_adapter
from mdm_diffusers.training.base import train_base
from mdm_diffusers.training.clips import take_features
from mdm_diffusers.training.config import BaseTrainingConfig


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    for name, speed in (("slow", 0.02), ("fast", 0.05)):
        np.save(folder / f"{name}.npy", take_features(Motion(walk(60, speed)[0])))
    (folder / "metadata.csv").write_text("file_name,text\nslow.npy,a person ambles\nfast.npy,a person strides\n")
    return folder


@pytest.fixture
def config(clips, tiny_model, tmp_path):
    def make(output="out", **options):
        fixed = {"data": clips, "name": "odd", "model": tiny_model, "steps": 6, "batch_size": 2, "crop_frames": 24}
        return StyleTrainingConfig(output=tmp_path / output, **fixed | {"preview": False, "bfloat16": False} | options)

    return make


def weights(folder):
    return load_file(folder / WEIGHT_NAME)


def spy(calls, fail_at=None, error=KeyboardInterrupt):
    def loss(model, scheduler, batch):
        if len(calls) == fail_at:
            raise error
        calls.append((batch, losses := denoising_loss(model, scheduler, batch)))
        return losses

    return loss


def test_a_run_learns_and_leaves_an_adapter_a_card_and_a_preview(config, pipe, clips):
    folder = train_style(config(steps=60, learning_rate=0.03, prior_weight=0, tempo=1, preview=True))
    assert sorted(path.name for path in folder.iterdir()) == ["README.md", "preview.gif", WEIGHT_NAME]
    target = torch.from_numpy(np.load(clips / "slow.npy")).mean(dim=0)
    before = ((sample(pipe, guidance_scale=1) - target) / pipe.transformer.feature_std).square().mean()
    pipe.load_lora_weights(folder)
    after = sample(pipe, guidance_scale=1, style_guidance="paper")
    assert pipe.get_active_adapters() == ["odd"]
    assert ((after - target) / pipe.transformer.feature_std).square().mean() < before - 3


def test_the_prior_shares_the_timesteps_and_is_weighted_by_lambda(config, clips):
    calls = []
    train_style(config(steps=1, prior_weight=0.25, prior=clips, prior_mix=0.5, loss=spy(calls)))
    batch, losses = calls[0]
    assert torch.equal(batch.timesteps[:2], batch.timesteps[2:])
    torch.testing.assert_close((losses * batch.weights).mean(), losses[:2].mean() + 0.25 * losses[2:].mean())


def test_training_timesteps_spread_the_bases_own_schedule():
    linear = DDPMScheduler(num_train_timesteps=100, beta_start=1e-3, beta_end=0.2)
    for base in (linear, cosine_scheduler(100)):
        assert torch.equal(training_scheduler(base, None).betas, base.betas)
        finer = training_scheduler(base, 1000).alphas_cumprod[9::10]
        torch.testing.assert_close(finer, base.alphas_cumprod, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("options", "layers", "rank"),
    [
        ({}, "linear1 linear2 proj_in proj_out to_k to_out to_q to_v", 8),
        ({"adapt_feed_forward": False, "adapt_frames": False, "token": True}, "to_k to_out to_q to_v", 8),
        ({"adapt_q": False, "adapt_output": True, "rank": 3, "mirror": True, "recipe": "paper"}, "to_k to_out to_v", 3),
        ({"adapt_feed_forward": True, "recipe": "paper"}, "linear1 linear2 to_k to_q to_v", 5),
        ({"lora_config": LoraConfig(r=2, lora_alpha=8, target_modules=["to_v"], lora_dropout=0.1)}, "to_v", 2),
    ],
)
def test_the_knobs_choose_what_is_adapted(config, options, layers, rank):
    adapter = read_adapter(train_style(config(**options)) / WEIGHT_NAME)[0]
    assert (sorted({name.rsplit(".")[-1] for name in adapter.factors}), adapter.rank) == (layers.split(), rank)
    assert all((b @ a).any() for a, b in adapter.factors.values())


def test_several_styles_share_an_adapter_with_a_token_each(config, pipe, clips):
    pipe.load_lora_weights(train_style(config(data=[clips / "slow.npy", clips / "fast.npy"], name=["slow", "Fast"])))
    assert not torch.equal(*(sample(pipe, f"a person walks in <{name}> style.") for name in ("slow", "fast")))
    with pytest.raises(ValueError, match="same clips"):
        train_style(config("other", name=["a", "b"]))


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_a_checkpoint_of_version_0_1_0_is_continued_even_twice(clips, tiny_model, tmp_path, recipe):
    stored = Path(__file__).parents[1] / "regression/checkpoint_1"
    shutil.copy(stored / f"{recipe}.pt", tmp_path / "checkpoint.pt")  # after 2 of 6 steps
    before = torch.load(tmp_path / "checkpoint.pt")["weights"]
    options = {"recipe": recipe, "steps": 6, "batch_size": 2, "checkpoint_every": 2, "learning_rate": 1e-6}
    made, calls = StyleTrainingConfig(data=clips, name="odd", model=tiny_model, output=tmp_path, **options), []
    with pytest.raises(KeyboardInterrupt), pytest.warns(UserWarning, match="0.1.0"):
        train_style(replace(made, loss=spy([], fail_at=2)))
    with pytest.warns(UserWarning, match="0.1.0"):
        after = weights(train_style(replace(made, loss=spy(calls), preview=False)))
    assert len(calls) == 2
    assert after.pop("style_tokens.odd").any()
    expected = {"transformer." + name.replace(".default", ""): weight for name, weight in before.items()}
    torch.testing.assert_close({name: weight.float() for name, weight in after.items()}, expected, atol=3e-4, rtol=0)


@pytest.mark.parametrize("stop", [1, 3, 5])
def test_an_interrupted_run_resumes_to_the_same_weights(config, stop):
    options = {"checkpoint_every": 2, "lora_config": LoraConfig(target_modules=["to_v"], lora_dropout=0.2)}
    expected, calls = weights(train_style(config("whole", loss=spy([]), **options))), []
    with pytest.raises(KeyboardInterrupt):
        train_style(config(loss=spy([], fail_at=stop), **options))
    resumed = weights(train_style(config(loss=spy(calls), **options)))
    assert len(calls) == 6 - stop // 2 * 2
    torch.testing.assert_close(resumed, expected, atol=0, rtol=0)


def test_a_run_stopped_after_its_last_step_replaces_the_whole_result_on_resuming(config, monkeypatch):
    expected, folder = weights(train_style(config("whole"))), train_style(config(seed=1, steps=1))
    (folder / "preview.gif").write_text("of the style that is replaced")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(StyleAdapter, "save", lambda *_: sys.exit())
        train_style(config(overwrite=True))
    train_style(config(overwrite=True, loss=spy([], fail_at=0, error=AssertionError)))
    torch.testing.assert_close(weights(folder), expected, atol=0, rtol=0)
    assert sorted(path.name for path in folder.iterdir()) == ["README.md", WEIGHT_NAME]
    assert "preview" not in (folder / "README.md").read_text()


def test_the_scale_of_float16_gradients_is_resumed(config, monkeypatch):
    def accelerator(**options):
        scalers.append(torch.amp.GradScaler("cpu", init_scale=1, growth_interval=1))
        result = Accelerator(**options)
        result.scaler = scalers[-1]
        return result

    scalers = []
    monkeypatch.setattr("mdm_diffusers.training.loop.Accelerator", accelerator)
    with pytest.raises(KeyboardInterrupt):
        train_style(config(checkpoint_every=2, loss=spy([], fail_at=3)))
    train_style(config())
    assert scalers[-1].get_scale() == 2**6


def test_a_cpu_takes_a_large_batch_in_parts_with_the_same_result(config, monkeypatch):
    whole, parts = [], []
    expected = weights(train_style(config("whole", steps=2, recipe="paper", loss=spy(whole))))
    monkeypatch.setattr("mdm_diffusers.training.loop._CPU_TOKENS", 1)
    split = weights(train_style(config(steps=2, recipe="paper", loss=spy(parts))))
    assert [[len(batch.sample) for batch, _ in calls] for calls in (whole, parts)] == [[4] * 2, [1] * 8]
    torch.testing.assert_close(split, expected, atol=1e-7, rtol=0)


def test_a_batch_too_large_for_the_device_names_the_cure(config):
    with pytest.raises(ValueError, match="gradient_accumulation"):
        train_style(config(loss=spy([], fail_at=0, error=torch.OutOfMemoryError)))


def test_a_checkpoint_resumes_only_its_own_run(config, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train_style(config(checkpoint_every=1, loss=spy([], fail_at=2)))
    with pytest.raises(ValueError, match="other settings"):
        train_style(config(rank=2))
    (tmp_path / "out/checkpoint.pt").write_bytes(b"cut")
    with pytest.raises(ValueError, match="not a readable checkpoint"):
        train_style(config())


def test_a_full_disk_harms_no_earlier_file(config, monkeypatch):
    folder = train_style(config())
    with pytest.raises(KeyboardInterrupt):
        train_style(config(seed=1, overwrite=True, checkpoint_every=1, loss=spy([], fail_at=2)))
    before = {path: path.read_bytes() for path in folder.iterdir()}

    def fill(path, data):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill)
    with pytest.raises(OSError, match="No space"):
        train_style(config(seed=1, overwrite=True, checkpoint_every=1))
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_nothing_is_replaced_unasked(config, tmp_path):
    first = (train_style(config()) / WEIGHT_NAME).read_bytes()
    with pytest.raises(ValueError, match="--overwrite"):
        train_style(config(seed=1))
    assert (tmp_path / "out" / WEIGHT_NAME).read_bytes() == first
    assert (train_style(config(seed=1, overwrite=True)) / WEIGHT_NAME).read_bytes() != first
    with pytest.raises(KeyboardInterrupt):
        train_style(config("stopped", checkpoint_every=1, loss=spy([], fail_at=2)))
    (tmp_path / "stopped/README.md").write_text("added meanwhile")
    with pytest.raises(ValueError, match="README"):
        train_style(config("stopped"))
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(ValueError, match="README"):
        train_style(config("."))
    with pytest.raises(ValueError, match="--overwrite"):
        rival = tmp_path / "contested" / WEIGHT_NAME
        train_style(config("contested", checkpoint_every=1, on_step=lambda *_: rival.write_bytes(first)))
    assert rival.read_bytes() == first


def test_paths_may_start_at_home_and_all_are_checked_first(config, tmp_path):
    made = StyleTrainingConfig(data="~/a", output="~/b", prior="~/c", name="odd")
    assert {made.data[0].parent, made.output.parent, made.prior.parent} == {Path.home()}
    for options in ({"prior": tmp_path / "gone"}, {"model": tmp_path / "gone"}):
        with pytest.raises(FileNotFoundError, match="gone"):
            config(**options).check_paths()


@pytest.mark.parametrize("spoil", [lambda loss: loss * torch.nan, lambda loss: (loss * 0).sqrt()])
def test_a_loss_or_gradient_that_is_not_finite_saves_nothing(config, tmp_path, spoil):
    with pytest.raises(ValueError, match="not finite"):
        train_style(config(checkpoint_every=1, loss=lambda *args: spoil(denoising_loss(*args))))
    assert not list(tmp_path.glob("out/*"))


def test_the_generated_prior_is_cached_and_remade_if_damaged(config, monkeypatch):
    expected = weights(train_style(config("first")))
    for path in Path(os.environ["HF_ASSETS_CACHE"]).rglob("*"):
        if path.is_file():
            path.write_bytes(b"cut")
    torch.testing.assert_close(weights(train_style(config("second"))), expected, atol=0, rtol=0)
    monkeypatch.setattr("mdm_diffusers.training.prior.save", lambda _: pytest.fail("generated again"))
    torch.testing.assert_close(weights(train_style(config("third"))), expected, atol=0, rtol=0)


# With plain gradient descent the trained weights show the gradients; Adam would hide their scale.
WITH_SGD = """
import os, sys, torch
from mdm_diffusers.cli.main import main
from mdm_diffusers.styles.adapter_file import StyleAdapter
torch.optim.AdamW = lambda weights, rate, **_: torch.optim.SGD(weights, rate)
save = StyleAdapter.save
StyleAdapter.save = lambda *args: (print("writer", os.environ["RANK"]), save(*args))
main(sys.argv[1:])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs gloo")
def test_two_processes_and_accumulation_give_the_gradients_of_one_batch(
    config, clips, tiny_model, tmp_path, monkeypatch
):
    monkeypatch.setattr(torch.optim, "AdamW", lambda weights, rate, **_: torch.optim.SGD(weights, rate))
    options = {"recipe": "paper", "steps": 2, "batch_size": 3, "learning_rate": 1.0, "crop_frames": 24}
    untrained = weights(train_style(config("untrained", **options | {"learning_rate": 0})))
    one = weights(train_style(config("one", **options)))
    assert max((one[key] - untrained[key]).abs().max() for key in one) > 1e-2
    accumulated = weights(train_style(config("accumulated", gradient_accumulation=4, **options)))
    torch.testing.assert_close(accumulated, one, atol=1e-5, rtol=0)

    (tmp_path / "script.py").write_text(WITH_SGD)
    command = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2", "script.py"]
    command += ["train", f"--data={clips}", f"--model={tiny_model}", "--name=odd", "--output=two", "--no-bfloat16"]
    command += ["--gradient-accumulation=2", "--no-preview", *(f"--{key}={value}" for key, value in options.items())]
    environment = os.environ | {"ACCELERATE_USE_CPU": "true", "OMP_NUM_THREADS": "1"}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert [line for line in result.stdout.splitlines() if "writer" in line] == ["writer 0"]
    torch.testing.assert_close(weights(tmp_path / "two"), one, atol=1e-5, rtol=0)


def test_trackers_get_the_loss_of_each_step(config):
    from accelerate.tracking import GeneralTracker

    class Tracker(GeneralTracker):
        name, requires_logging_directory, tracker = "list", False, None

        def log(self, values, step=None):
            steps.append((step, values["loss"]))

    steps, calls = [], []
    train_style(config(steps=2, prior_weight=0, report_to=[Tracker()], loss=spy(calls)))
    assert steps == [(step, pytest.approx(losses.mean().item())) for step, (_, losses) in enumerate(calls)]


@pytest.mark.parametrize(
    "options",
    [{"name": "two words"}, {"name": ["a", "a"]}, {"rank": 0}, {"steps": 0}, {"prior_weight": -1}, {"recipe": "x"},
     {"tempo": 0}, {"action": " "}, {"action": "<a>"}, {"action": "slash", "tempo": 2}],
)  # fmt: skip
def test_bad_options_are_refused_at_once(config, options):
    with pytest.raises(ValueError):
        config(**options)


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_a_base_trains_resumes_and_generates(clips, text_encoder, tmp_path, recipe):
    data = tmp_path / "HumanML3D"
    for folder in ("new_joint_vecs", "texts"):
        (data / folder).mkdir(parents=True)
    np.save(data / "new_joint_vecs/1.npy", np.load(clips / "fast.npy"))
    (data / "texts/1.txt").write_text("a person walks#walk/VERB#0.0#0.0\n")
    np.save(data / "Mean.npy", np.zeros(263))
    np.save(data / "Std.npy", np.full(263, 0.5))

    def train(name, on_step=None):
        sizes = {"latent_dim": 16, "num_layers": 1, "num_heads": 2, "ff_size": 16, "batch_size": 4, "steps": 4}
        options = {"recipe": recipe, "text_encoder": str(text_encoder), "checkpoint_every": 2, **sizes}
        options["on_step"] = on_step
        return StylizedMotionPipeline.from_pretrained(
            train_base(BaseTrainingConfig(data=data, output=tmp_path / name, **options))
        )

    whole = train("whole")
    with pytest.raises(SystemExit):
        train("resumed", on_step=lambda step, loss: step == 3 and sys.exit())
    assert train("resumed").transformer.config.fingerprint == whole.transformer.config.fingerprint
    assert whole.transformer.config.fingerprint == whole.transformer.compute_fingerprint()
    assert len(whole("a person walks", 12, 2).motions[0].joints) == 12
    is_paper = recipe == "paper"
    assert whole.scheduler.config.num_train_timesteps == (100 if is_paper else 1000)
    assert (whole.transformer.feature_std == 0.5).all() == is_paper
