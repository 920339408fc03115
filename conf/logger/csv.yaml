# Writes csv/version_N/metrics.csv in the fit's folder. A resumed fit starts the next version.
csv:
  _target_: pytorch_lightning.loggers.CSVLogger
  name: csv
