# The packaged model, which `make starter` trains from scratch. See docs/starter.md.
start:
  model: scratch
features:
  detect: held_out
parser:  # this schedule needs a GPU
  retrain: true
  steps: 10000
  batch_images: 640
  learning_rate: 0.0004
composer:
  epochs: 9
bundle:  # chosen on everyday photographs, which are harder than this data's val
  found_between: [0.76, 0.78]
  absent_between: [0.28, 0.36]
