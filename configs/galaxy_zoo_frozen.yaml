data:
  name: galaxy_zoo
model:
  encoder: facebook/dinov2-small
  frozen: true
  image_size: 126
  crop: 0.4
  symmetry: dihedral
