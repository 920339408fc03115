# @package _global_
# Tiles of a band along the surface. Each null is planned from a fold's training scans.
method:
  roi:
    kind: band
    depth_px: null
    width_px: null  # of one tile, if tiles is 0
    tiles: null     # that many per B-scan, stretched to fit; 0 is as many as keep the scale
    min_width_share: 1.0  # below 1, training draws widths between this share of the ROI and all of it
    mask_padding: true    # make white padding black
