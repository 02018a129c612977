import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image
from scipy.spatial.distance import cdist

from refexp.config.data import PrepareConfig
from refexp.data import neighbors
from refexp.data.dataset import MANIFEST, Dataset, write_dataset
from refexp.data.leakage import CopyIndex, compute_perceptual_hashes, find_trained_on
from refexp.data.near_duplicates import ImageSignature, group_copies
from refexp.data.splitting import assign_splits
from refexp.files import hash_file
from refexp.records import Phrase, Record
from tests.data.samples import read_dataset, write_csv, write_image

PHOTOS = [
    Image.fromarray(load()).convert("RGB").resize((320, 240))
    for load in (skimage.data.coffee, skimage.data.chelsea, skimage.data.brick, skimage.data.text)
]


def make_record(path: Path, split: str = "") -> Record:
    return Record(path.name, path, 9, 9, split, (), (Phrase("mug", ()),))


def save_image(image: Image.Image, path: Path, **options) -> Path:
    image.save(path, **options)
    return path


def render_frame(index: int, background: Image.Image = PHOTOS[2]) -> Image.Image:
    """A 10-pixel object moves 2 pixels per frame, row by row."""
    frame, (row, column) = background.copy(), divmod(index, 150)
    frame.paste((200, 40, 40), (2 * column, 30 * row, 2 * column + 10, 30 * row + 10))
    return frame


@pytest.fixture(scope="module")
def frame_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("frames")
    return [save_image(render_frame(i), directory / f"{i}.jpg", quality=85) for i in range(200)]


def test_seeded_reencodings_are_grouped_with_their_original_only(tmp_path):
    rng, paths, expected = np.random.default_rng(0), [], []
    flat = render_frame(460, Image.new("RGB", (320, 240), "white"))
    for image in (*PHOTOS, flat):
        first_index = len(paths)
        paths.append(save_image(image, tmp_path / f"{len(paths)}.png"))
        for suffix in ("jpg", "jpg", "jpg", "webp", "png"):
            size = (np.array(image.size) * rng.choice([0.4, 0.75, 1, 1.5], 2)).astype(int).tolist()
            copy = image.resize(size, rng.choice(list(Image.Resampling)))
            path = tmp_path / f"{len(paths)}.{suffix}"
            paths.append(save_image(copy, path, quality=int(rng.integers(30, 95))))
        expected.append(set(range(first_index, len(paths))))

    assert group_copies([ImageSignature.read(path) for path in paths]) == expected


def test_faint_images_are_not_copies_of_each_other(tmp_path):
    rng = np.random.default_rng(0)
    images = [Image.fromarray(rng.integers(20, 24, (8, 8), np.uint8)) for _ in range(4)]
    paths = [
        save_image(image.resize((96 + i, 96)), tmp_path / f"{i}.png")
        for i, image in enumerate(images)
    ]
    assert len(group_copies([ImageSignature.read(path) for path in paths])) == 4


def test_fixed_camera_frames_are_split_but_stay_with_their_copies(frame_paths, tmp_path):
    copy_paths = {
        i: save_image(render_frame(i).resize(size), tmp_path / f"copy{i}.jpg", quality=50)
        for i, size in zip(range(0, 200, 10), [(160, 120), (320, 240)] * 10, strict=True)
    }
    records = [make_record(path) for path in (*frame_paths, *copy_paths.values())]
    index = CopyIndex(records)

    splits = {r.id: r.split for r in assign_splits(records, PrepareConfig(), index)}

    assert len({index.group_ids[path] for path in frame_paths}) >= 190
    assert all(
        index.group_ids[path] == index.group_ids[frame_paths[i]] for i, path in copy_paths.items()
    )
    assert all(splits[f"copy{i}.jpg"] == splits[f"{i}.jpg"] for i in copy_paths)
    counts = Counter(splits[path.name] for path in frame_paths)
    assert counts == pytest.approx({"train": 140, "val": 30, "test": 30}, abs=20)


def write_leaky_csv(directory: Path) -> Path:
    path, rows = write_csv(directory), []
    for name, original, split in [("x", "b", "train"), ("y", "c", "val"), ("z", "a", "train")]:
        with Image.open(directory / f"{original}.png") as image:
            image.resize((100, 75)).save(directory / f"{name}.jpg")
        rows.append(f"{name}.jpg,1,1,9,9,mug,,{split}\n")
    path.write_text(path.read_text("utf-8") + "".join(rows), "utf-8")
    return path


def test_copies_of_held_out_images_are_dropped_from_given_splits(tmp_path):
    dataset = read_dataset(write_leaky_csv(tmp_path))

    expected = {"a.png": "train", "b.png": "val", "c.png": "test", "z.jpg": "train"}
    assert {record.id: record.split for record in dataset.records} == expected
    assert dataset.dropped == {"copies_of_held_out_images": 2}


def test_copies_are_dropped_from_a_prepared_dataset_of_format_2(tmp_path):
    original = write_image(tmp_path / "original.png", 0)
    copy = write_image(tmp_path / "copy.jpg", 0, (80, 60))
    prepared = tmp_path / "prepared"
    write_dataset(Dataset([make_record(original, "train"), make_record(copy, "test")]), prepared)
    (prepared / MANIFEST).write_text(json.dumps({"format_version": 2}))

    assert [record.id for record in read_dataset(prepared).records] == ["copy.jpg"]


def test_overlap_counts_copies_only_if_the_history_has_hashes(tmp_path):
    training = [save_image(PHOTOS[i], tmp_path / f"{i}.png") for i in range(3)]
    digests = [hash_file(path) for path in training]
    hashes = compute_perceptual_hashes([make_record(path) for path in training])
    paths = [
        shutil.copy(training[0], tmp_path / "same.png"),
        save_image(PHOTOS[1].resize((200, 200)), tmp_path / "resized.jpg", quality=50),
        save_image(PHOTOS[3], tmp_path / "new.png"),
    ]
    dataset = Dataset([make_record(path, "test") for path in paths])

    assert find_trained_on(dataset.records, dataset, digests, hashes) == dataset.records[:2]
    assert find_trained_on(dataset.records, dataset, digests, {}) == dataset.records[:1]


def test_overlap_does_not_count_other_frames_of_a_fixed_camera(frame_paths):
    training = [make_record(path, "train") for path in frame_paths[:40:2]]
    hashes = compute_perceptual_hashes(training)
    adjacent = [make_record(path, "test") for path in frame_paths[1:40:2]]
    later = [make_record(path, "test") for path in frame_paths[45:65]]

    assert find_trained_on(adjacent, Dataset(training + adjacent), hashes, hashes) == []
    assert find_trained_on(later, Dataset(later), hashes, hashes) == []


@pytest.mark.parametrize("spread", [6, 100])
def test_neighbor_search_has_full_recall_in_bounded_leaves(spread, monkeypatch):
    rng, leaf_sizes, search_leaf = np.random.default_rng(0), [], neighbors._search_leaf
    originals = 128 + rng.integers(-spread, spread + 1, (500, 64))
    features = np.concatenate([originals, originals + rng.integers(-1, 2, originals.shape)])

    def record_leaf_size(leaf_features, *arguments):
        leaf_sizes.append(len(leaf_features))
        return search_leaf(leaf_features, *arguments)

    monkeypatch.setattr(neighbors, "_LEAF_SIZE", 125)
    monkeypatch.setattr(neighbors, "_search_leaf", record_leaf_size)
    pairs = neighbors.find_neighbor_pairs(features.astype(np.uint8), np.zeros(1000, int), 12)

    nearest = cdist(features, features).argsort(1)[:, 1]
    assert {tuple(sorted(pair)) for pair in enumerate(nearest.tolist())} <= set(pairs)
    assert max(leaf_sizes) == 125
