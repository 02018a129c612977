"""XML parsing."""

from pathlib import Path
from xml.etree import ElementTree

from refexp.config.data import PrepareConfig
from refexp.data.formats.common.builder import DatasetBuilder
from refexp.errors import InputError

_DEFAULT_ENCODING = PrepareConfig().encoding


def parse_xml(path: Path, builder: DatasetBuilder) -> ElementTree.Element:
    """Parse `path`. A non-default `prepare.encoding` overrides the XML declaration."""
    is_default = builder.config.encoding == _DEFAULT_ENCODING
    content = path.read_bytes() if is_default else builder.read_text(path)
    try:
        return ElementTree.fromstring(content)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(
            f"{path} is not valid XML: {error}. "
            "If it is not UTF-8, set prepare.encoding, for example to gbk or cp1252"
        ) from None
