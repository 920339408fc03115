# Any argument of Lightning's Trainer may be added. Each method sets max_epochs.
accelerator: auto
devices: 1       # a fit uses one device; [1] picks the second GPU
precision: auto  # bf16-mixed where the hardware has bf16, else 32-true
