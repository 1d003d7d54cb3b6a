extends: high_energy
data:
  name: lunar_lander
