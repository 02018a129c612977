# The packaged model's verification pass, which `make starter` fits with `refexp calibrate`.
weights_from:
  - {split: train, source: natural, max_images: 50}
  - {split: val, source: natural}
  # The listener has seen RefCOCO's train split, so only val shows how far to trust it.
  - {split: val, source: refcoco, max_images: 20}
thresholds_from: {split: val, max_images: 48, given_stride: 6}
# Over all three val sets. A stricter target leaves almost nothing found, partly because
# many confident errors are the right object with a loose box.
found_precision: 0.87
false_absent: 0.06
