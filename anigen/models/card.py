"""The model card that accompanies an export."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from anigen.models.base import Model
from anigen.models.pictures import PictureModel
from anigen.models.provenance import Provenance, shown_fd
from anigen.runtime.files import digest, printable
from anigen.runtime.settings import sides

_LISTED_TAGS = 40
_SIGNATURE = "<!-- anigen updates this card until you edit it. "
_UNSIGNED_START = "---\nlibrary_name: anigen\nlicense: unknown\n"


def model_card(model: Model, provenance: Provenance, prompt: str) -> str:
    """Markdown with the Hub's front matter. It names no path of the machine that trained the model."""
    from_seeds = "text-to-image" if _prompted(model) else "unconditional-image-generation"
    front = {
        "library_name": "anigen",
        "license": "unknown",
        "pipeline_tag": from_seeds if isinstance(model, PictureModel) else "image-to-image",
        "tags": ["anime", model.family],
    }
    text = f"""---
{yaml.safe_dump(front)}---

# {provenance.name}

{model.summary} It has {model.parameter_count:,} parameters and draws at {sides(model.resolution)}.

![Samples](grid.png)

## Use

With anigen installed, sampling needs {_needs(model)}. Loading it runs no code.

```python
import anigen

model = anigen.load("model.safetensors")
{model.example(prompt).code}
```

{_tags(model)}{_trigger(provenance)}

{_origin(provenance) if provenance.imported else _training(model, provenance)}

## Licence and limitations

The rights in the training pictures stay with their owners, and anigen does not know their terms, so it states
no licence for these weights. The model draws only what resembles its dataset, shares that dataset's biases, and
can reproduce its pictures. Nothing filters what it draws.

"""
    return f"{text}{_SIGNATURE}{digest(printable(text).split())} -->\n"


def is_edited(card: Path) -> bool:
    """Whether the user has made this card their own."""
    if not card.exists() or is_unsigned(card):
        return False
    text, _, rest = card.read_text("utf-8", "replace").rpartition(_SIGNATURE)
    return rest.split() != [digest(text.split()), "-->"]


def is_unsigned(card: Path) -> bool:
    """Whether it is a card of anigen's that bears no signature, which is known by its first lines."""
    text = card.read_text("utf-8", "replace") if card.is_file() else ""
    return text.startswith(_UNSIGNED_START) and _SIGNATURE not in text


def _needs(model: Model) -> str:
    if not (others := [f"the {role} `{name}`" for role, name in model.external_networks.items()]):
        return "only `model.safetensors`"
    return f"{', '.join(others)} and `model.safetensors`"


def _prompted(model: Model) -> bool:
    return isinstance(model, PictureModel) and model.prompted


def _trigger(provenance: Provenance) -> str:
    if not provenance.trigger:
        return ""
    return f'\n\nThe trigger is `{provenance.trigger}`: put it in a prompt to get pictures like "{provenance.dataset}".'


def _origin(provenance: Provenance) -> str:
    return f"## Origin\n\nImported from a file of {provenance.imported}. That file's licence applies to this one."


def _training(model: Model, provenance: Provenance) -> str:
    recipe = {"batch": provenance.batch, "seed": provenance.seed, "model": model.public_config()}
    return f"""## Training

Trained on the {provenance.pictures:,} pictures of the dataset "{provenance.dataset}" for \
{provenance.kimg:,.1f} thousand images, in {provenance.minutes:,.1f} minutes on {provenance.hardware}, \
{"starting from another model's weights" if provenance.fine_tuned else "from scratch"}.

```yaml
{yaml.safe_dump(recipe, sort_keys=False, default_flow_style=None)}```

## Scores

{_scores(provenance.scores)}

{"`copies` is the share of samples that all but equal a training picture. " * isinstance(model, PictureModel)}\
`anigen evaluate` gives a full report."""


def _scores(scores: Mapping[str, Any]) -> str:
    if not scores:
        return "The run was interrupted here, and these weights were not scored."
    table = f"```yaml\n{yaml.safe_dump(dict(scores), sort_keys=False)}```"
    if "fd" not in scores:
        return table
    method = scores["method"]
    against = f"{method['references']:,} {'held-out' if method.get('held_out') else 'training'} pictures"
    return f"{shown_fd(scores)}, for {method['samples']:,} samples against {against}.\n\n{table}"


def _tags(model: Model) -> str:
    if _prompted(model) and not model.vocabulary:
        return "A prompt is free text."
    if not model.vocabulary:
        return "It was trained without tags and takes no prompt."
    return (
        f"A prompt is a list of tags parted by commas. `anigen tags run=model.safetensors` lists all "
        f"{len(model.tags):,}. They begin:\n\n    {', '.join(model.tags[:_LISTED_TAGS])}"
    )
