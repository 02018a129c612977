# The built-in dataset: pictures of look-alike shapes, drawn afresh from this recipe.
seed: 0
train: 240  # images
val: 30
test: 40
phrases_per_image: 16
