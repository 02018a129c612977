"""Per-request limits that bound a worker's time, each checked before the work starts."""

from collections.abc import Sequence
from dataclasses import dataclass

from refexp import limits
from refexp.errors import LimitError
from refexp.images import get_decoder_name
from refexp.inference.argument_checks import check_indexes
from refexp.inference.requests import DetectRequest, FindRequest, SceneRequest
from refexp.inference.scene import Scene
from refexp.modeling.segmenters.sam import round_box
from refexp.text import tokenize

_MIN_MASK_SIDE = 1_000  # A mask's run count grows with its sides, however thin it is.
# Pillow implements the last three only in Python.
_SLOW_DECODERS = {
    "jpeg2k": ("JPEG 2000", limits.SLOW_PIXELS),
    "16-bit": ("16-bit colour", limits.SLOW_PIXELS),
    "bmp_rle": ("run-length BMP", limits.SLOWEST_PIXELS),
    "ppm": ("PPM that is not of 8 bits", limits.SLOWEST_PIXELS),
    "ppm_plain": ("text PPM", limits.SLOWEST_PIXELS),
}


@dataclass(frozen=True)
class WorkLimits:
    """The limits for one image. The images of a request divide each limit on work equally."""

    image_count: int = 1

    def check_decoding(self, image: bytes | bytearray, size: tuple[int, int]) -> None:
        hint = "crop or shrink the image"
        WorkLimits()._check_limit(max(size), limits.IMAGE_SIDE, "pixels on one side", hint)
        self._check_limit(size[0] * size[1], limits.IMAGE_PIXELS, "pixels", hint)
        if slow_decoder := _SLOW_DECODERS.get(get_decoder_name(image) or ""):
            format_name, max_pixels = slow_decoder
            unit = f"pixels of {format_name}"
            self._check_limit(size[0] * size[1], max_pixels, unit, "send a JPEG")

    def check_request(self, request: SceneRequest) -> None:
        if isinstance(request, FindRequest):
            self._check_phrases(request)
        elif isinstance(request, DetectRequest):
            self._check_limit(len(request.classes or ()), limits.PHRASES, "classes")

    def _check_phrases(self, request: FindRequest) -> None:
        phrase_count = len(request.phrases)
        word_count = sum(len(tokenize(phrase)) for phrase in request.phrases)
        self._check_limit(phrase_count, limits.PHRASES, "phrases")
        self._check_limit(word_count, limits.WORDS, "words")
        if request.clarify:
            self._check_limit(phrase_count, limits.CLARIFIED_PHRASES, "phrases with clarify")
        if request.masks:
            self._check_limit(phrase_count, limits.MASKS, "phrases with masks")

    def check_targets(self, scene: Scene, targets: Sequence[int], *, masks: bool) -> None:
        hint, labels = "choose some with targets", scene.labels
        self._check_limit(len(targets), limits.DESCRIPTIONS, "descriptions", hint)
        indexes = check_indexes(targets, len(labels), "targets")
        # Each description is verified by grounding it, label included.
        word_count = sum(len(tokenize(labels[index] or "")) for index in indexes)
        self._check_limit(word_count, limits.WORDS, "words in the described boxes' labels", hint)
        if masks:
            self.check_masks(scene, indexes)

    def check_masks(self, scene: Scene, indexes: Sequence[int]) -> None:
        self._check_limit(len(indexes), limits.MASKS, "masks")
        boxes = scene.boxes
        windows = (round_box(boxes[index], scene.size) for index in indexes)
        pixel_count = sum(
            max(right - left, _MIN_MASK_SIDE) * max(bottom - top, _MIN_MASK_SIDE)
            for left, top, right, bottom in windows
        )
        self._check_limit(pixel_count, limits.MASK_PIXELS, "pixels in the masks' boxes")

    def _check_limit(
        self, count: int, request_limit: int, unit: str, hint: str = "ask in several requests"
    ) -> None:
        limit = request_limit // self.image_count
        if count > limit:
            scope = (
                f"for each of {self.image_count} images" if self.image_count > 1 else "a request"
            )
            raise LimitError(f"{count:,} {unit} are over the limit of {limit:,} {scope}; {hint}")
