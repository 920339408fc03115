# One fit per job. Set any key as hydra.launcher.KEY=VALUE, such as partition, account or gres.
defaults:
  - submitit_slurm

cpus_per_task: 4
mem_gb: 16
gpus_per_node: null
timeout_min: 240
max_num_timeout: 20  # times that a job returns to the queue, to go on from its last epoch
setup:
  - export HF_HUB_OFFLINE=1  # weights are fetched before submitting
