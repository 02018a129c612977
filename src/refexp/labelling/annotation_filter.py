"""Filtering of input annotations by the features that the output format supports."""

from collections import Counter
from collections.abc import Set
from dataclasses import replace

from refexp.data.formats.common.output import FormatFeature
from refexp.records import Phrase, Record

_REPLACED = "earlier model-labelled phrases"


def filter_annotations(record: Record, features: Set[FormatFeature]) -> Record:
    """Return `record` with only the human-written phrases that the format supports."""
    return replace(
        record, phrases=tuple(p for p in record.phrases if not _get_drop_reason(p, features))
    )


def count_dropped_annotations(record: Record, features: Set[FormatFeature]) -> Counter[str]:
    counts = Counter(
        filter(None, (_get_drop_reason(phrase, features) for phrase in record.phrases))
    )
    if FormatFeature.MASKS not in features:
        counts[FormatFeature.MASKS.value] = sum(
            region.mask is not None for region in record.regions
        )
    if FormatFeature.CAPTIONS not in features:
        counts[FormatFeature.CAPTIONS.value] = len(record.captions)
    return +counts


def _get_drop_reason(phrase: Phrase, features: Set[FormatFeature]) -> str | None:
    if phrase.model_labelled:
        return _REPLACED
    if FormatFeature.PHRASES not in features:
        return FormatFeature.PHRASES.value
    required_feature = FormatFeature.MULTIPLE_TARGETS if phrase.targets else FormatFeature.NO_TARGET
    return (
        None if len(phrase.targets) == 1 or required_feature in features else required_feature.value
    )
