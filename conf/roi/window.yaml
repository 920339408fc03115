# @package _global_
# One window under the surface, which training moves across the B-scan.
method:
  roi:
    kind: window
    depth_px: 224
    width_px: 512
    max_width_px: null  # set it to draw widths between width_px and this
    flatten: false
