# @package _global_
# Gwern Branwen's Portraits: the whole head, with ears, hat and neckline.
solo: true
crop:
  kind: face                     # what is detected: face, figure or hand
  margins: [0.4, 0.6, 0.4, 0.3]  # left, top, right and bottom, as multiples of the box; or one for all
  from_figure: false             # run from the top of the figure's box to the chin, instead of by margins
  fit: expand                    # to the sample's shape; or `pad` to it; or `keep` the crop's own shape
  fill: white                    # of the padding; or black
  max_scale: 4                   # a crop that would be enlarged more is too small
  min_colour: 2.5                # a crop with less is monochrome; 0 keeps those
  min_sharpness: 0.12            # a crop with less is blurred; 0 keeps those
  other_heads: false             # true keeps crops that show another head
  hands: false                   # true keeps crops that show a hand
