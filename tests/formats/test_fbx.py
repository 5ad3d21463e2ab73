import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from bodies import turned, walk
from characters import character, matrix, play, points, skeleton
from formats.test_export import distances, require
from PIL import Image
from scipy.spatial.transform import Rotation

from mdm_diffusers import Motion, export_motion, load_motion
from mdm_diffusers.formats import fbx
from mdm_diffusers.formats.gltf_file import Gltf
from mdm_diffusers.formats.gltf_reader import clip_names

WALK = Motion(turned(walk(20)[0], 30))
DEFAULT_POSE = """
import json, pathlib, sys, bpy
bpy.ops.wm.read_factory_settings(use_empty=True)
bpy.ops.import_scene.fbx(filepath=sys.argv[-1], use_anim=False)
bpy.context.view_layer.update()
armature = bpy.data.objects["Armature"]
heads = {bone.name: armature.matrix_world @ bone.head for bone in armature.pose.bones}
text = json.dumps({name: (x, z, -y) for name, (x, y, z) in heads.items()})
pathlib.Path(sys.argv[-1]).with_suffix(".json").write_text(text)
"""
BIPED = """
import sys, bpy
bpy.ops.wm.read_factory_settings(use_empty=True)
bpy.context.scene.render.fps = 20
bpy.ops.import_scene.gltf(filepath=sys.argv[-2])
armature = next(item for item in bpy.data.objects if item.type == "ARMATURE")
armature.name = "Bip01"
bpy.ops.object.empty_add()
for frame in (0, 19):
    bpy.context.object.location.x = frame
    bpy.context.object.keyframe_insert("location", frame=frame)
bpy.context.scene.name, bpy.context.scene.frame_start, bpy.context.scene.frame_end = "Walk", 0, 19
options = {"bake_anim_use_all_actions": False, "bake_anim_use_nla_strips": False, "bake_anim_simplify_factor": 0}
bpy.ops.export_scene.fbx(filepath=sys.argv[-1], armature_nodetype="ROOT", add_leaf_bones=False, **options)
"""
TEXTURED_CUBES = """
import sys, bpy
bpy.ops.wm.read_factory_settings(use_empty=True)
for picture in sys.argv[-2:]:
    material = bpy.data.materials.new("Skin")
    material.use_nodes = True
    tree = material.node_tree
    texture = tree.nodes.new("ShaderNodeTexImage")
    texture.image = bpy.data.images.load(picture)
    tree.links.new(texture.outputs["Color"], tree.nodes["Principled BSDF"].inputs["Base Color"])
    bpy.ops.mesh.primitive_cube_add()
    bpy.context.object.data.materials.append(material)
bpy.ops.export_scene.fbx(filepath=sys.argv[-3], path_mode="ABSOLUTE")
"""


@pytest.fixture
def blender():
    command = None
    with suppress(ValueError):
        command = fbx.blender_command()
    require(command, "Blender")


def test_the_mannequin_loads_back(blender, tmp_path):
    path = export_motion(WALK, tmp_path / "-a é.fbx", 30)
    assert distances(load_motion(path).joints[:20], WALK.joints).mean() < 0.01


def test_names_scale_and_rest_pose_survive_the_way_out_and_in(blender, tmp_path):
    armature, joints = matrix(Rotation.from_euler("x", 90, degrees=True), scale=0.01), skeleton(droop=40, fingers=True)
    hero = character(tmp_path / "hero.glb", joints, armature)
    converted = export_motion(WALK, tmp_path / "first.fbx", character=hero)
    direct = export_motion(WALK, tmp_path / "direct.glb", character=hero)
    through = export_motion(WALK, tmp_path / "second.glb", character=converted)
    assert clip_names(fbx.Gltf.read(through)) == ["first", "second"]
    for rest in True, False:
        expected, found = play(direct, rest), play(through, rest)
        assert distances(points(found, joints), points(expected, joints)).max() < 1e-3
        assert max(np.abs(found[name] - expected[name])[:, :3, :3].max() for name in joints) < 1e-4


def test_the_default_pose_is_the_rest_pose_and_not_a_frame(blender, tmp_path):
    joints = skeleton() | {"Hips": (None, skeleton()["Hips"][1])}
    del joints["Root"]
    hero = character(tmp_path / "hero.glb", joints, matrix(Rotation.from_euler("x", 90, degrees=True), scale=0.01))
    path = export_motion(WALK, tmp_path / "a.fbx", character=hero, root_motion=True)
    (tmp_path / "look.py").write_text(DEFAULT_POSE)
    subprocess.run([*fbx.blender_command()[:-1], tmp_path / "look.py", "--", path], check=True, capture_output=True)
    found = json.loads(path.with_suffix(".json").read_text())
    assert max(distances(np.array(found[name]), np.array(at)) for name, (_, at) in joints.items()) < 1e-3


def test_textures_are_taken_only_from_the_files_folder(blender, tmp_path):
    (tmp_path / "in").mkdir()
    pictures = [tmp_path / "in/near.png", tmp_path / "far.png"]
    for picture in pictures:
        Image.new("RGB", (2, 2), "red").save(picture)
    (tmp_path / "make.py").write_text(TEXTURED_CUBES)
    command = [*fbx.blender_command()[:-1], tmp_path / "make.py", "--", tmp_path / "in/a.fbx", *pictures]
    subprocess.run(command, check=True, capture_output=True)
    assert [Path(image["name"]).stem for image in fbx.read_fbx(tmp_path / "in/a.fbx").json["images"]] == ["near"]


def test_a_root_bone_stays_a_bone_and_a_take_is_one_clip(blender, tmp_path):
    path = tmp_path / "biped.fbx"
    export_motion(WALK, tmp_path / "clips.glb")
    (tmp_path / "make.py").write_text(BIPED)
    command = [*fbx.blender_command()[:-1], tmp_path / "make.py", "--", tmp_path / "clips.glb", path]
    subprocess.run(command, check=True, capture_output=True)
    document = fbx.read_fbx(path)
    assert clip_names(document) == ["Walk"]
    document.write(tmp_path / "biped.glb")
    assert distances(load_motion(tmp_path / "biped.glb", clip="Walk").joints, WALK.joints).mean() < 0.01
    document = fbx.read_fbx(export_motion(WALK, tmp_path / "again.fbx", character=path))
    assert "Bip01" in [document.json["nodes"][node]["name"] for node in document.json["skins"][0]["joints"]]


def test_hips_straight_above_the_root_still_travel_and_attachments_stay_in_place(blender, tmp_path):
    document = Gltf.read(export_motion(WALK, tmp_path / "hero.glb", root_motion=True))
    nodes = document.json["nodes"]
    hand = next(node for node in nodes if node["name"] == "LeftHand")
    hand["children"].append(document.add("nodes", name="Socket", translation=[0.1, 0.02, 0]))
    nodes[1]["translation"][::2] = 0, 0
    next(node for node in nodes if node["name"] == "Armature")["scale"] = [10] * 3
    del document.json["skins"][0]["inverseBindMatrices"]
    document.write(hero := tmp_path / "hero.glb")
    fbx.read_fbx(export_motion(WALK, tmp_path / "a.fbx", character=hero)).write(tmp_path / "back.glb")
    expected, found = play(export_motion(WALK, tmp_path / "a.glb", character=hero)), play(tmp_path / "back.glb")
    assert distances(points(found, ["Hips", "Socket"]), points(expected, ["Hips", "Socket"])).max() < 0.01


def test_a_damaged_file_is_reported(blender, tmp_path):
    (tmp_path / "a.fbx").write_bytes(b"Kaydara FBX Binary  \0\x1a\0" + bytes(range(99)))
    with pytest.raises(ValueError, match=r"a\.fbx as a character: Blender could not convert"):
        export_motion(WALK, tmp_path / "a.glb", character=tmp_path / "a.fbx")


def test_text_is_refused_without_starting_blender(tmp_path):
    (tmp_path / "a.fbx").write_text("; FBX 7.4.0 project file")
    with pytest.raises(ValueError, match="FBX Binary"):
        fbx.read_fbx(tmp_path / "a.fbx")


def test_without_blender_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.delenv("MDM_BLENDER", raising=False)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    monkeypatch.setattr("shutil.which", lambda name: None)
    with pytest.raises(ValueError, match=r"blender\.org.*pip install bpy"):
        export_motion(WALK, tmp_path / "a.fbx")


def test_the_program_starts_with_factory_settings_and_runs_no_scripts_from_files(monkeypatch):
    monkeypatch.setenv("MDM_BLENDER", "My Apps/blender")
    monkeypatch.setattr("shutil.which", lambda name: name)
    program, *options = fbx.blender_command()
    assert program == "My Apps/blender"
    assert {"--background", "--factory-startup", "--disable-autoexec"} <= set(options[: options.index("--python")])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["generate", "walks", "-o", "a.fbx"], "MDM_BLENDER"),
        (["generate", "walks", "-o", "a.glb", "--character", "hero.fbx"], "MDM_BLENDER"),
        (["generate", "walks", "-o", "a.glb", "--character", "gone.glb"], "no character file"),
        (["export", "hero.fbx", "-o", "a.glb"], "MDM_BLENDER"),
    ],
)
def test_commands_fail_before_torch_is_imported(tmp_path, arguments, message):
    (tmp_path / "hero.fbx").touch()
    script = "import sys, mdm_diffusers.cli.main as cli\ntry: cli.main()\nfinally: assert 'torch' not in sys.modules"
    options = {"cwd": tmp_path, "env": os.environ | {"MDM_BLENDER": str(tmp_path / "gone")}, "text": True}
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, **options)
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1 and message in result.stderr
