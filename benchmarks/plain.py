"""The baselines of `python -m benchmarks`: each job as a plain script on the same libraries. Each imports its own.

python -m benchmarks.plain NAME ARGUMENTS
"""

import sys
from pathlib import Path


def crop(source: str, out: str, cascade: str, side: str) -> None:
    """Detect, cut and save, in one process."""
    import cv2

    detector = cv2.CascadeClassifier(cascade)
    for path in sorted(Path(source).rglob("*.jpg")):
        picture = cv2.imread(str(path))
        assert picture is not None
        grey = cv2.equalizeHist(cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY))
        for i, (x, y, w, h) in enumerate(detector.detectMultiScale(grey, 1.1, 5, minSize=(24, 24))):
            head = picture[max(0, y - h // 2) : y + h * 13 // 10, max(0, x - w * 2 // 5) : x + w * 7 // 5]
            cv2.imwrite(
                f"{out}/{path.stem}-{i}.jpg", cv2.resize(head, (int(side),) * 2, interpolation=cv2.INTER_LANCZOS4)
            )


def tag(source: str, out: str, tagger: str) -> None:
    """timm's own transform, and a text file for each picture."""
    import timm
    import torch
    from PIL import Image

    network = timm.create_model(f"local-dir:{tagger}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    paths = sorted(Path(source).rglob("*.jpg"))
    with torch.no_grad():
        for start in range(0, len(paths), 16):
            batch = torch.stack([transform(Image.open(path).convert("RGB")) for path in paths[start : start + 16]])
            for path, chances in zip(paths[start:], network(batch).sigmoid(), strict=False):
                Path(out, f"{path.stem}.txt").write_text(str((chances > 0.35).nonzero().flatten().tolist()))


def rank(source: str, out: str, run: str) -> None:
    """The published way: one picture at a time through the discriminator, sorted by logit."""
    import numpy as np
    import torch
    from PIL import Image

    import anigen

    model, logits = anigen.load(run), {}
    for path in Path(source).rglob("*.jpg"):
        x = torch.from_numpy(np.array(Image.open(path).resize(model.resolution))).permute(2, 0, 1)[None] / 127.5 - 1
        logits[path.name] = float(model.get_submodule("discriminator")(x, torch.zeros(1, 0), 1))
    Path(out, "ranking.txt").write_text("\n".join(sorted(logits, key=logits.__getitem__)))


def train_diffusion(source: str, out: str, side: str, batch: str, steps: str, tags: str) -> None:
    """diffusers' training loop, for a UNet of the tiny default's widths that takes tags by cross-attention."""
    import diffusers
    import numpy as np
    import torch
    from PIL import Image

    unet = diffusers.UNet2DConditionModel(
        in_channels=3,
        out_channels=3,
        block_out_channels=(64, 64, 64),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D", "UpBlock2D"),
        cross_attention_dim=64,
    )
    embed, scheduler, paths = (
        torch.nn.Linear(int(tags), 256),
        diffusers.DDPMScheduler(),
        sorted(Path(source).rglob("*.jpg")),
    )
    optimizer = torch.optim.AdamW([*unet.parameters(), *embed.parameters()], 1e-4)
    for _ in range(int(steps)):
        chosen = [Image.open(paths[i]).resize((int(side),) * 2) for i in torch.randint(len(paths), (int(batch),))]
        x = torch.from_numpy(np.array(chosen)).permute(0, 3, 1, 2) / 127.5 - 1
        noise, level = torch.randn_like(x), torch.randint(1000, (len(x),))
        condition = embed(torch.rand(len(x), int(tags)).round()).view(-1, 4, 64)
        torch.nn.functional.mse_loss(
            unet(scheduler.add_noise(x, noise, level), level, condition).sample, noise
        ).backward()
        optimizer.step()
        optimizer.zero_grad()
    unet.save_pretrained(out)


def sample_diffusers(folder: str, out: str, count: str) -> None:
    """The same weights and steps, through `anigen export`'s pipeline."""
    import diffusers

    pipeline = diffusers.DiffusionPipeline.from_pretrained(folder, trust_remote_code=True)
    for start in range(0, int(count), 4):
        for i, picture in enumerate(pipeline("tag 1", num_images_per_prompt=min(4, int(count) - start)).images):
            picture.save(f"{out}/{start + i}.png")


def sample_gan(run: str, out: str, count: str) -> None:
    """As NVIDIA's script does it: a seed at a time."""
    import torch
    from PIL import Image

    import anigen

    generator = anigen.load(run).get_submodule("generator")
    mapping, layers = generator.get_submodule("mapping"), 2 * len(list(generator.get_submodule("to_rgb").children()))
    for seed in range(int(count)):
        w = mapping(torch.randn(1, generator.get_buffer("w_avg").numel()), torch.zeros(1, 0))
        x = generator(w[:, None].expand(-1, layers, -1))[0]
        Image.fromarray((x * 127.5 + 128).clamp(0, 255).byte().permute(1, 2, 0).numpy()).save(f"{out}/{seed}.png")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
