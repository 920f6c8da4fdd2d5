"""Pretrained models that look at pictures: detectors, an upscaler and a tagger."""
