"""Reader for a YAML recipe of built-in scenes, which renders the images on read."""

from dataclasses import replace
from pathlib import Path
from random import Random

from pydantic import Field, ValidationError

from refexp.config.base import BaseConfig
from refexp.config.yaml_loader import load_yaml
from refexp.data.formats.common import DatasetBuilder, Format, MutableRecord
from refexp.data.scenes.phrases import sample_phrases
from refexp.data.scenes.shapes import IMAGE_SIZE, draw_shapes, sample_layout
from refexp.errors import InputError
from refexp.records import Region


class Recipe(BaseConfig):
    seed: int = 0
    train: int = Field(default=240, ge=0)
    val: int = Field(default=30, ge=0)
    test: int = Field(default=40, ge=0)
    phrases_per_image: int = Field(default=16, ge=1, le=40)


def _read_recipe(path: Path, builder: DatasetBuilder) -> None:
    recipe = _parse_recipe(path, builder)
    for split, count in (("train", recipe.train), ("val", recipe.val), ("test", recipe.test)):
        for index in range(count):
            # Seed per image, so that the train count does not affect val and test.
            rng = Random(f"{recipe.seed} {split} {index}")
            phrases = None
            while phrases is None:
                shapes = sample_layout(rng)
                phrases = sample_phrases(shapes, recipe.phrases_per_image, rng)
            name = f"{split}-{index:05}.png"
            origin = f"{path.name}, {name}"
            draw_shapes(shapes, rng).save(builder.temp_directory / name)
            record = MutableRecord(
                name, builder.temp_directory / name, origin, split, (IMAGE_SIZE, IMAGE_SIZE)
            )
            record.regions = [Region(shape.box, shape.category, origin=origin) for shape in shapes]
            record.phrases = [replace(phrase, origin=origin) for phrase in phrases]
            builder.add_record(record)


def _parse_recipe(path: Path, builder: DatasetBuilder) -> Recipe:
    try:
        return Recipe.model_validate(load_yaml(builder.read_text(path), str(path)))
    except ValidationError as error:
        errors = (": ".join([*map(str, e["loc"]), e["msg"]]) for e in error.errors())
        raise InputError(
            f"{path} is not a recipe for the built-in scenes ({'; '.join(errors)}). "
            f"Its keys are {', '.join(Recipe.model_fields)}"
        ) from None


FORMAT = Format(
    "scenes",
    "a recipe for the built-in scenes",
    (".yaml", ".yml"),
    lambda path, builder: builder.is_input_path(path),
    _read_recipe,
)
