"""One small dataset, written by hand in each format without the package's own writers."""

import csv
import json
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from pycocotools import mask as coco_masks

from refexp.config.data import PrepareConfig
from refexp.data.problems import raise_errors
from refexp.data.reading import read_data, read_without_splitting

WIDTH, HEIGHT = 160, 120
# Image, split, then each object's corners, category and phrases.
SAMPLE = [
    ("a.png", "train", [([90.5, 10, 150, 70.25], "mug", ["right mug", "café mug, blue"]),
                        ([10, 20, 60, 80], "mug", ["left mug"])]),
    ("b.png", "val", [([5, 5, 50, 115], "bottle", ['the "tall" one'])]),
    ("c.png", "test", [([30, 40, 70.1, 90], "mug", ["19"]), ([80, 0, 160, 60], "box", ["NA"])]),
]  # fmt: skip


def write_image(path: Path, seed: int, size=(WIDTH, HEIGHT), **options) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    blocks = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), dtype=np.uint8)
    Image.fromarray(blocks).resize(size, Image.Resampling.BICUBIC).save(path, **options)
    return path


def write_sample_images(directory: Path) -> None:
    for seed, (name, _, _) in enumerate(SAMPLE):
        write_image(directory / name, seed)


def read_dataset(path: Path, **options):
    return read_data(PrepareConfig(data=path, **options))


def list_phrases(dataset) -> list:
    """Each phrase with its image, split and box."""
    return sorted(
        (r.id, r.split, p.text, None if p.target is None else r.regions[p.target].box)
        for r in dataset.records
        for p in r.phrases
    )


def list_boxes(dataset) -> list:
    """Each box with its image's file name, split and category."""
    return sorted(
        (r.image.name, r.split, g.category or "", g.box) for r in dataset.records for g in r.regions
    )


def format_problems(path: Path, **options) -> str:
    return "\n".join(map(str, read_without_splitting(PrepareConfig(data=path, **options))[1]))


def to_xywh(box):
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


def list_sample_objects():
    rows = [
        (i, name, split, *o)
        for i, (name, split, objects_in_image) in enumerate(SAMPLE)
        for o in objects_in_image
    ]
    return [(100 + number, *row) for number, row in enumerate(rows)]


def dump_json(path: Path, value) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value), encoding="utf-8")
    return path


def write_csv(directory: Path) -> Path:
    write_sample_images(directory)
    with (directory / "d.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "x_min", "y_min", "x_max", "y_max", "phrase", "category", "split"])
        for _, _, name, split, box, category, texts in list_sample_objects():
            table.writerows([name, *box, text, category, split] for text in texts)
    return directory / "d.csv"


def build_coco_document() -> dict:
    category_ids = {"mug": 47, "bottle": 44, "box": 3}
    return {
        "images": [
            {"id": i, "file_name": name, "width": WIDTH, "height": HEIGHT, "split": split}
            for i, (name, split, _) in enumerate(SAMPLE)
        ],
        "annotations": [
            {
                "id": n,
                "image_id": i,
                "bbox": to_xywh(box),
                "category_id": category_ids[category],
                "phrase": texts,
            }
            for n, i, _, _, box, category, texts in list_sample_objects()
        ],
        "categories": [{"id": number, "name": name} for name, number in category_ids.items()],
    }


def write_coco(directory: Path) -> Path:
    write_sample_images(directory / "images")
    return dump_json(directory / "d.json", build_coco_document())


def write_coco_with_metadata(directory: Path) -> Path:
    """With masks of both kinds, a caption, a licence, and a field of the user's own."""
    document = build_coco_document()
    document["licenses"] = [{"id": 7, "name": "CC BY 4.0", "url": "https://example.org/by"}]
    document["images"][1] |= {"license": 7, "captions": ["A shelf."], "flickr_url": "x.org/b"}
    document["annotations"][0] |= {"segmentation": [[91, 10, 150, 10, 120, 70]], "notes": "chipped"}
    runs = [1220, 60, 60, 60, WIDTH * HEIGHT - 1400]
    document["annotations"][1]["segmentation"] = {"size": [HEIGHT, WIDTH], "counts": runs}
    return dump_json(write_coco(directory), document)


def build_refs() -> list[dict]:
    return [
        {"ann_id": n, "image_id": i, "split": split, "file_name": f"{name}_0"}
        | {"sentences": [{"sent": text, "raw": text.upper()} for text in texts]}
        for n, i, name, split, _, _, texts in list_sample_objects()
    ]


def write_refer(directory: Path, name="d", ref_entries=None, document=None, split_by="unc") -> Path:
    write_sample_images(directory / "images/mscoco/images/train2014")
    dump_json(directory / name / "instances.json", document or build_coco_document())
    (directory / name / f"refs({split_by}).p").write_bytes(
        pickle.dumps(ref_entries or build_refs(), 2)
    )
    return directory / name


def write_odvg(directory: Path) -> Path:
    write_sample_images(directory)
    lines = [
        {"filename": name, "width": WIDTH, "height": HEIGHT, "split": split}
        | {"grounding": {"caption": text, "regions": [{"bbox": [box], "phrase": text}]}}
        for _, _, name, split, box, _, texts in list_sample_objects()
        for text in texts
    ]
    (directory / "d.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return directory / "d.jsonl"


def build_label_studio_tasks() -> list[dict]:
    tasks = []
    for number, (name, split, objects_in_image) in enumerate(SAMPLE):
        results = []
        for index, (box, category, texts) in enumerate(objects_in_image):
            percent = 100 * np.array(to_xywh(box)) / [WIDTH, HEIGHT, WIDTH, HEIGHT]
            value = dict(zip(("x", "y", "width", "height"), percent.tolist(), strict=True))
            common_fields = {"id": f"r{index}", "original_width": WIDTH, "original_height": HEIGHT}
            rectangle, text_area = value | {"rectanglelabels": [category]}, value | {"text": texts}
            results += [
                common_fields
                | {"type": "rectanglelabels", "from_name": "kind", "value": rectangle},
                common_fields | {"type": "textarea", "from_name": "words", "value": text_area},
            ]
        data = {"image": f"/data/upload/7/0a1b2c3d-{name}", "split": split}
        tasks.append({"id": number, "data": data, "annotations": [{"result": results}]})
    return tasks


def write_label_studio(directory: Path) -> Path:
    write_sample_images(directory)
    return dump_json(directory / "d.json", build_label_studio_tasks())


def write_linked_parquet(directory: Path) -> Path:
    write_sample_images(directory / "images")
    rows = [
        {"sentences": [{"sent": text} for text in texts], "bbox": [float(v) for v in box]}
        | {"split": split, "image_id": i, "ann_id": n, "image_path": name}
        | {"raw_image_info": json.dumps({"width": WIDTH, "height": HEIGHT})}
        for n, i, name, split, box, _, texts in list_sample_objects()
    ]
    pq.write_table(pa.Table.from_pylist(rows), directory / "test-00000-of-00001.parquet")
    return directory


def write_embedded_parquet(directory: Path) -> Path:
    write_sample_images(directory / "elsewhere")
    (directory / "d").mkdir()
    for name, split, objects_in_image in SAMPLE:
        image = {"bytes": (directory / "elsewhere" / name).read_bytes(), "path": None}
        rows = [
            {
                "image": image,
                "answer": texts,
                "bbox": to_xywh(np.array(box, float)),
                "file_name": name,
            }
            for box, _, texts in objects_in_image
        ]
        pq.write_table(
            pa.Table.from_pylist(rows), directory / "d" / f"{split}-00000-of-00001.parquet"
        )
    return directory / "d"


SAMPLE_WRITERS = [
    *(write_csv, write_coco, write_refer, write_label_studio),
    *(write_odvg, write_linked_parquet, write_embedded_parquet),
]

CLASSES = ["mug", "bottle", "box"]
EXPECTED_BOXES = sorted(
    (name, split, category, tuple(box))
    for _, _, name, split, box, category, _ in list_sample_objects()
)


def write_text(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding)
    return path


def write_yolo(root, image, label, files):
    """`image` and `label` are directory templates, formatted with the split."""
    for seed, (name, split, objects_in_image) in enumerate(SAMPLE):
        write_image(root / image.format(split) / name, seed)
        lines = [
            f"{CLASSES.index(category)} {(a + c) / 2 / WIDTH} {(b + d) / 2 / HEIGHT} "
            f"{(c - a) / WIDTH} {(d - b) / HEIGHT}\n"
            for (a, b, c, d), category, _ in objects_in_image
        ]
        write_text(root / label.format(split) / name.replace("png", "txt"), "".join(lines))
    for name, text in files.items():
        write_text(root / name, text)
    return root


def build_voc_xml(name, objects_in_image, extra=""):
    objects = (
        f"<object><name>{category}</name><part><name>lid</name><bndbox><xmin>0</xmin></bndbox></part>"
        f"<bndbox><xmin>{a}</xmin><xmax>{c}</xmax><ymin>{b}</ymin><ymax>{d}</ymax></bndbox>"
        f"{extra}</object>"
        for (a, b, c, d), category, _ in objects_in_image
    )
    size = "<size><width>0</width><height>0</height></size>"
    return f"<annotation><filename>{name}</filename>{size}{''.join(objects)}</annotation>"


def build_single_box_coco(name, **fields):
    return {
        "images": [{"id": 1, "file_name": name}],
        "annotations": [
            {"id": 1, "image_id": 1, "category_id": 1, "bbox": [40, 50, 80, 20]} | fields
        ],
        "categories": [{"id": 1, "name": "bar"}],
    }


def list_splits(dataset) -> dict[str, str]:
    return {record.image.stem: record.split for record in dataset.records}


def read_as_annotated(path: Path, **options):
    """Read `path` without drawing the missing splits, and raise for any error."""
    dataset, problems = read_without_splitting(PrepareConfig(data=path, **options))
    raise_errors(problems)
    return dataset


def rasterize_mask(mask, size=(WIDTH, HEIGHT)) -> np.ndarray:
    """Decode with pycocotools, independently of the package."""
    if isinstance(mask, str):
        return coco_masks.decode({"size": size[::-1], "counts": mask}).astype(bool)
    rles = coco_masks.frPyObjects(list(map(list, mask)), *size[::-1])
    return coco_masks.decode(coco_masks.merge(rles)).astype(bool)
