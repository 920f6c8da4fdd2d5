import json

import safetensors.torch
import torch

# Changes to helpers.GAN, for the smallest projected discriminator.
PROJECTED = {"model__projected": 1, "model__backbone_side": 64, "model__head_width": 2}


def write_backbone(folder, seed=0):
    """A narrow EfficientNet with random weights, as the Hub holds timm's. Returns the network."""
    import timm

    torch.manual_seed(seed)
    network = timm.create_model("test_efficientnet", num_classes=2)
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1
            torch.nn.init.uniform_(norm.weight, 0.5, 1.5)
            torch.nn.init.normal_(norm.bias, std=0.2)
    network(torch.nn.functional.interpolate(torch.randn(8, 3, 8, 8), 64))  # sets the norms' statistics
    folder.mkdir()
    safetensors.torch.save_file(network.state_dict(), folder / "model.safetensors")
    described = {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.25, 0.3], "num_classes": 2}
    config = {"architecture": "test_efficientnet", "num_classes": 2, "pretrained_cfg": described}
    (folder / "config.json").write_text(json.dumps(config))
    return network.eval()
