"""From a parameter file and `KEY=VALUE` overrides to a checked `Config`."""

import difflib
import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from refexp.config import Config
from refexp.config.base import BaseConfig
from refexp.config.yaml_loader import MAX_YAML_SIZE, load_yaml
from refexp.errors import InputError

_MAX_REPORTED_ERRORS = 10
_MAX_KEY_LENGTH = 100  # in messages
_VALUE_REPR = reprlib.Repr(maxlevel=2)


def load_config(path: Path | None, overrides: Sequence[str] = ()) -> Config:
    """Return the defaults, updated from the file `path` and then from each of `overrides`."""
    return load_settings(Config, path, overrides)


def load_settings[T: BaseConfig](
    config_type: type[T], path: Path | None, overrides: Sequence[str] = ()
) -> T:
    values = config_type().model_dump()
    known_keys = list(flatten_config(values))
    for changes in (_read_file(path) if path else {}, *map(_read_override, overrides)):
        values = _merge_values(values, changes)
    try:
        return config_type.model_validate(values)
    except ValidationError as error:
        errors = error.errors()
        lines = [_format_error(details, known_keys) for details in errors[:_MAX_REPORTED_ERRORS]]
        if len(errors) > len(lines):
            lines.append(f"and {len(errors) - len(lines):,} more errors")
        raise InputError("\n".join(lines)) from None


def flatten_config(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return every section and value by its dotted key, such as `joint.weights.listener`."""
    flat = {}
    for key, value in values.items():
        flat[f"{prefix}{key}"] = value
        if isinstance(value, dict):
            flat |= flatten_config(value, f"{prefix}{key}.")
    return flat


def _read_file(path: Path) -> dict[Any, Any]:
    try:
        with path.open("rb") as file:
            values = load_yaml(file.read(MAX_YAML_SIZE + 1), str(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if not isinstance(values, dict | None):
        raise InputError(f"{path} must hold sections such as `joint:`, each with its parameters")
    # A section with every line commented out is None, and means the defaults.
    return {
        name: {} if section_values is None else section_values
        for name, section_values in (values or {}).items()
    }


def _read_override(override: str) -> dict[str, Any]:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not (key and equals and text):
        raise InputError(f"{override!r} is not KEY=VALUE, such as joint.epochs=20")
    # Anything else stays text for its own field to convert, so that a name may be "2024" or "a #1".
    is_yaml = text in ("null", "~") or text.startswith(("[", "{", "'", '"'))
    value = load_yaml(text, key) if is_yaml else text
    section, *inner = key.split(".")
    for name in reversed(inner):
        value = {name: value}
    return {section: value}


def _merge_values(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merge_values(old.get(key), value) for key, value in new.items()}
    return new


def _format_error(details: Mapping[str, Any], known_keys: list[str]) -> str:
    key = ".".join(map(str, details["loc"]))
    if len(key) > _MAX_KEY_LENGTH:
        key = f"{key[:_MAX_KEY_LENGTH]}..."
    if details["type"] == "extra_forbidden":
        suffix_matches = [name for name in known_keys if name.endswith(f".{key}")]
        suggestions = suffix_matches or difflib.get_close_matches(key, known_keys, n=1)
        hint = f"; did you mean {' or '.join(suggestions)}?" if suggestions else ""
        return f"unknown parameter {key}{hint}"
    if details["type"] == "missing":
        return f"parameter {key} is missing"
    if details["type"] == "model_type":
        inner = [name for name in known_keys if name.rpartition(".")[0] == key]
        return f"{key} is a section, not a value: set {', '.join(inner)}"
    reason = details["msg"].removeprefix("Input ").removeprefix("Value error, ")
    return f"parameter {key}={_VALUE_REPR.repr(details['input'])}: {reason}"
