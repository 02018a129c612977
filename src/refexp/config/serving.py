"""Settings of the stages that put a model into service."""

from pathlib import Path

from pydantic import Field, NonNegativeInt, PositiveInt

from refexp.config.base import BaseConfig


class PackageConfig(BaseConfig):
    """How each endpoint's workers run. These are stored in the package."""

    workers: PositiveInt = 1  # processes for each endpoint, each with its own copy of the model
    batch_size: PositiveInt = 8  # maximum number of requests in one backbone pass
    batch_delay_ms: PositiveInt = 2  # maximum wait for a batch to fill
    queue_size: PositiveInt = 32  # waiting requests for each endpoint; more get a 503
    timeout_seconds: PositiveInt = 900  # for one batch, after which its worker is restarted
    cache_mb: NonNegativeInt = 128  # size of each worker's feature cache
    handlers: Path | None = None  # your own copy of model_handlers/, in place of the installed one


class DeployConfig(BaseConfig):
    namespace: str = Field(default="refexp", pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")
    # Where the deploying process has mounted the volume that the serving pods read.
    store: str = "/models"
    timeout_seconds: PositiveInt = 900  # for both endpoints to be ready, before rolling back
