"""The real Hub client against the loopback server. `test_hub.py` runs these with the environment that they need."""

import json
import re
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import torch
from bodies import walk
from hub_server import READ_TOKEN, WRITE_TOKEN, Hub, Repo
from huggingface_hub import ModelCard, constants
from tiny import random_adapter, sample

from mdm_diffusers import Motion, StylizedMotionPipeline, export_motion, push_style
from mdm_diffusers.cli.main import main
from mdm_diffusers.hub.publish import check_can_push
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME
from mdm_diffusers.styles.cards import write_pipeline_card, write_style_card

STYLE_FILES = {WEIGHT_NAME, "README.md", "preview.gif"}


@pytest.fixture(scope="session")
def server():
    address = urlsplit(constants.ENDPOINT)
    if address.hostname != "127.0.0.1":
        pytest.exit("Run test_hub.py instead: these cases must never reach the real Hub.", returncode=1)
    with Hub(address.port) as server:
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def hub(server, monkeypatch, tmp_path):
    """An empty Hub, an empty cache and working folder, and a login."""
    for table in (server.repos, server.faults, server.requests):
        table.clear()
    monkeypatch.setenv("HF_TOKEN", WRITE_TOKEN)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return server


@pytest.fixture
def style(pipe, tmp_path):
    """A style's folder, with things in it that must stay at home."""
    folder, adapter = tmp_path / "mine", random_adapter(pipe.transformer, "old")
    adapter.save(folder / WEIGHT_NAME)
    (folder / "clips").mkdir()
    for name in ("preview.gif", "checkpoint.pt", "train.log", "clips/walk.bvh", "other.safetensors"):
        (folder / name).write_text(name)
    write_style_card(folder, adapter, model="alice/base", license="mit", facts={})
    return folder


def run_snippet(card):
    names = {}
    exec(re.search(r"```python\n(.*?)```", card.decode(), re.S)[1], names)
    assert Path("walk.glb").read_bytes().startswith(b"glTF")
    Path("walk.glb").unlink()
    return names["pipe"]


def assert_no_local_paths(repo, tmp_path):
    parent = tmp_path.parent.parent.name.encode()  # of every scratch folder
    assert [name for name, content in repo.files.items() if parent in content] == []


def styled(pipe, source, **options):
    pipe.unload_lora_weights()
    pipe.load_lora_weights(source, **options)
    return sample(pipe)


def test_a_pushed_style_is_private_and_its_snippet_runs(hub, pipe, style, tmp_path, capsys):
    pipe.push_to_hub("base")
    local_card = (style / "README.md").read_bytes()
    main(["push", str(style), "alice/old"])
    assert f"{hub.url}/alice/old" in capsys.readouterr().err
    repo = hub.repos["alice/old"]
    assert (set(repo.files), repo.private, len(repo.commits)) == (STYLE_FILES, True, 1)
    assert_no_local_paths(repo, tmp_path)
    card = ModelCard(repo.files["README.md"].decode())
    assert (card.data.library_name, card.data.base_model, card.data.license) == ("mdm-diffusers", "alice/base", "mit")
    assert "lora" in card.data.tags and "(preview.gif)" in card.text
    assert (style / "README.md").read_bytes() == local_card
    expected = sample(run_snippet(local_card))
    shutil.rmtree(style)
    assert torch.equal(sample(run_snippet(repo.files["README.md"])), expected)


def test_several_styles_give_snippets_that_run(hub, pipe, tmp_path):
    pipe.save_pretrained("tiny-0")
    random_adapter(pipe.transformer, "old", "drunk").save(tmp_path / "bare" / WEIGHT_NAME)
    push_style("bare", "both")
    pipe = run_snippet(hub.repos["alice/both"].files["README.md"])
    assert pipe.get_active_adapters() == ["old_drunk"]
    pipe.fuse_lora()
    pipe.unload_lora_weights()
    pipe.push_to_hub("baked")
    baked, prompt = run_snippet(hub.repos["alice/baked"].files["README.md"]), "a person walks in <drunk> style"
    assert torch.equal(sample(baked, prompt), sample(pipe, prompt))


def test_only_a_new_repo_takes_the_visibility_asked_for(hub, pipe, style):
    main(["push", str(style), "alice/open", "--public"])
    push_style(style, "alice/open")
    push_style(style, "studio/closed")
    push_style(style, "studio/closed", private=False)
    pipe.push_to_hub("alice/model", private=False)
    private = {name: repo.private for name, repo in hub.repos.items()}
    assert private == {"alice/open": False, "studio/closed": True, "alice/model": False}


def test_training_can_end_with_a_push(hub, pipe, tmp_path, monkeypatch):
    pipe.push_to_hub("base")
    export_motion(Motion(walk(100)[0]), tmp_path / "clips" / "walk.npy")
    command = "train --data clips --name zombie --output out --model alice/base --steps 2 --prior-weight 0"
    command = f"{command} --push-to-hub --hub-model-id dead".split()
    with monkeypatch.context() as logged_out:
        logged_out.delenv("HF_TOKEN")
        with pytest.raises(SystemExit, match="hf auth login"):
            main(command)
    assert not Path("out").exists()
    main(command)
    repo = hub.repos["alice/dead"]
    assert (set(repo.files), repo.private) == (STYLE_FILES, True)
    assert_no_local_paths(repo, tmp_path)
    assert torch.equal(sample(run_snippet(repo.files["README.md"])), styled(pipe, "out"))


def test_a_pushed_pipeline_keeps_its_card_and_nothing_local(hub, tiny_model, style, tmp_path):
    source = shutil.copytree(tiny_model, tmp_path / "source")
    write_pipeline_card(source, license="mit", credit="Motion by the Example Lab.")
    pipe = StylizedMotionPipeline.from_pretrained(source)
    pipe.load_lora_weights(style)
    with pytest.raises(ValueError, match="An adapter is loaded"):
        pipe.push_to_hub("alice/early")
    assert not hub.requests
    pipe.fuse_lora()
    pipe.unload_lora_weights()
    (tmp_path / "baked").mkdir()
    (tmp_path / "baked" / "notes.txt").write_text("private")
    pipe.save_pretrained("baked", push_to_hub=True)
    assert torch.equal(sample(run_snippet(Path("baked/README.md").read_bytes())), sample(pipe))
    repo = hub.repos["alice/baked"]
    parts = {"README.md", "model_index.json", "transformer", "scheduler", "baked_styles", "text_encoder", "tokenizer"}
    assert ({name.split("/")[0] for name in repo.files}, repo.private) == (parts, True)
    assert_no_local_paths(repo, tmp_path)
    assert Path(pipe.config.text_encoder_id).is_dir()
    pulled = run_snippet(repo.files["README.md"])
    assert torch.equal(sample(pulled), sample(pipe))
    pulled.push_to_hub("alice/copy", subfolder="v2")
    card = hub.repos["alice/copy"].files["v2/README.md"]
    assert (card.count(b"Example Lab"), card.count(b"<old>")) == (1, 1)
    assert run_snippet(card).config._name_or_path.endswith("v2")


def test_revision_subfolder_and_weight_name(hub, pipe, style):
    push_style(style, "old")
    repo = hub.repos["alice/old"]
    first, first_output, first_file = repo.head, styled(pipe, style), repo.files[WEIGHT_NAME]
    pipe.unload_lora_weights()
    random_adapter(pipe.transformer, "old", seed=1).save(style / WEIGHT_NAME)
    push_style(style, "old")
    repo.files["earlier/a[1].safetensors"] = first_file
    assert torch.equal(styled(pipe, "alice/old"), styled(pipe, style))
    assert not torch.equal(styled(pipe, "alice/old"), first_output)
    assert torch.equal(styled(pipe, "alice/old", revision=first), first_output)
    assert torch.equal(styled(pipe, "alice/old", subfolder="earlier", weight_name="a[1].safetensors"), first_output)
    with pytest.raises(FileNotFoundError, match="no such revision"):
        pipe.load_lora_weights("alice/old", revision="v9")
    with pytest.raises(FileNotFoundError, match=f"alice/old has no later/{WEIGHT_NAME}"):
        pipe.load_lora_weights("alice/old", subfolder="later")


def test_a_pipeline_by_revision_with_its_text_encoder_by_id(hub, pipe):
    pipe.push_to_hub("base")
    repo = hub.repos["alice/base"]
    first = repo.head
    pipe.register_to_config(guidance_scale=7.0)
    pipe.push_to_hub("base")
    assert StylizedMotionPipeline.from_pretrained("alice/base").config.guidance_scale == 7
    assert StylizedMotionPipeline.from_pretrained("alice/base", revision=first).config.guidance_scale == 2
    pipe.register_to_config(text_encoder_id="alice/bert")
    pipe.push_to_hub("named")
    files = hub.repos["alice/named"].files
    assert json.loads(files["model_index.json"])["text_encoder_id"] == "alice/bert"
    assert not any(name.startswith("text_encoder") for name in files)


def test_a_cached_text_encoder_needs_no_request(hub, pipe, text_encoder, impatient):
    files = {path.name: path.read_bytes() for path in Path(text_encoder).iterdir()}
    hub.repos["alice/bert"] = Repo(False, {"1" * 40: files}, "1" * 40)
    pipe.register_to_config(text_encoder_id="alice/bert")
    pipe.register_modules(text_encoder=None, tokenizer=None)
    pipe.save_pretrained("model")
    command = ["generate", "a person walks", "--model=model", "--seconds=0.5", "-o", "a.npy"]
    for fault in ("drop", "stall"):
        hub.faults["/"] = fault
        hub.requests.clear()
        with pytest.raises(SystemExit, match="text encoder alice/bert must be downloaded once"):
            main(command)
        assert len(hub.requests) == 1
    hub.faults.clear()
    main(command)
    hub.requests.clear()
    main(command)
    assert not hub.requests
    next(Path(constants.HF_HUB_CACHE).rglob("model.safetensors")).unlink()  # as after an interrupted download
    main(command)
    assert hub.requests


def test_a_card_that_the_hub_refuses_leaves_no_repo(hub, style):
    card = (style / "README.md").read_text()
    for metadata in ("license: mine", "license: [mit"):
        (style / "README.md").write_text(card.replace("license: mit", metadata))
        with pytest.raises(ValueError, match="refuses the metadata"):
            push_style(style, "old")
        assert not hub.repos
    (style / "README.md").write_text(card.replace("license: mit", "license: CC-BY-4.0"))
    push_style(style, "old")
    assert ModelCard(hub.repos["alice/old"].files["README.md"].decode()).data.license == "cc-by-4.0"


def test_private_repos_need_a_token_and_then_work_offline(hub, pipe, style, monkeypatch):
    pipe.push_to_hub("base")
    push_style(style, "old")
    expected = styled(pipe, style)
    monkeypatch.delenv("HF_TOKEN")

    def pull(**options):
        return styled(StylizedMotionPipeline.from_pretrained("alice/base", **options), "alice/old", **options)

    with pytest.raises(FileNotFoundError, match=r"private.*hf auth login"):
        pull()
    assert torch.equal(pull(token=READ_TOKEN), expected)
    hub.requests.clear()
    assert torch.equal(pull(token=READ_TOKEN), expected)
    assert hub.requests and not any("/resolve/" in path for path in hub.requests)
    hub.faults["/"] = "drop"
    assert torch.equal(pull(), expected)
    hub.requests.clear()
    assert torch.equal(pull(local_files_only=True), expected)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert torch.equal(pull(), expected)
    with pytest.raises(FileNotFoundError, match=r"not in the cache.*offline"):
        pull(cache_dir="elsewhere")
    with pytest.raises(ConnectionError, match="offline"):
        push_style(style, "old", token=WRITE_TOKEN)
    assert not hub.requests


def test_code_and_pickles_are_never_fetched(hub, pipe):
    pipe.push_to_hub("base")
    files = hub.repos["alice/base"].files
    code = b"raise SystemExit('ran remote code')"
    files |= {"transformer/mdm_diffusers.py": code, "pipeline.py": code, "pytorch_lora_weights.bin": b"pickle"}
    assert Path(StylizedMotionPipeline.download("alice/base"), "model_index.json").is_file()
    assert torch.equal(sample(StylizedMotionPipeline.from_pretrained("alice/base")), sample(pipe))
    with pytest.raises(FileNotFoundError, match=f"has no {WEIGHT_NAME}"):
        pipe.load_lora_weights("alice/base")
    with pytest.raises(ValueError, match="is a pickle"):
        pipe.load_lora_weights("alice/base", weight_name="pytorch_lora_weights.bin")
    assert not [path for path in hub.requests if path.endswith((".py", ".bin"))]


def test_the_check_before_training(hub, monkeypatch):
    assert (check_can_push("old"), check_can_push("studio/old")) == ("alice/old", "studio/old")
    with pytest.warns(UserWarning, match="pushing to bob may be refused"):
        check_can_push("bob/old")
    for token, message in ((READ_TOKEN, "can only read"), ("hf_expired", r"401.*hf auth login")):
        with pytest.raises(PermissionError, match=message):
            check_can_push("old", token)
    hub.requests.clear()
    for name in ("", "a/b/c", "my style"):
        with pytest.raises(ValueError, match="USER/NAME"):
            check_can_push(name)
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(PermissionError, match="hf auth login"):
        check_can_push("old")
    assert not hub.requests and not hub.repos


def test_only_a_whole_adapter_is_pushed(hub, style):
    (style / WEIGHT_NAME).write_bytes((style / WEIGHT_NAME).read_bytes()[:-1])
    with pytest.raises(ValueError, match="not a whole safetensors"):
        push_style(style, "old")
    with pytest.raises(FileNotFoundError, match=f"has no {WEIGHT_NAME}"):
        push_style(style / "clips", "old")
    assert not hub.requests


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("mdm_diffusers.hub.fetch.SILENCE_LIMIT", 1.0)
    monkeypatch.setattr("time.sleep", lambda _: None)  # between the client's retries


@pytest.mark.parametrize(
    ("step", "fault", "message"),
    [
        ("/", 401, "refused access.*hf auth login"),
        ("/commit/", 403, "refused access.*hf auth login"),
        ("/commit/", 404, "no folder or Hub repo alice/old"),
        ("/commit/", 503, "503.*Try again later"),
        ("/create", "drop", "Check the connection"),
        ("/blobs/", "drop", "Check the connection"),
        ("/commit/", "drop", "Check the connection"),
        ("/create", "stall", "Check the connection"),
    ],
)
def test_a_failed_push_is_one_line_and_can_be_repeated(hub, style, impatient, step, fault, message):
    hub.faults[step] = fault
    with pytest.raises(SystemExit, match=f"^Error: .*{message}.*$"):
        main(["push", str(style), "alice/old"])
    assert not any(repo.files for repo in hub.repos.values())
    hub.faults.clear()
    push_style(style, "alice/old")
    assert set(hub.repos["alice/old"].files) == STYLE_FILES


@pytest.mark.parametrize(
    ("step", "fault", "message"),
    [
        ("/", 404, "no folder or Hub repo alice/old"),
        ("/", 403, "refused access"),
        ("/", "drop", "Check the connection"),
        ("/resolve/", "drop", "Check the connection"),
        ("/", "stall", "Check the connection"),
    ],
)
def test_a_failed_pull_is_one_line_and_can_be_repeated(hub, pipe, style, impatient, step, fault, message):
    push_style(style, "alice/old")
    hub.faults[step] = fault
    for load in (pipe.load_lora_weights, StylizedMotionPipeline.from_pretrained):
        with pytest.raises(OSError, match=f"^.*{message}.*$"):
            load("alice/old")
    hub.faults.clear()
    assert torch.equal(styled(pipe, "alice/old"), styled(pipe, style))
