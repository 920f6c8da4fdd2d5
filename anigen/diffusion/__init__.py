"""Pixel diffusion, conditioned on tags."""
