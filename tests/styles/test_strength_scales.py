from dataclasses import replace

import pytest
import torch
from tiny import random_adapter, sample

from mdm_diffusers.styles.adapter_file import read_adapter


@pytest.fixture
def even(pipe):
    return replace(random_adapter(pipe.transformer), name="odd", sampling="paper", scales=(0.1, 0.2, 0.6))


@pytest.mark.parametrize(("strength", "scale"), [(0, 0), (0.5, 0.2), (0.625, 0.4), (-0.25, -0.1), (1, 1), (1.5, 1.5)])
def test_a_strength_gives_its_scale_of_the_weights_fused_or_not(pipe, even, strength, scale):
    pipe.load_lora_weights(replace(even, scales=()), adapter_name="plain")
    pipe.set_adapters("plain", scale)
    wanted = sample(pipe)
    pipe.load_lora_weights(even)
    pipe.set_adapters("odd", strength)
    torch.testing.assert_close(sample(pipe), wanted, atol=1e-4, rtol=0)
    pipe.fuse_lora()
    pipe.unload_lora_weights()
    torch.testing.assert_close(sample(pipe), wanted, atol=1e-4, rtol=0)


def test_scales_are_stored_and_must_rise(even, tmp_path):
    even.save(tmp_path / "a.safetensors")
    assert read_adapter(tmp_path / "a.safetensors")[0].scales == [0.1, 0.2, 0.6]
    with pytest.raises(ValueError, match="scales must rise"):
        replace(even, scales=(0.5, 0.2))
