# @package _global_
# Equal vertical strips.
method:
  roi:
    kind: strips
    count: 8
    depth_px: 512
    top_row: null        # null is 0, or lower where the tissue lies deep in the frame
    min_brightness: 0.7  # strips at or below this share of the frame's mean are dropped
