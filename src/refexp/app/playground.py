"""The playground's operations, implemented with the public Python API."""

import base64
import gc
import io
import secrets
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageFilter

from refexp.app.snippets import Snippets
from refexp.boxes import HIT_IOU, check_boxes
from refexp.errors import InputError
from refexp.images import open_image
from refexp.inference.requests import FindRequest
from refexp.inference.responses import run_find_request
from refexp.results import STYLES, Description, Mode, Question

if TYPE_CHECKING:
    from refexp.inference.model import Model
    from refexp.inference.scene import Scene

Document = dict[str, Any]

IMAGE_CACHE_SIZE = 3
_PREVIEW_SIDE = 1600
_TINT, _TINT_OPACITY = (20, 224, 176), 80


class ImageEvictedError(InputError):
    """The image was evicted from the cache; the page uploads it again."""


@dataclass(frozen=True)
class _CachedImage:
    image: Image.Image
    model: Model
    scene: Scene
    snippets: Snippets


class Playground:
    def __init__(self, load_model: Callable[[Mode], Model], bundle: Path | None) -> None:
        """`bundle` is the path that the snippets load. A failed `load_model` is called again."""
        self.get_model, self._bundle = cache(load_model), bundle
        self._images: OrderedDict[str, _CachedImage] = OrderedDict()  # most recently used last

    def add_image(self, name: str, mode: Mode, content: bytes) -> Document:
        """Encode an image. The preview is a JPEG, as browsers cannot show every format."""
        gc.collect()  # an earlier rejected upload is in a reference cycle with its traceback
        if not content:
            raise InputError("the file is empty")
        image, key, model = open_image(content), secrets.token_hex(8), self.get_model(mode)
        scene, snippets = model.encode(image), Snippets(self._bundle, mode, name)
        # `encode` copies the pixels, and one copy is enough to keep.
        self._images[key] = _CachedImage(scene.image or image, model, scene, snippets)
        if len(self._images) > IMAGE_CACHE_SIZE:
            self._images.popitem(last=False)
        return {
            "key": key,
            "size": scene.size,
            "preview": _to_data_url(_resize_to_preview(image), "jpeg"),
            "objects": [asdict(detection) for detection in scene.classify_objects()],
        }

    def find(self, key: str, phrase: str, among: list[int] | None, masks: bool) -> Document:
        """`masks` affects only the snippet: the page requests masks separately."""
        cached = self._get_image(key)
        request = FindRequest(phrases=[phrase], among=among, clarify=True)
        response = run_find_request(cached.model.id, cached.scene, request)
        [question] = response.questions or [None]
        return {
            **response.to_document(),
            "choices": _list_choices(question) if question else [],
            "code": cached.snippets.format_find(phrase, among, masks, bool(question)),
        }

    def pick_object(self, key: str, point: tuple[float, float]) -> Document:
        """Return the index and box of the object at `point`; both are None if there is none."""
        scene = self._get_image(key).scene
        index = scene.get_object_at(*point)
        return {"index": index, "box": None if index is None else scene.boxes[index]}

    def render_masks(self, key: str, indexes: list[int]) -> Document:
        """Return one transparent overlay in which each mask is tinted and outlined."""
        cached = self._get_image(key)
        opacity = np.zeros(_get_preview_size(cached.image)[::-1], np.uint8)  # (height, width)
        for index in indexes:
            mask = _resize_to_preview(Image.fromarray(cached.scene.mask(index)))
            inside = mask.convert("L").filter(ImageFilter.MinFilter(3))
            mask_opacity = np.where(np.asarray(inside), _TINT_OPACITY, 255 * np.asarray(mask, bool))
            opacity = np.maximum(opacity, mask_opacity.astype(np.uint8))
        overlay = Image.new("RGB", _get_preview_size(cached.image), _TINT)
        overlay.putalpha(Image.fromarray(opacity))
        return {"overlay": _to_data_url(overlay, "png")}

    def describe(self, key: str, target: int | list[float]) -> Document:
        """`target` is an index, or a box to distinguish from the image's objects."""
        cached = self._get_image(key)
        scene, boxes = cached.scene, None
        if isinstance(target, list):
            check_boxes([target], scene.size)
            objects = (scene.boxes[index] for index in scene.objects)
            # The object inside the drawn box must not be its own distractor.
            boxes = [target, *(box for box in objects if not _is_same_object(box, target))]
            scene, target = cached.model.encode(cached.image, boxes), 0
        described = {style: scene.describe([target], style=style) for style in STYLES}
        if not all(described.values()):
            raise InputError("the image is blank, so there is nothing to describe")
        return {
            "styles": {
                style: asdict(description)
                | {"review_reason": _get_review_reason(scene, description)}
                for style, (description,) in described.items()
            },
            "code": cached.snippets.format_describe(boxes, target),
        }

    def _get_image(self, key: str) -> _CachedImage:
        if key not in self._images:
            raise ImageEvictedError("that image is no longer cached; choose it again")
        self._images.move_to_end(key)
        return self._images[key]


def _list_choices(question: Question) -> list[Document]:
    """Return every object that fits. Only the question's options, which come first, have a text."""
    texts = {option.index: option.text for option in question.options}
    return [
        {"index": c.index, "box": c.box, "text": texts.get(c.index)} for c in question.candidates
    ]


def _get_review_reason(scene: Scene, description: Description) -> str | None:
    """Return the key of the page's explanation of a description that is not `unambiguous`."""
    if description.unambiguous:
        return None
    boxes = scene.find(description.text).boxes if description.text.strip() else []
    resolves = len(boxes) == 1 and _is_same_object(boxes[0], description.box)
    return "unverified" if resolves else "other_object"


def _is_same_object(first: list[float], second: list[float]) -> bool:
    # Imported here so that the page is served before torch has loaded.
    from torch import tensor

    from refexp.structures.geometry import elementwise_iou

    return bool(elementwise_iou(tensor(first), tensor(second)) >= HIT_IOU)


def _get_preview_size(image: Image.Image) -> tuple[int, int]:
    scale = min(1, _PREVIEW_SIDE / max(image.size))
    return max(1, round(image.width * scale)), max(1, round(image.height * scale))


def _resize_to_preview(image: Image.Image) -> Image.Image:
    return image.resize(_get_preview_size(image), reducing_gap=2)


def _to_data_url(image: Image.Image, kind: str) -> str:
    file = io.BytesIO()
    image.save(file, kind, quality=92)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
