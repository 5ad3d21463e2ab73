from dataclasses import replace

import torch
from tiny import random_adapter, sample

from mdm_diffusers.motion.features import FEATURE_PARTS, UPPER_BODY
from mdm_diffusers.styles.adapter_file import read_adapter


def test_each_part_of_the_body_follows_the_style_that_lies_in_it(pipe, tmp_path):
    alone = {}
    for seed, (name, share) in enumerate({"arms": 0.1, "legs": 0.9}.items()):
        adapter = replace(random_adapter(pipe.transformer, seed=seed), name=name, sampling="paper", leg_share=share)
        adapter.save(tmp_path / f"{name}.safetensors")
        pipe.load_lora_weights(read_adapter(tmp_path / f"{name}.safetensors")[0])
        alone[name] = sample(pipe, num_inference_steps=1)
    pipe.set_adapters(["arms", "legs"])
    expected = torch.where(FEATURE_PARTS == UPPER_BODY, alone["arms"], alone["legs"])
    assert (alone["arms"] - alone["legs"]).abs().max() > 0.1
    torch.testing.assert_close(sample(pipe, num_inference_steps=1), expected, atol=1e-3, rtol=0)
