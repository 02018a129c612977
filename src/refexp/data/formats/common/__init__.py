"""Utilities shared by the format readers and writers."""

from refexp.data.formats.common.builder import DatasetBuilder, MutableRecord, is_temporary_image
from refexp.data.formats.common.format import Format

__all__ = ["DatasetBuilder", "Format", "MutableRecord", "is_temporary_image"]
