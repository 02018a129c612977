from pydantic import BaseModel, ConfigDict


class BaseConfig(BaseModel):
    """One stage's settings. Instances are immutable, and an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
