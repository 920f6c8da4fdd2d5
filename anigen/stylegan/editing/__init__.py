"""Latent directions: finding them, storing them, and finding the styles of a real picture to apply them to."""
