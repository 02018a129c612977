"""Fitted weights and thresholds that turn feature columns into answers. Bundles store them."""

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from refexp.config.base import BaseConfig
from refexp.config.training import UnitInterval

Weights = dict[str, float]
"""The weight of each term. A term is a column name, or several joined by `*` for their product.
A column without a weight has no effect, and a column that is not computed is zero."""


class CalibratorConfig(BaseConfig):
    """Three linear models and their thresholds. The defaults pass the composer's outputs on."""

    ranking: Weights = {"composer.log_prob": 1.0}
    presence: Weights = {"composer.presence_logit": 1.0, "parser.english_log_prob": 0.5}
    correctness: Weights = {"composer.correctness_logit": 1.0, "parser.english_log_prob": 1.0}
    absent_below: float = 0.4  # presence probability
    found_from: float = 0.8  # minimum of the presence probability and the confidence
    # A phrase with this many modifiers and relations may have only this fraction of the
    # uncertainty that `found_from` allows.
    multi_step_from: PositiveInt = 3
    multi_step_uncertainty: UnitInterval = 0.5
    # False if it was fitted on a user's data, on which the verifier's weights were not.
    allows_verification: bool = True


class EnsembleCalibration(BaseConfig):
    """Weights of the papers' ensemble. The defaults use the listener alone."""

    ranking: tuple[float, float, float] = (1.0, 0.0, 0.0)  # listener, speaker and MIL
    presence: tuple[float, float, float] = (0.5, 0.5, 0.0)
    correctness: tuple[float, float, float, float] = (1.0, 0.0, 1.0, 0.0)
    # The thresholds apply to a bundle without a composer.
    absent_below: float = 0.03  # probability that the category is present
    found_from: float = 0.75  # confidence
    unambiguous_from: float = 0.85  # minimum confidence for a generated phrase


class Calibration(BaseConfig):
    """The first pass's calibration for one candidate source."""

    ensemble: EnsembleCalibration = EnsembleCalibration()
    default: CalibratorConfig = CalibratorConfig()
    # For phrases that the ensemble scores too. It is trusted more on its own data's wording.
    in_domain: CalibratorConfig = CalibratorConfig(
        ranking={
            "composer.smoothed_log_prob": 1.0,
            "ensemble.smoothed_log_prob": 0.3,
            "ensemble.smoothed_log_prob*ensemble.in_domain_prob": 1.0,
            "composer.smoothed_log_prob*ensemble.in_domain_prob": 0.0,
        }
    )
    custom_class: CalibratorConfig | None = None  # for the classes of a dataset without phrases


class ShortlistConfig(BaseConfig):
    """Which candidates the verification pass crops, and how."""

    max_targets: PositiveInt = 4
    max_members: PositiveInt = 6  # in place of `max_targets`, for a plural
    max_landmarks: PositiveInt = 2  # the best candidate of each
    target_from: UnitInterval = 0.05  # probability from which an object is cropped
    member_from: UnitInterval = 0.2
    same_object_iou: UnitInterval = 0.6  # from which two candidates share one crop
    crop_scale: PositiveFloat = 1.15  # crop side over box side
    max_aspect_ratio: PositiveFloat = 1.6  # a narrower crop is widened
    min_crop_side: PositiveInt = 16  # pixels


class OcrConfig(BaseConfig):
    max_side: PositiveInt = 1600  # pixels of the image that the first OCR pass reads
    max_crops: PositiveInt = 2  # shortlisted boxes to enlarge, if that pass lacks the text
    crop_side: PositiveInt = 480  # pixels of the longer side, after enlarging
    inside_from: UnitInterval = 0.6  # fraction of a text line that must lie in a box
    match_from: UnitInterval = 0.75  # fraction of the characters that confirms a text
    legible_from: UnitInterval = 0.9  # recognition score from which other text contradicts it


class VerifierConfig(BaseConfig):
    """The verification pass, which `refexp calibrate` fits for all candidate sources."""

    shortlist: ShortlistConfig = ShortlistConfig()
    ocr: OcrConfig = OcrConfig()
    english_from: UnitInterval = 0.5  # under it, a phrase is matched whole, without its tree
    exact_from: UnitInterval = 0.99  # composer certainty from which there is nothing to verify
    # The most that verification can raise the presence logit. Its training phrases have only hard
    # negatives, so its weights do not extrapolate to an object that is plainly missing.
    max_presence_gain: PositiveFloat = 3.0
    # Added to the composer's logits, before it applies relations, ordinals and counts.
    instance_weights: Weights = {}
    check_weights: Weights = {}
    # Rankings that select the shortlist, and the calibrators of the final answer.
    retrieval: Weights = {"first_pass.log_prob": 1.0}
    whole_phrase_retrieval: Weights = {"first_pass.log_prob": 1.0}
    default: CalibratorConfig = CalibratorConfig(
        ranking={"first_pass.log_prob": 1.0},
        presence={"first_pass.presence_logit": 1.0},
        correctness={"first_pass.correctness_logit": 1.0},
        multi_step_uncertainty=1.0,
    )
    whole_phrase: CalibratorConfig = default  # for other languages, and functions without a noun


class DataSubset(BaseConfig):
    split: str
    source: str = ""  # only the phrases whose dataset name starts with this
    max_images: PositiveInt | None = None  # the first ones; None: all
    given_stride: PositiveInt | None = 4  # every n-th image is also used with its boxes given


class CalibrateConfig(BaseConfig):
    """A recipe for `refexp calibrate`."""

    seed: NonNegativeInt = 0
    weights_from: tuple[DataSubset, ...] = (DataSubset(split="train"),)
    thresholds_from: DataSubset = DataSubset(split="val")  # of each validation dataset
    found_precision: UnitInterval = 0.925  # of answers marked "found"
    false_absent: UnitInterval = 0.06  # of phrases that have a target
    # Every n-th phrase is also matched whole, as one in another language would be.
    whole_phrase_stride: PositiveInt = 4
    # The schedule of the weights that are trained through the composer.
    steps: PositiveInt = 150
    batch_phrases: PositiveInt = 48
    learning_rate: PositiveFloat = 0.03
    shortlist: ShortlistConfig = ShortlistConfig()
    ocr: OcrConfig = OcrConfig()
