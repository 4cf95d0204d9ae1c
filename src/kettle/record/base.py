"""The base class of stored models."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo


class Record(BaseModel):
    """Immutable, and strict JSON: a figure that is not finite cannot be stored."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


def not_from_json(value: object, info: ValidationInfo) -> object:
    if info.mode == "json":
        raise ValueError("only text travels to a server")
    return value


NotSent = Annotated[str | None, Field(exclude=True), AfterValidator(not_from_json)]
"""A field that a client never sends and a server never takes, such as a path."""
