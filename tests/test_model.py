import pytest
import torch
from safetensors.torch import load_file

from mdm_diffusers import MDMTransformer

RENAMED = {
    "input_process.poseEmbedding": "proj_in",
    "output_process.poseFinal": "proj_out",
    "embed_timestep.time_embed": "time_embed",
    "embed_text": "text_embed",
    "seqTransDecoder.": "",
    "multihead_attn": "cross_attn",
    "out_proj": "to_out",
}


def official_model(path):

    state = {"feature_mean": torch.zeros(263), "feature_std": torch.ones(263)}
    for key, tensor in torch.load(path, weights_only=True).items():
        for old, new in RENAMED.items():
            key = key.replace(old, new)
        if "in_proj_" in key:
            state |= {key.replace("in_proj_", f"to_{x}."): part for x, part in zip("qkv", tensor.chunk(3), strict=True)}
        elif not key.endswith(".pe"):
            state[key] = tensor
    model = MDMTransformer(latent_dim=32, num_layers=2, ff_size=len(state["layers.0.linear1.weight"])).eval()
    model.load_state_dict(state)
    return model


@pytest.mark.parametrize("case", ["single", "ragged"])
@pytest.mark.parametrize("branch", ["cond", "uncond"])
def test_forward_pass_matches_the_official_model(shared, case, branch):
    model = official_model(shared / "reference/save/mdm/model000500000.pt")
    expected = load_file(shared / "reference/expected/mdm.safetensors")
    x, t, text, mask, lengths = (expected[f"{case}.{k}"] for k in ("x_t", "t", "text_hidden", "text_mask", "lengths"))
    prediction = model(x, t, text, mask, lengths, drop_text=torch.full((len(x),), branch == "uncond"))
    for ours, theirs, length in zip(prediction, expected[f"{case}.{branch}"], lengths, strict=True):
        torch.testing.assert_close(ours[:length], theirs[:length], atol=1e-4, rtol=0)


@pytest.mark.parametrize("length", [1, 7, 12])
def test_padding_does_not_change_a_prediction(length):
    torch.manual_seed(0)
    model = MDMTransformer(
        latent_dim=16, num_layers=1, text_dim=8, frames_per_token=4, norm_first=True, rotary=True, pooled_text=True
    ).eval()
    x, text, t = torch.randn(1, 30, 263), torch.randn(1, 6, 8), torch.tensor([5])
    alone = model(x[:, :length], t, text[:, :4], torch.ones(1, 4))
    padded = model(x, t, text, torch.arange(6)[None] < 4, torch.tensor([length]))
    torch.testing.assert_close(padded[:, :length], alone, atol=1e-5, rtol=0)
