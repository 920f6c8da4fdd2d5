# @package _global_
# AdvStyle's faces: the box, 1.2 times as large.
# Its other settings are those of crop=portrait.
defaults:
  - portrait
  - _self_

solo: false
crop:
  margins: 0.1
