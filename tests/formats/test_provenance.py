"""Which files an export replaces unasked."""

from pathlib import Path

import pytest
from bodies import walk
from characters import character, skeleton
from formats.test_fbx import blender  # noqa: F401

from mdm_diffusers import Motion, export_clips, export_motion, load_motion
from mdm_diffusers.cli.main import main
from mdm_diffusers.formats.gltf_file import Gltf

WALK = Motion(walk(12)[0])


@pytest.fixture
def hero(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return character(Path("hero.glb"), skeleton(fingers=True))


def assert_kept_unless_asked(path, cause, **options):
    before = Path(path).read_bytes()
    with pytest.raises(ValueError, match=f"{cause}.*--overwrite"):
        export_motion(WALK, path, **options)
    assert Path(path).read_bytes() == before
    export_motion(WALK, path, overwrite=True, **options)
    assert Path(path).read_bytes() != before


def test_a_forgotten_character_is_refused_before_the_model_loads(hero):
    Path("hero.csv").write_text("name,prompt\nWalk,a person walks")
    Path("no_model").mkdir()
    with pytest.raises(SystemExit, match=r"hero\.glb exists, and was made or changed by another program"):
        main(["clips", "hero.csv", "-o", "hero.glb", "--model", "no_model"])


@pytest.mark.parametrize("kind", [".glb", ".bvh"])
def test_our_own_output_is_written_again(hero, kind):
    Path(f"a{kind}").touch()
    for options in ({}, {"fps": 30, "root_motion": True}, {}, {"character": hero}):
        export_motion(WALK, f"a{kind}", **options)
    character(hero, skeleton(thigh=0.5, fingers=True), seed=1)  # the user has worked on it since
    export_motion(WALK, f"a{kind}", character=hero)
    assert_kept_unless_asked(f"a{kind}", "holds .* character")


def test_an_fbx_is_known_as_ours(hero, blender):  # noqa: F811
    for _ in range(2):
        export_motion(WALK, "a.fbx", character=hero)
    with pytest.raises(ValueError, match=r"holds the character hero\.glb"):
        export_motion(WALK, "a.fbx")
    with pytest.raises(ValueError, match="holds clips that the new file would not: a"):
        export_motion(WALK, "a.fbx", character="a.fbx", name="Run", overwrite_character=True)


def test_clips_and_other_characters_are_kept(hero):
    for names in (["Walk"], ["Run", "Walk"]):
        export_clips(dict.fromkeys(names, WALK), "set.glb", character=hero)
    assert_kept_unless_asked("set.glb", "would not: Run", character=hero, name="Walk")
    assert_kept_unless_asked("set.glb", "character hero.glb", character=character(Path("foe.glb")), name="Walk")


def test_a_file_that_was_changed_is_no_longer_ours(hero):
    document = Gltf.read(export_motion(WALK, "a.glb"))
    document.json["materials"][0]["name"] = "Painted"
    document.write(Path("a.glb"))
    assert_kept_unless_asked("a.glb", "another program")
    text = export_motion(WALK, "a.bvh").read_text()
    Path("a.bvh").write_text(text.replace("0.050000000000", "0.050000"))
    assert_kept_unless_asked("a.bvh", "another program")


def test_a_character_that_collects_clips_stays_the_users(hero):
    Path("old").mkdir()
    older = character(Path("old/hero.glb"))
    export_motion(WALK, hero, character=hero, overwrite_character=True)
    assert_kept_unless_asked(hero, "another program", character=older)


def test_a_mannequin_with_no_stamp_is_ours(hero):
    document = Gltf.read(export_motion(WALK, "a.glb"))
    document.binary = document.binary.replace(b"mdm-diffusers", b" " * 13)
    document.write(Path("a.glb"))
    export_motion(WALK, "a.glb")


def test_links_are_followed_and_a_tilde_is_the_home_folder(hero, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    target = export_motion(WALK, "~/assets/a.glb", character="~/hero.glb")
    assert target == tmp_path / "assets/a.glb"
    target.chmod(0o600)
    mode = target.stat().st_mode
    try:
        Path("a.glb").symlink_to(target)
    except OSError:
        pytest.skip("this account cannot make links")
    export_motion(Motion(walk(30)[0]), "a.glb", character=hero)
    assert Path("a.glb").is_symlink() and target.stat().st_mode == mode
    assert len(load_motion("~/assets/a.glb").joints) >= 30


def test_a_character_is_known_by_its_place_or_its_contents_and_not_by_its_name(hero):
    for folder in ("moved", "other"):
        Path(folder).mkdir()
    export_motion(WALK, "a.glb", character=hero)
    export_motion(WALK, "a.glb", character=hero.rename("moved/renamed.glb"))
    assert_kept_unless_asked("a.glb", "another character named", character=character(Path("other/renamed.glb")))
