# Over the text defaults, for --model.encoder ngrams. The head reads the linear model's output.
batch_size: null
gpu_batch_size: null
trainer:
  max_epochs: 1
