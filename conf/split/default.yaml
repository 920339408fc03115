by: patient         # or area, volume, bscan, which let a patient onto both sides
scheme: null        # kfold, holdout or leave_one_out; null is kfold, or the table's split column
folds: 5            # folds of kfold; repeats of holdout
test_fraction: 0.2  # of all groups, for holdout
val_fraction: 0.15  # of the groups on the training side; resnet and xception need some
train_per_class: null  # for holdout: train on this many groups per class, at most half of one
test_scanner: null     # train on all scanners, but validate and test on this one
validate_on_all: false  # with test_scanner: validate on all scanners, as Luo et al. (2022) did
