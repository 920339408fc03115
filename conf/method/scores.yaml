# @package _global_
# Photiou et al. (2025), doi:10.1186/s12938-025-01443-z
method:
  _target_: octdl.methods.handcrafted.scores.FamilyScores
  band_um: 150.0          # below the surface
  band_px: null           # if the pixel size is unknown; null is as deep as there is signal
  dynamic_range_db: 50.0  # from black to white in an image
  neighbours: 5           # of ADASYN
  kept_share: 0.15        # of each vector's predictor score, in MRMR's order
  degree: 5               # of the polynomial, at most
  ridge: 1.0              # added to the within-class covariance of the standardised features

data:
  surface:
    opening_px: 3  # with rule=otsu
