data:
  name: hatespeech
model:
  social_media: true
  encoder_dropout: false
  frozen_layers: 2
max_visits: 15000
