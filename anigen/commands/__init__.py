"""The commands. Only this package knows Hydra: each module composes its settings, checks them and calls."""
