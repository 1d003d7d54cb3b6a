extends: high_energy
data:
  name: gauss_sine
mediation:
  rounds: 500
