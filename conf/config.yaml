defaults:
  - _self_
  - split: default
  - method: auto
  - optional published: null  # each preset sets it, to give the method its paper's recipe
  - trainer: default
  - logger: tensorboard  # one or several, as in logger=[tensorboard,csv]
  # These apply to methods that train by epochs. Null leaves the method's own recipe.
  - callbacks: null
  - optimizer: null
  - scheduler: null
  - loss: null
  - augment: null
  - experiment: null

name: null  # the method's name in the study; null derives it from the settings
seed: 0     # fixes the split for every method, and each fit's randomness
fold: null  # counted from 0; null runs all folds
report_level: null  # bscan, volume, area or patient, for the report's figures; null is the highest

trainer:  # any argument of Lightning's Trainer may be added; each method sets max_epochs
  accelerator: auto
  devices: 1       # a fit uses one device; [1] picks the second GPU
  precision: auto  # bf16-mixed where the hardware has bf16, else 32-true

data:
  positive: null  # the disease class, or a list; null is all but the healthy, if the names tell
  classes: {}     # class: [labels merged into it]
  columns: {}     # octdl's column name: yours
  sheet: null     # the tab of an Excel file, if several hold a table
  reader: {}      # how to read the scans; docs/formats.md has the keys
  scanners: {}    # a scanner's name: its own reader settings
  resample: true    # bring scans to one pixel size
  axial_um: null    # that size; null is the scans' median
  lateral_um: null
  remove_marks: true  # what a console has drawn on nearly all of a scanner's frames
  link_copies: true  # keep patients who share a picture on one side of every split
  frame_step: 1   # use every nth B-scan of a stack, volume or site
  workers: 0      # loader processes; results do not depend on them
  surface:
    rule: path          # or otsu, the papers' rule, to which the sizes below belong
    refine: true        # with path: a small network corrects it, as under a dim epithelium
    smooth_px: 21       # columns averaged before thresholding; 1 is the paper's rule
    opening_px: 1       # lines thinner than this are removed
    min_object_px: 500  # smaller bright objects are speckle
    median_px: 69       # columns in the median filter on the surface
