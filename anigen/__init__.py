"""Train anime generative models from a folder of pictures."""

from anigen.api import load
from anigen.errors import UserError

__all__ = ["UserError", "load"]
