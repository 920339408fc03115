"""From a label table to batches: the store, splits, samplers and the DataModule."""
