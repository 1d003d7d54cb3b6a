data:
  name: galaxy_zoo
model:
  image_size: 64
  crop: 0.38
  symmetry: dihedral
trainer:
  max_epochs: 20
