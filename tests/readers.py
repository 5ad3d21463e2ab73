"""A file's animation on its own skeleton, in its own units and axes."""

from mdm_diffusers.formats.bvh_reader import BvhFile
from mdm_diffusers.formats.gltf_file import Gltf
from mdm_diffusers.formats.gltf_reader import read_armature, read_clip


def read_bvh(path):
    take = BvhFile(path)
    return take.select(range(take.num_frames)) if take.num_frames else take.rig.at_rest()


def read_gltf(path, clip=None):
    return read_clip(read_armature(Gltf.read(path)), clip)
