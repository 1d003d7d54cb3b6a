# Under every config whose inputs are images.
model:
  encoder: timm/resnet18.a1_in1k
batch_size: 32
gpu_batch_size: 256
optimizer:
  encoder_lr: 2.0e-3
  weight_decay: 0.05
trainer:
  max_epochs: 10
