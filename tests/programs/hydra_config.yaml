optimizer:
  lr: 0.1
clip: 1.0
note: none
