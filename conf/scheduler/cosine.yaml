# A scheduler that takes total_steps gets them, and steps after each batch.
_target_: octdl.training.classifier.warmup_cosine
warmup_share: 0.1
