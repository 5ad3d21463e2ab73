"""A prompt and a style to a rigged file: python examples/dance_like_a_chicken.py"""

from mdm_diffusers import StylizedMotionPipeline, export_motion

pipe = StylizedMotionPipeline.from_pretrained("mdm-cmu")
pipe.load_lora_weights("chicken")
print(export_motion(pipe("a person dances").motions[0], "dance.glb"))
