# @package _global_
# Luo et al. (2019), doi:10.1088/1612-202X/ab3638
method:
  _target_: octdl.methods.handcrafted.contours.Contours
  features: [S4]   # any of S1 to S5
  classifier: svm  # svm, neighbours, forest, logistic or threshold
  window_px: 15    # of S2's local SD
  svm_c: 1.0
  neighbours: null  # null is a tenth of the training scans, up to 100
  trees: 100
