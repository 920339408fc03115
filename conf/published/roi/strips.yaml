# @package _global_
method:
  roi:
    min_sharpness: 0.7
