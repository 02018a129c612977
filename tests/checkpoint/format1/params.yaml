# Every setting, one section a stage. Changing one reruns that stage and what follows it.

prepare:
  data: scenes.yaml  # the built-in scenes; or a refer folder, or a CSV, COCO or other file
  images: null  # the folder that image names start from, if not the format's usual one
  missing_images: error  # keep: train on annotations whose photograph is absent
  phrase_field: null  # the field or column that holds the phrases, if not a usual one
  split_by: null  # which refs(NAME).p to read; by default unc, then umd
  encoding: utf-8-sig  # of tables and JSON files
  val_fraction: 0.15  # of the images, where the data has no such split
  test_fraction: 0.15
  split_seed: 0

start:
  model: starter  # the packaged model, to fine-tune; or scratch; or a bundle's folder

features:
  # A name on the Hugging Face hub, or a folder. A null revision is the tested one.
  backbone:
    name: google/siglip2-base-patch16-224
    revision: null
  detector:
    name: facebook/detr-resnet-50
    revision: null
  detect: auto  # if the categories are mostly COCO's; or always, never, held_out (not on train)
  batch_size: 8

vocabulary:
  text_tower:  # embeds each word; null learns the words from nothing
    name: google/siglip2-base-patch16-224
    revision: null
  min_count: 3  # uses of a word before the speaker may say it
  may_say: []  # exceptions to the built-in list of insults
  never_say: []  # additions to it

# The four trainers share these nine settings.
proposals:  # a box head for objects that the detector does not know
  seed: 0
  width: 128  # of the hidden layers
  epochs: 14
  min_steps: 150  # so that a small dataset still trains for long enough
  steps: null  # a fixed count, in place of those two
  optimiser: adamw  # or the papers': adam (Yu et al.), sgd (Nagaraja et al.)
  batch_images: 16
  learning_rate: 0.002  # at its peak
  weight_decay: 0.05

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
    presence: 1.0  # whether anything in the image fits the phrase
  listener_loss: softmax  # or the paper's hinge
  comparison: true  # compare each region with others of its kind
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
  made_phrases: true  # add the names of objects that are alone of their kind

bundle:
  seed: 0
  found_precision: 0.925  # of val answers marked "found"
  unambiguous_precision: 0.965  # stricter, as a phrase is chosen to please the listener
  absent_recall: 0.9  # of val phrases that name something missing
  false_absent: 0.04  # at most this share of true val phrases come back "absent"
  decoding:  # how the bundle answers
    pooling: noisy_or  # over MIL's contexts; or max, image
    rescorers: [speaker, mil]  # which modules join the listener in the ensemble
    rescored: 5  # the listener's best candidates that they rescore
    beam: 10
    max_words: 10
    rerank_lead: probability  # over every box; or the paper's cosine, over the targets
    rerank_listener: 3.0  # reward for being understood
    rerank_duplicate: 10.0  # cost of two objects sharing a phrase

evaluate:
  seed: 0
  max_images: null  # of each split, drawn at random; null: all
  modules_with: [given]  # candidates with which each module is also scored alone
  modules_max_boxes: 100  # busier images are left out of those scores
  lent_phrases: 5  # borrowed by each image from others, to test "absent"
  generation: true
  meteor: true  # takes 1.3 GB and several seconds to start
  resamples: 1000  # of the images, for each interval
  gallery: 12  # pictures in each gallery of the report

gate:  # Precision@1 on val, as shares
  champion: champion  # the folder of the bundle to beat, which a passing one replaces
  min_given: 0.2  # with boxes given
  min_above_chance: 0.2  # likewise, as a share of the way from guessing to perfect
  min_proposed: 0.1  # with the model's own candidates
  tolerance: 0.02  # how far below the champion, or the starting model, still passes

package:  # each endpoint's TorchServe workers
  workers: 1  # processes, each with its own copy of the model
  batch_size: 8  # most requests that share one pass of the backbone
  batch_delay_ms: 2  # a lone request waits this long for company
  queue_size: 32  # waiting requests; more get a 503
  timeout_seconds: 300  # for one batch, after which its worker is restarted
  cache_mb: 128  # encoded images that each worker remembers
  handlers: null  # model_handlers, to package your edited copy in place of the installed one

deploy:  # on a cluster only
  namespace: refexp
  store: /models  # where the deploying process mounts the volume that the serving pods read
  timeout_seconds: 900  # for both endpoints to be ready, before rolling back
