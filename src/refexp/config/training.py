"""Settings of the stages that fit something."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from refexp.config.base import BaseConfig

UnitInterval = Annotated[float, Field(ge=0, le=1)]
HiddenSize = Annotated[int, Field(ge=8, multiple_of=8)]
ArchitectureName = Literal["default", "paper"]
Pooling = Literal["noisy_or", "max", "image"]


class ScheduleConfig(BaseConfig):
    """The optimizer and schedule of a trainer. The step count scales with the dataset's size."""

    seed: NonNegativeInt = 0
    epochs: PositiveFloat = 8
    min_steps: PositiveInt = 100
    steps: PositiveInt | None = None  # a fixed count, in place of those two
    optimiser: Literal["adamw", "adam", "sgd"] = "adamw"  # ours, Yu et al.'s, Nagaraja et al.'s
    batch_images: PositiveInt = 16
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.05


class ProposalsConfig(ScheduleConfig):
    # Of this network and those trained after it. None: "paper" on VGG-16, otherwise "default".
    architecture: ArchitectureName | None = None
    width: HiddenSize = 128
    epochs: PositiveFloat = 14
    min_steps: PositiveInt = 150
    learning_rate: PositiveFloat = 2e-3


class RewardConfig(ScheduleConfig):
    width: HiddenSize = 128
    epochs: PositiveFloat = 4


class JointWeights(BaseConfig):
    """The weight of each term of the joint loss; 0 switches it off."""

    likelihood: NonNegativeFloat = 1.0
    mmi_object: NonNegativeFloat = 1.0
    mmi_expression: NonNegativeFloat = 0.1
    listener: NonNegativeFloat = 1.0
    reinforce: NonNegativeFloat = 0.3
    presence: NonNegativeFloat = 1.0


class JointConfig(ScheduleConfig):
    width: HiddenSize = 256
    epochs: PositiveFloat = 12
    weight_decay: NonNegativeFloat = 0.15
    weights: JointWeights = JointWeights()
    listener_loss: Literal["softmax", "hinge"] = "softmax"
    comparison: bool = True  # compare each region with others of its category
    appearance: bool = True  # False zeroes it, to show what the pixels add
    samples: PositiveInt = 32  # phrases a batch that the reinforcer samples
    made_phrases: bool = True  # add phrases for small, lone, absent and unlisted things
    proposed_share: UnitInterval = 0.35  # of batches that use proposed boxes, not ground truth
    annotation_images: NonNegativeInt = 48  # images without photographs added to each batch


class MilConfig(ScheduleConfig):
    width: HiddenSize = 128
    batch_images: PositiveInt = 8
    epochs: PositiveFloat = 6
    objective: Literal["likelihood", "max_margin", "negative_bag", "both_bags"] = "negative_bag"
    latent: Literal["sentence", "word"] = "sentence"  # what one context has to explain
    margin: NonNegativeFloat = 0.1
    contexts: PositiveInt = 5  # in the positive bag, the whole image included
    negatives: PositiveInt = 3
    made_phrases: bool = True  # add the names of objects that are alone of their category


class InferenceConfig(BaseConfig):
    """Inference settings, which are stored in the bundle's manifest."""

    pooling: Pooling = "noisy_or"
    rescorers: tuple[Literal["speaker", "mil"], ...] = ("speaker", "mil")  # beside the listener
    rescored: PositiveInt = 5  # the listener's best candidates that they rescore
    contexts: NonNegativeInt = 9  # the nearest objects that MIL tries, beside the whole image
    context_margin: NonNegativeFloat = 0.5  # log-probability by which one must beat the image
    same_object_iou: UnitInterval = 0.7  # from which two boxes are one object
    object_from: UnitInterval = 0.5  # score from which a proposed box is described unasked
    repeatable: tuple[str, ...] = ("a", "the", "of", "in", "on", "to", "with")  # within a phrase
    shortlist: PositiveInt = 32  # candidates that the composer weighs for each noun
    plural_shortlist: PositiveInt = 96  # likewise for a plural; given boxes are never left out
    idiom_from: UnitInterval = 0.9  # how idiomatic a phrase must be for the listener to read a slip
    beam: PositiveInt = 10
    max_words: PositiveInt = 10
    # The listener's lead: in probability over every box, or, as in Eq. 7, in cosine over targets.
    rerank_lead: Literal["probability", "cosine"] = "probability"
    rerank_listener: NonNegativeFloat = 3.0  # Eq. 7: reward for being understood
    # Naming a box. Weights of the open detector's logit, the backbone's, how much better a box
    # around it suits the name, and how common the name is.
    naming_weights: tuple[float, float, float, float] = (1.6, 1.6, 1.5, 1.0)
    class_name_from: UnitInterval = 0.5  # probability from which a learned class name is used
    own_name_from: UnitInterval = 0.03  # likewise, for one of the last dataset's classes
    name_from: UnitInterval = 0.07  # under it, the box is just an "object"
    # What `unambiguous` asks of a phrase: the probability of its noun; of its details, if worded by
    # rule or by the speaker; and that it picks its box.
    true_name_from: UnitInterval = 0.7
    true_from: UnitInterval = 0.8
    spoken_true_from: UnitInterval = 0.6
    picked_from: UnitInterval = 0.7
    # As fractions of the best candidate's probability: another object's, from which the phrase has
    # multiple candidates, and from which that object is an option in a question.
    multiple_from: UnitInterval = 0.3
    rival_from: UnitInterval = 0.08
    nested_from: UnitInterval = 0.8  # a proposal this far inside another is the same object
    unverified_confidence: UnitInterval = 0.5  # scales it for an unparsed or unverified word
    # The cost of a candidate description: of being false, less these times the probabilities that
    # it is true and that it selects its box; of each word, and of a rule's wording, by style.
    false_phrase_cost: NonNegativeFloat = 2.0
    truth_reward: NonNegativeFloat = 0.5
    speaker_rank_cost: NonNegativeFloat = 0.1
    word_cost: dict[str, float] = {"short": 0.02, "appearance": -0.005, "full": -0.02}
    rule_cost: dict[str, float] = {"short": 0.7, "appearance": 0.7, "full": 0.45}
    shared_phrase_cost: NonNegativeFloat = 0.4  # with a composer, in place of `rerank_duplicate`
    rerank_duplicate: NonNegativeFloat = 10.0  # Eq. 7: cost of two objects sharing a phrase


class BundleConfig(BaseConfig):
    seed: NonNegativeInt = 0
    found_precision: UnitInterval = 0.925  # of val answers marked "found"
    unambiguous_precision: UnitInterval = 0.965  # with given boxes, in a model that has no composer
    absent_recall: UnitInterval = 0.9  # of val phrases that name something missing
    false_absent: UnitInterval = (
        0.04  # at most this fraction of true val phrases come back "absent"
    )
    # Bounds on the two thresholds. With no composer, `false_absent` overrules the second's floor.
    found_between: tuple[UnitInterval, UnitInterval] = (0.65, 0.95)
    absent_between: tuple[UnitInterval, UnitInterval] = (0.03, 0.5)
    decoding: InferenceConfig = InferenceConfig()
