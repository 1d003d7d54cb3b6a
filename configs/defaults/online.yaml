# Over the other defaults, for `triage mediate`.
model:
  hidden: [128, 64]
  dropout: 0.3
