"""The mapping from class id to class name, for formats whose annotations store only the id."""

from itertools import islice

from refexp.data.formats.common.values import normalize_category, normalize_id
from refexp.errors import InputError

_IDS_IN_MESSAGE = 10


class CategoryTable:
    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._names)

    def add_category(self, category_id: object, name: object) -> None:
        """Raise InputError if `name` is empty, or if `category_id` already has another name."""
        key, category = _normalize_key(category_id), normalize_category(name)
        if category is None:
            raise InputError(f"category id {key} has an empty name")
        if (existing := self._names.setdefault(key, category)) != category:
            raise InputError(
                f"category id {key} is used for both {existing!r} and {category!r}. "
                "Give each category its own id"
            )

    def get_category(self, category_id: object) -> tuple[str, int | None]:
        """Return the name, and the id if it is an integer. Raise InputError for an unknown id."""
        key = _normalize_key(category_id)
        if key not in self._names:
            ids = ", ".join(islice(self._names, _IDS_IN_MESSAGE)) or "none"
            suffix = f"... ({len(self):,} in all)" if len(self) > _IDS_IN_MESSAGE else ""
            raise InputError(
                f"category id {key} has no name: the defined ids are {ids}{suffix}. "
                "Check whether the annotations and the class list count from the same number"
            )
        return self._names[key], int(key) if key.isdecimal() else None


def _normalize_key(category_id: object) -> str:
    key = (normalize_id(category_id) or "").strip()
    return str(int(key)) if key.isdecimal() else key
