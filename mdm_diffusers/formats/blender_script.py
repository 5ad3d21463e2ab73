"""Run by Blender, in a process of its own: `-- IN.fbx OUT.glb` or `-- IN.glb OUT.fbx FPS TAKES STAMP`."""

import json
import sys
from pathlib import Path


def fbx_to_glb(source: str, target: str) -> None:
    import bpy

    bpy.ops.import_scene.fbx(filepath=source, use_image_search=False, anim_offset=0)
    for image in list(bpy.data.images):  # as in glTF, links do not lead out of the file's folder
        link = Path(bpy.path.abspath(image.filepath)).resolve()
        if not image.packed_file and not link.is_relative_to(Path(source).parent.resolve()):
            bpy.data.images.remove(image)
    for action in bpy.data.actions:  # named "object|take", or "object|take|layer"
        action.name = action.name.partition("|")[2].removesuffix("|Layer0").removesuffix("|BaseLayer") or action.name
    bpy.ops.export_scene.gltf(filepath=target, export_format="GLB")


def glb_to_fbx(source: str, target: str, fps: str, takes: str, stamp: str) -> None:
    import bpy

    scene, lengths = bpy.context.scene, json.loads(takes)
    scene.name = next(iter(lengths))  # names a single take
    scene.render.fps = round(float(fps))
    scene.render.fps_base = scene.render.fps / float(fps)
    bpy.ops.import_scene.gltf(filepath=source, bone_heuristic="BLENDER")
    for shape in {bone.custom_shape for item in scene.objects if item.pose for bone in item.pose.bones} - {None}:
        bpy.data.objects.remove(shape)  # the importer's way of drawing bones
    rest = round(max(action.frame_range[1] for action in bpy.data.actions))
    scene.frame_start, scene.frame_end = 0, rest - 1
    if len(lengths) > 1:
        cut_into_strips(lengths)
    scene.frame_set(rest)  # FBX keeps the current pose as the model's own, from which engines build their avatars
    # The file's unit is chosen so that the armature needs no scale: centimetres for Mixamo's, otherwise metres.
    armatures = [item for item in scene.objects if item.type == "ARMATURE"]
    armatures[0]["generator"] = stamp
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
