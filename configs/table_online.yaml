extends: table
mediation:
  posterior: dropout
