extends: hatespeech
mediation:
  posterior: dropout
