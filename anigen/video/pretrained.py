"""Starting from a GPT-2 that was trained on text."""

from typing import Any

import torch
import transformers

from anigen.errors import UserError

_ALIASES = {f"gpt2{size}": f"openai-community/gpt2{size}" for size in ("", "-medium", "-large", "-xl")}


def load(name: str) -> Any:
    """`name` is gpt2, gpt2-medium, gpt2-large, gpt2-xl, another GPT-2 on the Hub, or a folder that holds one."""
    transformers.logging.disable_progress_bar()
    try:
        gpt2, loading = transformers.GPT2Model.from_pretrained(
            _ALIASES.get(name, name), use_safetensors=True, output_loading_info=True
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(
            f"Cannot load model.pretrained={name}: {str(error).splitlines()[0]}\n"
            "It is downloaded on first use. Without a connection, name a folder that holds a copy."
        ) from None
    if loading["missing_keys"]:
        raise UserError(f"model.pretrained={name} is not a GPT-2.")
    return gpt2


def shape(gpt2: Any) -> dict[str, int]:
    return {"width": gpt2.config.n_embd, "layers": gpt2.config.n_layer, "heads": gpt2.config.n_head}


@torch.no_grad()
def transplant(source: Any, target: Any) -> None:
    """The tables of tokens and positions differ in length, and share their first rows."""
    for name, parameter in target.named_parameters():
        rows = source.get_parameter(name)[: len(parameter)]
        parameter[: len(rows)] = rows
