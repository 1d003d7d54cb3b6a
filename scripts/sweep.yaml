# wandb sweep --project triage scripts/sweep.yaml, then `wandb agent` with the id that it prints.
program: scripts/train.py
method: bayes
metric:
  name: calibration/system_error # by cross-fitting; never tune on test/*
  goal: minimize
parameters:
  optimizer.encoder_lr:
    distribution: log_uniform_values
    min: 2.0e-5
    max: 3.0e-4
  warmup:
    values: [0.34, 0.67]
command: # through a shell, because the agent sets WANDB_RUN_ID only after it has filled in its own macros
  - bash
  - -c
  - exec python "$0" --config hatespeech --wandb.project triage --out "runs/sweep/$WANDB_RUN_ID" "$@"
  - ${program}
  - ${args}
