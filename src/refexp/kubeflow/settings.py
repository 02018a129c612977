"""A run's parameters: one JSON text for each section of the config."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from refexp.config import Config


def add_settings_parameters(config: Config) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Expand a pipeline's `**settings` into named parameters, with defaults from `config`."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    sections = [
        inspect.Parameter(name, kind, default=section.model_dump_json(), annotation=str)
        for name, section in config
    ]

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        explicit_parameters = [
            p for p in inspect.signature(function).parameters.values() if p.kind == kind
        ]
        signature = inspect.Signature([*explicit_parameters, *sections])

        @functools.wraps(function)
        def pipeline(*args: Any, **kwargs: Any) -> None:
            function(**signature.bind(*args, **kwargs).arguments)

        pipeline.__signature__ = signature  # type: ignore[attr-defined]
        return pipeline

    return decorate
