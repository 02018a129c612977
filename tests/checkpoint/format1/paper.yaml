# Both papers' recipes, at their published sizes, which need a GPU. See docs/experiments.md.
#   refexp train DATA --params presets/paper.yaml --out run
start:
  model: scratch
features:
  backbone: {name: timm/vgg16.tv_in1k}  # with it, the networks take the papers' layers
  detect: always
vocabulary:
  text_tower: null
  min_count: 6

# Yu et al. Thirteen images hold about their batch: 32 objects with 3 phrases each.
reward: {width: 512, steps: 12000, batch_images: 13, optimiser: adam, learning_rate: 4.0e-4, weight_decay: 0}
joint:
  width: 512
  steps: 20000
  batch_images: 13
  optimiser: adam
  learning_rate: 4.0e-4
  weight_decay: 0
  # mmi_expression is RefCOCO's; the authors used 0 on RefCOCO+ and 0.5 on RefCOCOg.
  weights: {likelihood: 1, mmi_object: 1, mmi_expression: 0.1, listener: 1, reinforce: 1, presence: 0}
  listener_loss: hinge
  samples: 96
  made_phrases: false
  proposed_share: 0
  annotation_images: 0

# Nagaraja et al. Two images hold about their batch of 16 phrases.
mil:
  width: 1024
  steps: 200000
  batch_images: 2
  optimiser: sgd
  learning_rate: 0.01
  weight_decay: 0
  objective: negative_bag
  latent: word
  contexts: 5
  negatives: 5
  made_phrases: false

bundle:
  decoding: {rescored: 1000, rerank_lead: cosine, rerank_listener: 5, rerank_duplicate: 10}
evaluate:
  modules_with: [given, detector]
