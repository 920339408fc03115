# @package _global_
# One window under the surface, which training moves across the B-scan.
method:
  roi:
    kind: window
    depth_um: 750.0
    width_um: 710.0
    depth_px: null      # null is depth_um, or 224 if the pixel size is unknown
    width_px: null      # null is width_um, or 512
    max_width_px: null  # set it to draw widths between width_px and this, in place of min_width_share
    flatten: false
    min_width_share: 1.0  # below 1, training draws widths between this share of the ROI and all of it
    mask_padding: true    # make white padding black
