# Under every config whose inputs are numeric and categorical columns.
warmup: 0.5
max_visits: 1200000
model:
  encoder: mlp
  hidden: [128, 64]
  linear: true
optimizer:
  lr: 3.0e-3
trainer:
  max_epochs: 20
