# Your own file. Name it and its columns with --data.*; the model's defaults follow from the kind of input.
data:
  name: table
