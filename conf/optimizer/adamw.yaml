_target_: torch.optim.AdamW
lr: ${oc.select:method.learning_rate}
weight_decay: 0.01
