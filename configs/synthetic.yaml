# The regression task of Okati et al.: one sigmoid unit and a simulated human.
data:
  name: synthetic
budget: 1
warmup: 0.25
model:
  hidden: []
  dropout: 0
  sigmoid: true
optimizer:
  lr: 0.03
  weight_decay: 0
