# For a GPU.
extends: hatespeech
model:
  encoder: FacebookAI/roberta-base
  encoder_dropout: true
  frozen_layers: 0
max_visits: null
optimizer:
  encoder_lr: 3.0e-5
  layer_decay: 0.9
