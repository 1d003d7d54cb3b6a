extends: high_energy
data:
  name: cystic_fibrosis
