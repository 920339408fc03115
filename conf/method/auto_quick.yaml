# @package _global_
# auto at half the resolution and without mirror images
defaults:
  - auto
  - _self_

method:
  most_patches: 128
  flip: false
