"""Samples an anigen diffusion model with diffusers alone."""

from typing import Any

import torch
import torch.nn.functional as F
from diffusers import DiffusionPipeline, ImagePipelineOutput
from diffusers.utils.torch_utils import randn_tensor


class AnigenPipeline(DiffusionPipeline):  # type: ignore[misc]
    def __init__(
        self, unet: Any, conditioner: Any, scheduler: Any, text_encoder: Any = None, tokenizer: Any = None
    ) -> None:
        super().__init__()
        self.register_modules(
            unet=unet, conditioner=conditioner, scheduler=scheduler, text_encoder=text_encoder, tokenizer=tokenizer
        )

    _optional_components = ("text_encoder", "tokenizer")

    @torch.no_grad()
    def __call__(
        self,
        prompt: str | list[str] = "",
        negative_prompt: str = "",
        num_images_per_prompt: int = 1,
        num_inference_steps: int = 20,
        guidance_scale: float = 2.5,
        generator: torch.Generator | list[torch.Generator] | None = None,
        output_type: str = "pil",
    ) -> Any:
        prompts = [
            each for each in ([prompt] if isinstance(prompt, str) else prompt) for _ in range(num_images_per_prompt)
        ]
        inputs = torch.stack([self._input(each) for each in [*prompts, *[negative_prompt] * len(prompts)]])
        condition, (width, height) = self.conditioner(inputs), self.conditioner.config.size
        z = randn_tensor((len(prompts), 3, height, width), generator, self.device)
        self.scheduler.set_timesteps(num_inference_steps)
        for level in self.progress_bar(self.scheduler.timesteps):
            wanted, unwanted = self._predict(z.repeat(2, 1, 1, 1), level, condition).chunk(2)
            z = self.scheduler.step(unwanted.lerp(wanted, guidance_scale), level, z, generator=generator).prev_sample
        pictures = (z / 2 + 0.5).clamp(0, 1).permute(0, 2, 3, 1).cpu().numpy()
        return ImagePipelineOutput(self.numpy_to_pil(pictures) if output_type == "pil" else pictures)

    def _input(self, prompt: str) -> torch.Tensor:
        row: torch.Tensor = torch.zeros_like(self.conditioner.mean)
        parts = [" ".join(part.lower().split()) for part in prompt.split(",") if part.strip()]
        if parts and self.text_encoder:
            length = self.text_encoder.config.max_position_embeddings
            tokens = self.tokenizer(
                ", ".join(parts), padding="max_length", truncation=True, max_length=length, return_tensors="pt"
            )
            return torch.sub(
                self.text_encoder(tokens.input_ids.to(self.device)).pooler_output[0], self.conditioner.mean
            )
        tags = self.conditioner.config.tags
        for part in parts:
            if (tag := part if part in tags else part.replace("_", " ")) not in tags:
                raise ValueError(f'Unknown tag "{part}". pipeline.conditioner.config.tags lists those that it knows.')
            row[tags.index(tag)] = 1
        return row

    def _predict(self, z: torch.Tensor, level: torch.Tensor, condition: torch.Tensor) -> torch.Tensor:
        patch, (height, width), config = self.conditioner.config.patch, z.shape[2:], self.unet.config
        multiple = patch * 2 ** (len(config.block_out_channels) - 1)
        patches = F.pixel_unshuffle(F.pad(z, (0, -width % multiple, 0, -height % multiple)), patch).to(condition.dtype)
        if config.class_embed_type:
            output = self.unet(patches, level, None, class_labels=condition).sample
        else:
            output = self.unet(patches, level, condition.unflatten(1, (-1, config.cross_attention_dim))).sample
        return F.pixel_shuffle(output, patch)[:, :, :height, :width].float()
