"""A cheaper form of compiling, for tests."""

import torch


def only_traced(patch):
    """With `trainer.compile=true`, the traced graph runs as it is."""
    patch.setattr(torch, "compile", lambda graph, **_: graph)
