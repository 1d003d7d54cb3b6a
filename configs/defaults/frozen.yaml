# Over the text or image defaults, when the encoder is frozen.
model:
  hidden: [256]
  dropout: 0.5
batch_size: null
gpu_batch_size: null
optimizer:
  lr: 1.0e-3
  weight_decay: 0.1
trainer:
  max_epochs: 10
