# Generated points and simulated reviewers. A line cannot fit them all, so it pays to train it under triage.
data:
  name: demo
budget: 0.3
warmup: 0.25
model:
  hidden: []
  dropout: 0
optimizer:
  lr: 0.03
