import pytest
import torch
from safetensors.torch import load_file

from mdm_diffusers import MDMTransformer
from mdm_diffusers.conversion.model import convert_model


@pytest.mark.parametrize("checkpoint", ["mdm/model000500000.pt", "mdm_ema/model000600000.pt"])
@pytest.mark.parametrize("case", ["single", "ragged"])
@pytest.mark.parametrize("branch", ["cond", "uncond"])
def test_forward_pass_matches_the_official_model(shared, tmp_path, checkpoint, case, branch):
    root = shared / "reference"
    path = root / "save" / checkpoint
    convert_model(path, root / "Mean.npy", root / "Std.npy", tmp_path)
    model = MDMTransformer.from_pretrained(tmp_path / "transformer")
    expected = load_file(root / f"expected/{path.parent.name}.safetensors")
    x, t, text, mask, lengths = (expected[f"{case}.{k}"] for k in ("x_t", "t", "text_hidden", "text_mask", "lengths"))
    prediction = model(x, t, text, mask, lengths, drop_text=torch.full((len(x),), branch == "uncond"))
    for ours, theirs, length in zip(prediction, expected[f"{case}.{branch}"], lengths, strict=True):
        torch.testing.assert_close(ours[:length], theirs[:length], atol=1e-4, rtol=0)


def test_the_default_config_is_the_papers():
    with torch.device("meta"):
        model = MDMTransformer()
        layer = torch.nn.TransformerDecoderLayer(512, 4, 1024)
    paper = {
        "num_features": 263, "latent_dim": 512, "num_layers": 8, "num_heads": 4, "ff_size": 1024, "dropout": 0.1,
        "text_dim": 768, "max_frames": 196, "mask_frames": True, "emb_before_mask": False, "frames_per_token": 1,
        "norm_first": False, "rotary": False, "pooled_text": False, "signal_scale": 1, "cosine_steps": None,
        "known_parts": 0,
    }  # fmt: skip
    assert {name: model.config[name] for name in paper} == paper
    linears = [(263, 512), (512, 512), (512, 512), (768, 512), (512, 263)]  # pose in, time (two), text, pose out
    outside = sum((inputs + 1) * outputs for inputs, outputs in linears)
    assert model.num_parameters() == 8 * sum(weight.numel() for weight in layer.parameters()) + outside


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
