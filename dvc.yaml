# The stages that `dvc repro` runs. You may add deps, and stages of your own; the rest follows from
# refexp's table of stages. Checkpoints go in artifacts/.work, so they outlive a kill.

stages:
  code:
    desc: Hash each stage's source, libraries, and inputs that DVC cannot track.
    cmd: python -m refexp stage code
    deps:
      - src/refexp
    outs:
      - artifacts/code
    always_changed: true
  prepare:
    desc: Read the data into one self-contained dataset.
    cmd: python -m refexp stage prepare
    deps:
      - artifacts/code/prepare
      - ${prepare.data}
    params:
      - prepare
    outs:
      - artifacts/dataset
  validate:
    desc: Check the dataset with Great Expectations.
    cmd: python -m refexp stage validate
    deps:
      - artifacts/code/validate
      - artifacts/dataset
    outs:
      - artifacts/validation
  start:
    desc: Copy the model to fine-tune.
    cmd: python -m refexp stage start
    deps:
      - artifacts/code/start
      - src/refexp/starter
    params:
      - start
    outs:
      - artifacts/start
  features:
    desc: Run the frozen networks on every image.
    cmd: python -m refexp stage features
    deps:
      - artifacts/code/features
      - artifacts/dataset
      - artifacts/validation
    params:
      - features
    outs:
      - artifacts/features
  vocabulary:
    desc: Choose the words, and embed them.
    cmd: python -m refexp stage vocabulary
    deps:
      - artifacts/code/vocabulary
      - artifacts/dataset
      - artifacts/start
      - artifacts/validation
    params:
      - vocabulary
    outs:
      - artifacts/vocabulary
  classes:
    desc: Teach the open detector the dataset's class names.
    cmd: python -m refexp stage classes
    deps:
      - artifacts/code/classes
      - artifacts/dataset
      - artifacts/features
      - artifacts/vocabulary
      - artifacts/start
    params:
      - classes
    outs:
      - artifacts/classes
  parser:
    desc: Keep or train the parser of phrases.
    cmd: python -m refexp stage parser
    deps:
      - artifacts/code/parser
      - artifacts/dataset
      - artifacts/classes
      - artifacts/start
    params:
      - parser
    outs:
      - artifacts/parser
  proposals:
    desc: Train the box head, and store every candidate box.
    cmd: python -m refexp stage proposals
    deps:
      - artifacts/code/proposals
      - artifacts/dataset
      - artifacts/features
      - artifacts/vocabulary
      - artifacts/classes
      - artifacts/start
    params:
      - proposals
    outs:
      - artifacts/candidates
  composer:
    desc: Keep or train the composer, which answers a parsed phrase.
    cmd: python -m refexp stage composer
    deps:
      - artifacts/code/composer
      - artifacts/dataset
      - artifacts/vocabulary
      - artifacts/candidates
      - artifacts/start
      - artifacts/features
      - artifacts/classes
      - artifacts/parser
    params:
      - composer
    outs:
      - artifacts/composer
  reward:
    desc: Train the reinforcer's reward model.
    cmd: python -m refexp stage reward
    deps:
      - artifacts/code/reward
      - artifacts/dataset
      - artifacts/vocabulary
      - artifacts/candidates
      - artifacts/start
    params:
      - reward
    outs:
      - artifacts/reward
  joint:
    desc: Train speaker and listener together.
    cmd: python -m refexp stage joint
    deps:
      - artifacts/code/joint
      - artifacts/dataset
      - artifacts/vocabulary
      - artifacts/candidates
      - artifacts/start
      - artifacts/reward
    params:
      - joint
    outs:
      - artifacts/joint
  mil:
    desc: Train the model of context between objects.
    cmd: python -m refexp stage mil
    deps:
      - artifacts/code/mil
      - artifacts/dataset
      - artifacts/vocabulary
      - artifacts/candidates
      - artifacts/start
    params:
      - mil
    outs:
      - artifacts/mil
  bundle:
    desc: Fit the ensemble on val, and write the model directory.
    cmd: python -m refexp stage bundle
    deps:
      - artifacts/code/bundle
      - artifacts/dataset
      - artifacts/vocabulary
      - artifacts/candidates
      - artifacts/start
      - artifacts/features
      - artifacts/classes
      - artifacts/parser
      - artifacts/composer
      - artifacts/reward
      - artifacts/joint
      - artifacts/mil
    params:
      - bundle
    outs:
      - artifacts/bundle
  evaluate:
    desc: Score val and the test splits, and write the report.
    cmd: python -m refexp stage evaluate
    deps:
      - artifacts/code/evaluate
      - artifacts/dataset
      - artifacts/features
      - artifacts/start
      - artifacts/bundle
    params:
      - evaluate
    outs:
      - artifacts/evaluation
  gate:
    desc: Promote the bundle to champion, if it is good enough.
    cmd: python -m refexp stage gate
    deps:
      - artifacts/code/gate
      - artifacts/dataset
      - artifacts/features
      - artifacts/start
      - artifacts/bundle
      - artifacts/evaluation
    params:
      - gate
    outs:
      - artifacts/gate:
          cache: false
  package:
    desc: Make TorchServe's model store.
    cmd: python -m refexp stage package
    deps:
      - artifacts/code/package
      - artifacts/bundle
      - artifacts/gate
      - model_handlers
    params:
      - package
    outs:
      - artifacts/package:
          cache: false
metrics:
  - artifacts/dataset/metrics.json
  - artifacts/validation/metrics.json
  - artifacts/start/metrics.json
  - artifacts/features/metrics.json
  - artifacts/vocabulary/metrics.json
  - artifacts/classes/metrics.json
  - artifacts/parser/metrics.json
  - artifacts/candidates/metrics.json
  - artifacts/composer/metrics.json
  - artifacts/reward/metrics.json
  - artifacts/joint/metrics.json
  - artifacts/mil/metrics.json
  - artifacts/bundle/metrics.json
  - artifacts/evaluation/metrics.json
plots:
  - artifacts/classes/curves.csv:
      x: step
      y: val_loss
      title: classes curves
  - artifacts/parser/curves.csv:
      x: step
      y: val_loss
      title: parser curves
  - artifacts/candidates/curves.csv:
      x: step
      y: val_loss
      title: proposals curves
  - artifacts/composer/curves.csv:
      x: step
      y: val_loss
      title: composer curves
  - artifacts/reward/curves.csv:
      x: step
      y: val_loss
      title: reward curves
  - artifacts/joint/curves.csv:
      x: step
      y: val_loss
      title: joint curves
  - artifacts/mil/curves.csv:
      x: step
      y: val_loss
      title: mil curves
  - artifacts/evaluation/accuracy.csv:
      template: bar_horizontal
      x: value
      y: name
      title: evaluate accuracy
  - artifacts/evaluation/reliability.csv:
      template: scatter
      x: confidence
      y: accuracy
      title: evaluate reliability
