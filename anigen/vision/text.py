"""Text to a vector, by the frozen text half of CLIP or SigLIP."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from anigen.errors import UserError

_CLASSES = {"siglip": "SiglipTextModel", "clip": "CLIPTextModel"}


class TextEncoder:
    """`name` is a model on the Hugging Face Hub, or a folder that holds one."""

    def __init__(self, name: str, setting: str, device: torch.device | str = "cpu") -> None:
        import transformers

        transformers.logging.disable_progress_bar()
        transformers.logging.set_verbosity_error()  # or it lists each weight of the half that is not loaded
        try:
            # An export names its encoder. Left unsaid, transformers would offer to run that repository's code.
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            kind = config.model_type.removesuffix("_text_model")
            if kind not in _CLASSES:
                raise UserError(f"{setting}={name} is a {kind} model, not CLIP or SigLIP.")
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            network = getattr(transformers, _CLASSES[kind]).from_pretrained(name, use_safetensors=True)
        except (OSError, ValueError, RuntimeError) as error:
            raise UserError(
                f"Cannot load the text encoder {name}: {str(error).splitlines()[0]}\n"
                f"It is downloaded on first use. Without a connection, name a folder that holds a copy with {setting}=."
            ) from None
        self.network = network.to(device).eval().requires_grad_(False)
        self.cached = functools.lru_cache(4096)(lambda text: self([text])[0])
        self.width: int = network.config.hidden_size
        self.checksum = round(float(next(network.parameters())[:64].double().abs().sum()), 2)

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Tensor:
        """(N, width). SigLIP reads its last position, so every text is padded to the full length, as it trained."""
        length = self.network.config.max_position_embeddings
        tokens = self.tokenizer(
            list(texts), padding="max_length", truncation=True, max_length=length, return_tensors="pt"
        )
        pooled: Tensor = self.network(tokens["input_ids"].to(self.network.device)).pooler_output
        return pooled.float().cpu()
