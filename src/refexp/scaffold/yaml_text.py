"""Reading and writing the project's YAML files, with their comments."""

from io import StringIO
from typing import Any

from ruamel.yaml import YAML, RoundTripRepresenter


def parse_yaml(text: str) -> Any:
    return _create_yaml().load(text)


def dump_yaml(document: Any) -> str:
    _create_yaml().dump(document, text := StringIO())
    return text.getvalue()


def _create_yaml() -> YAML:
    yaml = YAML()
    yaml.indent(sequence=4, offset=2)
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.Representer = _Representer
    return yaml


class _Representer(RoundTripRepresenter):
    """Writes `null`, where ruamel would leave the value blank."""


_Representer.add_representer(
    type(None), lambda self, _: self.represent_scalar("tag:yaml.org,2002:null", "null")
)
