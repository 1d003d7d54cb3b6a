extends: galaxy_zoo_frozen
mediation:
  posterior: dropout
