# An independent listener, to judge generated phrases with benchmarks/generation.py. It shares no
# network and no word vectors with the starter, and trains on the same DATA.
prepare:
  missing_images: keep
start:
  model: scratch
features:
  backbone: {name: facebook/dinov2-small}
  detect: never
vocabulary:
  text_tower: null
joint:
  width: 192
  epochs: 10
  made_phrases: false
  proposed_share: 0
  weights: {likelihood: 0, mmi_object: 0, mmi_expression: 0, reinforce: 0}
# It only listens, and is always given boxes.
proposals: {epochs: 0.01, min_steps: 1}
reward: {epochs: 0.01, min_steps: 1, width: 8}
mil: {epochs: 0.01, min_steps: 1, width: 8}
bundle:
  decoding: {rescored: 1}
evaluate: {generation: false, modules_with: []}
gate: {min_proposed: 0}
