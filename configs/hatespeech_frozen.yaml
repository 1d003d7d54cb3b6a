extends: hatespeech
model:
  frozen: true
