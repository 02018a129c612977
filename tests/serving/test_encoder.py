import pytest
import torch

from refexp.images import open_image
from refexp.inference.requests import DescribeRequest
from refexp.serving import encoder
from refexp.serving.encoder import BatchEncoder
from refexp.serving.request import read_request


@pytest.fixture
def batch_sizes(tiny_model, monkeypatch):
    """How many images went through each call of the real backbone."""
    sizes, embed = [], tiny_model.extractor.backbone.embed

    def embed_and_count(images, boxes):
        sizes.append(len(images))
        return embed(images, boxes)

    monkeypatch.setattr(tiny_model.extractor.backbone, "embed", embed_and_count)
    return sizes


def build_request(image):
    return read_request("multipart/form-data; boundary=b", [("image", image)], [DescribeRequest])


def encode_images(batch_encoder, images):
    return dict(batch_encoder.encode(dict(enumerate(map(build_request, images)))))


def test_duplicate_image_in_batch_is_encoded_once(tiny_model, photos, batch_sizes):
    features = encode_images(
        BatchEncoder(tiny_model, 1 << 20, 8), [photos[0], photos[1], photos[0]]
    )

    assert batch_sizes == [2]
    assert torch.equal(features[0].tokens, features[2].tokens)
    assert not torch.equal(features[0].tokens, features[1].tokens)


def test_full_cache_evicts_least_recently_used(tiny_model, photos, batch_sizes):
    features = encode_images(BatchEncoder(tiny_model, 0, 8), photos[:1])[0]
    entry_bytes = sum(tensor.nbytes for tensor in features.tensors().values())
    batch_encoder, encoded = BatchEncoder(tiny_model, int(2.5 * entry_bytes), 8), []

    for number in (0, 1, 0, 2, 0, 1):
        batch_sizes.clear()
        encode_images(batch_encoder, [photos[number]])
        encoded.append(bool(batch_sizes))

    assert encoded == [True, True, False, True, False, True]


def test_scene_cache_is_reused_and_counts_against_the_cache_size(tiny_model, photos, batch_sizes):
    batch_encoder, request = BatchEncoder(tiny_model, 1 << 20, 8), build_request(photos[0])
    item_counts = []

    for new_items in (1, 1000, 0):  # A thousand embeddings take more than the whole cache.
        encode_images(batch_encoder, photos[:1])
        with batch_encoder.open_scene_cache(request) as cache:
            item_counts.append(len(cache))
            cache.update(dict.fromkeys(map(str, range(new_items))))

    assert item_counts == [0, 1, 0] and batch_sizes == [1, 1]


def test_disabled_cache_still_returns_features(tiny_model, photos, batch_sizes):
    assert len(encode_images(BatchEncoder(tiny_model, 0, 8), [photos[0]] * 2)) == 2
    assert batch_sizes == [1, 1]


def test_request_canceled_between_backbone_passes_is_skipped(tiny_model, photos, batch_sizes):
    inputs, encoded = dict(enumerate(map(build_request, photos[:5]))), []
    batch_encoder = BatchEncoder(tiny_model, 1 << 20, batch_size=2)

    for key, _ in batch_encoder.encode(inputs, lambda key: bool(encoded) and key in (2, 3)):
        encoded.append(key)

    assert encoded == [0, 1, 4] and batch_sizes == [2, 1]


@pytest.mark.parametrize(("image_capacity", "expected"), [(2, [2, 2, 1]), (0.5, [1] * 5)])
def test_batch_is_split_by_pixel_count(
    tiny_model, photos, batch_sizes, monkeypatch, image_capacity, expected
):
    monkeypatch.setattr(encoder, "_MAX_BATCH_PIXELS", image_capacity * 320 * 320)
    assert (
        len(encode_images(BatchEncoder(tiny_model, 1 << 20, 8), photos[:5])) == 5
        and batch_sizes == expected
    )


def test_image_is_decoded_once_and_not_cached(tiny_model, photos, monkeypatch):
    opened = []
    monkeypatch.setattr(encoder, "open_image", lambda image: opened.append(1) or open_image(image))
    batch_encoder = BatchEncoder(tiny_model, 1 << 20, 8)
    request = build_request(photos[0])

    for calls in (1, 2):  # the second finds its features cached
        images = [batch_encoder.get_image(request) for _ in batch_encoder.encode({0: request})]
        assert images == [open_image(photos[0])] and len(opened) == calls
