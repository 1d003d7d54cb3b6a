extends: high_energy
data:
  name: motion_capture
