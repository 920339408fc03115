# @package _global_
# Garcia-Allende et al. (2011), doi:10.1364/BOE.2.002821
method:
  _target_: octdl.methods.handcrafted.garcia_allende.GarciaAllende
  features: [morphology]  # any of morphology, dft, csac and sgldm
  surface: shared    # that of data.surface, or ribbon for the paper's rule
  denoise: true      # zero the pixels below the noise level of the ribbon
  ribbon_rows: 10    # of air, at the top of the scan
  median_px: 15      # columns in the median filter on the ribbon rule's surface
  regions: 2         # k-means regions of morphology
  texture_rows: 128  # below the surface, for dft, csac and sgldm
  levels: 32         # grey levels of sgldm
  neighbours: 1
  distance: mahalanobis  # or euclidean or cityblock, between standardised features
