"""Run by Blender, in a process of its own: `-- IN.fbx OUT.glb` or `-- IN.glb OUT.fbx FPS TAKES STAMP`."""

import json
import os
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any


def fbx_to_glb(source: str, target: str) -> None:
    """Also writes, beside `target` as JSON, the take that each clip is a part of."""
    import bpy

    keep_root_bones()
    bpy.ops.import_scene.fbx(filepath=source, use_image_search=False, anim_offset=0)
    for image in list(bpy.data.images):  # as in glTF, links do not lead out of the file's folder
        link = Path(bpy.path.abspath(image.filepath)).resolve()
        if not image.packed_file and not link.is_relative_to(Path(source).parent.resolve()):
            bpy.data.images.remove(image)
    disconnect_bones()
    Path(target).with_suffix(".json").write_text(json.dumps(stash_actions()))
    bpy.ops.export_scene.gltf(filepath=target, export_format="GLB")


def keep_root_bones() -> None:
    """Have the importer read a joint of the type Root as a bone. It would make the armature's object out of it."""
    from io_scene_fbx import parse_fbx

    parse = parse_fbx.parse

    def parse_with_limbs(*arguments: Any) -> Any:
        tree, version = parse(*arguments)
        for element in (element for section in tree.elems if section.id == b"Objects" for element in section.elems):
            if element.id == b"Model" and element.props[2] == b"Root":
                element.props[2] = b"LimbNode"
        return tree, version

    parse_fbx.parse = parse_with_limbs


def disconnect_bones() -> None:
    """The importer connects a bone that starts where its parent ends, such as the hips, and then it cannot travel."""
    import bpy

    for armature in [item for item in bpy.context.scene.objects if item.type == "ARMATURE"]:
        armature.hide_viewport = False
        bpy.context.view_layer.objects.active = armature
        bpy.ops.object.mode_set(mode="EDIT")
        for bone in armature.data.edit_bones:
            bone.use_connect = False
        bpy.ops.object.mode_set(mode="OBJECT")


def stash_actions() -> dict[str, str]:
    """Give each action to its object, so that all are exported. Returns their takes, by the actions' new names.

    The importer makes an action for each object that a take keys, named "object|take" or "object|take|layer".
    """
    import bpy

    takes = {}
    for index, action in enumerate(list(bpy.data.actions)):
        owners = [item for item in bpy.data.objects if item.animation_data and action.name.startswith(f"{item.name}|")]
        owner = max(owners, key=lambda item: len(item.name), default=None)
        take = action.name[len(owner.name) + 1 :] if owner else action.name.partition("|")[2]
        action.name = f"action{index:06}"
        takes[action.name] = re.sub(r"\|(Layer ?0|Base ?Layer)$", "", take)
        if owner and owner.animation_data.action != action:
            track = owner.animation_data.nla_tracks.new()
            track.name, track.mute = action.name, True
            track.strips.new(action.name, round(action.frame_range[0]), action)
    return takes


def glb_to_fbx(source: str, target: str, fps: str, takes: str, stamp: str) -> None:
    import bpy

    scene, lengths = bpy.context.scene, json.loads(takes)
    scene.name = next(iter(lengths))  # names a single take
    scene.render.fps = round(float(fps))
    scene.render.fps_base = scene.render.fps / float(fps)
    bpy.ops.import_scene.gltf(filepath=source, bone_heuristic="BLENDER")
    for shape in {bone.custom_shape for item in scene.objects if item.pose for bone in item.pose.bones} - {None}:
        bpy.data.objects.remove(shape)  # the importer's way of drawing bones
    place_attachments(source)
    rest = round(max(action.frame_range[1] for action in bpy.data.actions))
    scene.frame_start, scene.frame_end = 0, rest - 1
    if len(lengths) > 1:
        cut_into_strips(lengths)
    scene.frame_set(rest)  # FBX keeps the current pose as the model's own, from which engines build their avatars
    # The file's unit is chosen so that the armature needs no scale: centimetres for Mixamo's, otherwise metres.
    armatures = [item for item in scene.objects if item.type == "ARMATURE"]
    (armatures or scene.objects)[0]["generator"] = stamp
    in_centimetres = any(abs(item.matrix_world.median_scale - 0.01) < 1e-4 for item in armatures)
    bpy.ops.export_scene.fbx(
        filepath=target,
        apply_scale_options="FBX_SCALE_NONE" if in_centimetres else "FBX_SCALE_ALL",
        use_custom_props=True,
        add_leaf_bones=False,
        bake_anim_use_all_actions=False,
        bake_anim_use_nla_strips=len(lengths) > 1,
        bake_anim_simplify_factor=0,
        path_mode="COPY",
        embed_textures=True,
    )


def place_attachments(source: str) -> None:
    """Put what hangs from a bone where the GLB has it. On a scaled armature, the importer moves it along the bone."""
    import bpy

    with Path(source).open("rb") as file:
        nodes = json.loads(file.read(int.from_bytes(file.read(20)[12:16], "little")))["nodes"]
    names = Counter(node.get("name") for node in nodes)
    heights = {
        node.get("name"): node.get("matrix", [])[13:] or node.get("translation", [0, 0, 0])[1:] for node in nodes
    }
    for item in bpy.context.scene.objects:
        if item.parent_type == "BONE" and names[item.name] == 1 and abs(item.parent.scale[1] - 1) > 1e-3:
            item.location[1] = heights[item.name][0] - item.parent.data.bones[item.parent_bone].length


def cut_into_strips(lengths: dict[str, int]) -> None:
    """Each strip of the action becomes a take."""
    import bpy

    animated = [item.animation_data for item in bpy.context.scene.objects if item.animation_data]
    if len(animated) > 1:
        raise ValueError("several clips in one FBX file need a character that is one armature; write a .glb")
    data, start = animated[0], 0
    for track in list(data.nla_tracks):
        data.nla_tracks.remove(track)
    for name, frames in lengths.items():
        strip = data.nla_tracks.new().strips.new(name, 0, data.action)
        strip.name = name
        strip.action_frame_end, strip.action_frame_start = start + frames - 1, start
        start += frames


if __name__ == "__main__":
    import bpy
    import numpy

    vars(numpy).setdefault("bool", bool)  # Debian 12's Blender uses it, and Debian 12's NumPy lacks it
    bpy.ops.wm.read_factory_settings(use_empty=True)
    arguments = sys.argv[sys.argv.index("--") + 1 :]
    (fbx_to_glb if len(arguments) == 2 else glb_to_fbx)(*arguments)
    os._exit(0)  # bpy 4.2.0 crashes while it shuts down
