# @package _global_
# Equal vertical strips.
method:
  roi:
    kind: strips
    count: null          # null makes them 1.25 to 1.49 mm wide, or is 8 if the pixel size is unknown
    depth_um: 3000.0
    depth_px: null       # null is depth_um, or 512
    top_row: null        # null is 0, or lower where the tissue lies deep in the frame
    min_brightness: 0.7  # strips at or below this share of the frame's mean are dropped
    min_sharpness: 0.0   # and so are those below this share of the median strip's sharpness
    min_width_share: 1.0  # below 1, training draws widths between this share of the ROI and all of it
    mask_padding: true    # make white padding black
