"""Files in and out: BVH, glTF and previews; recognising a rig and retargeting it."""
