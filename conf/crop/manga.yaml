# @package _global_
# Portraits from manga, whose pages are monochrome and show several people.
# Its other settings are those of crop=portrait.
defaults:
  - portrait
  - _self_

solo: false
crop:
  min_colour: 0
