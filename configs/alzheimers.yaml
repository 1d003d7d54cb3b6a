extends: high_energy
data:
  name: alzheimers
