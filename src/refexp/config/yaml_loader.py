"""Load untrusted YAML with limits on size, depth and alias expansion."""

import textwrap
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from refexp.errors import InputError, LimitError

MAX_YAML_SIZE = 1 << 20  # characters, before and after expanding aliases
MAX_YAML_DEPTH = 32
_MAX_REASON_LENGTH = 200


def load_yaml(
    text: str | bytes, name: str, *, as_text: bool = False, allow_duplicate_keys: bool = False
) -> Any:
    """Parse YAML 1.2, as DVC does, or raise an InputError that starts with `name`.

    With `as_text`, scalars such as `007` and `null` stay strings.
    """
    if len(text) > MAX_YAML_SIZE:
        raise LimitError(f"{name} is over the limit of {MAX_YAML_SIZE:,} characters for YAML")
    yaml = YAML(typ="base" if as_text else "safe", pure=True)
    yaml.max_depth, yaml.allow_duplicate_keys = MAX_YAML_DEPTH, allow_duplicate_keys
    try:
        if (root := yaml.compose(text)) is None:
            return None
        _check_expanded_size(root, name)
        return yaml.constructor.construct_document(root)
    except MaxDepthExceededError:
        raise _build_depth_error(name) from None
    except InputError:
        raise
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{name}{line}: {_shorten_reason(error.problem)}") from None
    # ruamel raises built-in errors for a tag that its value does not fit, or an unhashable key.
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError) as error:
        raise InputError(f"{name} is not YAML: {_shorten_reason(error)}") from None


def _check_expanded_size(root: Node, name: str) -> None:
    """Raise LimitError if the document, with each alias expanded, would exceed a limit."""
    # An alias is the same node object as its anchor, so each is measured once.
    measured: dict[Node, tuple[int, int]] = {}

    def measure_node(node: Node, depth: int) -> tuple[int, int]:
        """Return the expanded size and the height of `node`."""
        if depth > MAX_YAML_DEPTH:  # also ends a cycle
            raise _build_depth_error(name)
        if isinstance(node, ScalarNode):
            return max(len(node.value), 1), 1
        if node not in measured:
            is_mapping = isinstance(node, MappingNode)
            children = [item for pair in node.value for item in pair] if is_mapping else node.value
            results = [measure_node(child, depth + 1) for child in children]
            measured[node] = (
                1 + sum(size for size, _ in results),
                1 + max((height for _, height in results), default=0),
            )
        return measured[node]

    size, height = measure_node(root, 1)
    if height > MAX_YAML_DEPTH:
        raise _build_depth_error(name)
    if size > MAX_YAML_SIZE:
        raise LimitError(f"{name} has aliases that expand to over {MAX_YAML_SIZE:,} characters")


def _build_depth_error(name: str) -> LimitError:
    return LimitError(f"{name} is nested over the limit of {MAX_YAML_DEPTH} levels")


def _shorten_reason(reason: object) -> str:
    return textwrap.shorten(str(reason).partition("\n")[0], _MAX_REASON_LENGTH)
