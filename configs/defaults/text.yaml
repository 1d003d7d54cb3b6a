# Under every config whose inputs are texts.
model:
  encoder: sentence-transformers/all-MiniLM-L6-v2
  linear: true
batch_size: 32
gpu_batch_size: 256
optimizer:
  encoder_lr: 1.0e-4
trainer:
  max_epochs: 3
