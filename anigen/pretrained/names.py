"""Names that settings refer to. They have a module of their own so that reading settings needs no torch."""

from typing import Literal

DINOV2 = "facebook/dinov2-small"
EFFICIENTNET = "timm/efficientnet_b0.ra_in1k"
VGG16 = "timm/vgg16.tv_in1k"
Score = Literal["combined", "neighbours", "mahalanobis", "low_logit", "high_logit", "both_logits"]
