# Every setting, one section a stage. Changing one reruns that stage and what follows it.

prepare:
  data: scenes.yaml  # the built-in scenes; or a refer folder, or a CSV, COCO or other file
  format: null  # the only one to look for, such as coco; images: pictures without labels
  images: null  # the folder that image names start from, if not the format's usual one
  missing_images: error  # keep: train on annotations whose photograph is absent
  phrase_field: null  # the field or column that holds the phrases, if not a usual one
  model_labelled: false  # true: a model wrote the phrases, though the data does not say so
  crowds: auto  # objects: ignore iscrowd marks; keep: obey them; auto: ignore them if every box has one
  split_by: null  # which refs(NAME).p to read; by default unc, then umd
  encoding: utf-8-sig  # of tables, text, JSON and XML files
  val_fraction: 0.15  # of the images, where the data has no such split
  test_fraction: 0.15
  split_seed: 0

start:
  model: starter  # the packaged model, to fine-tune; or scratch; or a bundle's folder

features:
  # A name on the Hugging Face hub, or a folder. A null revision is the tested one.
  # With a sha256, other weights are refused; a bundle records the one that it was trained on.
  backbone:
    name: google/siglip2-base-patch16-224
    revision: null
    sha256: null
  detector:
    name: facebook/detr-resnet-50
    revision: null
    sha256: null
  open_detector:  # OWL-ViT or OWLv2; null leaves it out, with the three sections that build on it
    name: google/owlvit-base-patch32
    revision: null
    sha256: null
  open_detector_size: 672  # pixels a side
  detect: auto  # if the categories are mostly COCO's; or always, never, held_out (not on train)
  batch_size: 8

vocabulary:
  text_tower:  # embeds each word; null learns the words from nothing
    name: google/siglip2-base-patch16-224
    revision: null
    sha256: null
  min_count: null  # uses of a word before the speaker may say it; null: 3, or 1 under 2,000 phrases
  may_say: []  # exceptions to the built-in list of insults
  never_say: []  # additions to it

# The trainers share the settings from seed to weight_decay; the parser's width is its encoder's.
classes:  # teaches the open detector your class names, and how you draw their boxes
  names: null  # a text file of more object names: one thing a line, with ; between synonyms
  seed: 0
  width: 128  # of the hidden layers
  epochs: 5
  min_steps: 700  # so that a small dataset still trains for long enough
  steps: null  # a fixed count, in place of those two
  optimiser: adamw  # or the papers': adam (Yu et al.), sgd (Nagaraja et al.)
  batch_images: 8
  learning_rate: 0.003  # at its peak
  weight_decay: 0.1

parser:  # turns a phrase into a tree
  retrain: false  # true trains a new one on generated phrases, which wants a GPU
  warm_start: false  # true retrains from the starting model's parser, not from the encoder
  encoder:
    name: sentence-transformers/all-MiniLM-L6-v2
    revision: null
    sha256: null
  nouns: null  # a text file of more nouns for its grammar, one a line
  layers: 6
  max_words: 48  # of a training phrase; fewer is faster
  seed: 0
  epochs: 8  # of 100,000 phrases, if steps is null
  min_steps: 100
  steps: 5000
  optimiser: adamw
  batch_images: 320  # phrases, here
  learning_rate: 0.0003
  weight_decay: 0.01

proposals:  # a box head on the backbone alone, for the quick path
  architecture: null  # of this, reward, joint and mil: default, or paper; null: paper on VGG-16, otherwise default
  seed: 0
  width: 128
  epochs: 14
  min_steps: 150
  steps: null
  optimiser: adamw
  batch_images: 16
  learning_rate: 0.002
  weight_decay: 0.05

composer:  # answers a tree from the frozen networks' scores
  retrain: false  # it knows no noun, so the starting model's is kept, if there is one
  seed: 0
  width: 32
  epochs: 8
  min_steps: 300
  steps: null
  optimiser: adamw
  batch_images: 6
  learning_rate: 0.006
  weight_decay: 0.02

reward:  # the reinforcer's judge of whether a phrase fits an object
  seed: 0
  width: 128
  epochs: 4
  min_steps: 100
  steps: null
  optimiser: adamw
  batch_images: 16
  learning_rate: 0.003
  weight_decay: 0.05

joint:  # speaker and listener
  seed: 0
  width: 256
  epochs: 12
  min_steps: 100
  steps: null
  optimiser: adamw
  batch_images: 16
  learning_rate: 0.003
  weight_decay: 0.15
  weights:  # of each term of the loss; 0 switches it off
    likelihood: 1.0
    mmi_object: 1.0  # the phrase should be likelier for its object than for another
    mmi_expression: 0.1  # and likelier than another object's phrase
    listener: 1.0
    reinforce: 0.3
    presence: 1.0  # whether a region is of the category named
  listener_loss: softmax  # or the paper's hinge
  comparison: true  # compare each region with others of its category
  appearance: true  # false zeroes it, to show what the pixels add
  samples: 32  # phrases a batch that the reinforcer samples
  made_phrases: true  # add phrases for small, lone, absent and unlisted things
  proposed_share: 0.35  # of batches shown with proposed boxes in place of the true ones
  annotation_images: 48  # images without photographs added to each batch

mil:  # the model of context between objects
  seed: 0
  width: 128
  epochs: 6
  min_steps: 100
  steps: null
  optimiser: adamw
  batch_images: 8
  learning_rate: 0.003
  weight_decay: 0.05
  objective: negative_bag  # or likelihood, max_margin, both_bags
  latent: sentence  # or word: what one context has to explain
  margin: 0.1
  contexts: 5  # in the positive bag, the whole image included
  negatives: 3
  made_phrases: true  # add the names of objects that are alone of their category

bundle:
  seed: 0
  found_precision: 0.925  # of val answers marked "found"
  unambiguous_precision: 0.965  # with given boxes, in a model that has no composer; see true_from for the rest
  absent_recall: 0.9  # of val phrases that name something missing
  false_absent: 0.04  # at most this share of true val phrases come back "absent"
  found_between: [0.65, 0.95]  # bounds on the two thresholds, whatever val says
  absent_between: [0.03, 0.5]  # with no composer, false_absent overrules the lower one
  decoding:  # how the bundle answers
    pooling: noisy_or  # over MIL's contexts; or max, image
    rescorers: [speaker, mil]  # which modules join the listener in the ensemble
    rescored: 5  # the listener's best candidates that they rescore
    contexts: 9  # the nearest objects that MIL tries, beside the whole image
    context_margin: 0.5  # log-probability by which one of them must beat the image
    same_object_iou: 0.7  # from which two boxes are one object
    object_from: 0.5  # score from which a proposed box is described unasked
    repeatable: [a, the, of, in, "on", to, with]  # words that a description may use twice
    shortlist: 32  # candidates that the composer weighs for each noun
    plural_shortlist: 96  # likewise for a plural; given boxes are never left out
    idiom_from: 0.9  # how idiomatic a phrase must be for the listener to read a slip
    beam: 10
    max_words: 10
    rerank_lead: probability  # over every box; or the paper's cosine, over the targets
    rerank_listener: 3.0  # reward for being understood
    naming_weights: [1.6, 1.6, 1.5, 1.0]  # open detector, backbone, a better box around, common word
    class_name_from: 0.5  # probability from which a learned class name is used
    own_name_from: 0.03  # likewise, for one of the last dataset's classes
    name_from: 0.07  # under it, the box is just an "object"
    true_name_from: 0.7  # "unambiguous" needs this probability of its noun,
    true_from: 0.8  # this of its details, if it was worded by rule,
    spoken_true_from: 0.6  # or this, if by the speaker,
    picked_from: 0.7  # and this that it picks its box
    multiple_from: 0.3  # of the best candidate's probability, for "multiple_candidates"
    rival_from: 0.08  # likewise, to be an option in a question
    nested_from: 0.8  # a proposal this far inside another is the same object
    unverified_confidence: 0.5  # scales the confidence if a word is unparsed or unverified
    false_phrase_cost: 2.0  # these choose among an object's descriptions
    truth_reward: 0.5
    speaker_rank_cost: 0.1
    word_cost: {short: 0.02, appearance: -0.005, full: -0.02}
    rule_cost: {short: 0.7, appearance: 0.7, full: 0.45}  # for wording by rule, not by the speaker
    shared_phrase_cost: 0.4  # of two objects sharing a phrase
    rerank_duplicate: 10.0  # likewise, in a model that has no composer

evaluate:
  seed: 0
  mode: fast  # accurate also verifies candidates, at up to a second for each phrase on a CPU
  max_images: null  # of each split, drawn at random; null: all
  modules_with: [given]  # candidates with which each module is also scored alone
  modules_max_boxes: 100  # busier images are left out of those scores
  lent_phrases: 5  # borrowed by each image from others, to test "absent"
  masks: true  # scored where the data has them
  generation: true
  meteor: true  # takes 1.3 GB and several seconds to start
  resamples: 1000  # of the images, for each interval
  gallery: 12  # pictures in each gallery of the report

gate:  # Precision@1 on val, as shares
  champion: champion  # the folder of the bundle to beat, which a passing one replaces
  min_given: 0.2  # with boxes given
  min_above_chance: 0.2  # likewise, as a share of the way from guessing to perfect
  min_proposed: 0.1  # with the model's own candidates
  tolerance: 0.02  # how far below the champion, or the starting model, always passes
  max_drop: 0.1  # up to this, a drop that a paired test cannot tell from noise passes too

package:  # each endpoint's TorchServe workers
  workers: 1  # processes, each with its own copy of the model
  batch_size: 8  # most requests that share one pass of the backbone
  batch_delay_ms: 2  # a lone request waits this long for company
  queue_size: 32  # waiting requests; more get a 503
  timeout_seconds: 900  # for one batch, after which its worker is restarted
  cache_mb: 128  # encoded images that each worker remembers
  handlers: null  # model_handlers, to package your edited copy in place of the installed one

deploy:  # on a cluster only
  namespace: refexp
  store: /models  # where the deploying process mounts the volume that the serving pods read
  timeout_seconds: 900  # for both endpoints to be ready, before rolling back
