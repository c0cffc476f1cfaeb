"""The base of everything that a manifest holds."""

from pydantic import BaseModel, ConfigDict, ValidationError


class Record(BaseModel):
    """Immutable and validated. Unknown fields are ignored, so a format version can gain optional ones."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


def first_problem(error: ValidationError) -> str:
    """One line in place of pydantic's page."""
    problem = error.errors()[0]
    field = ".".join(str(part) for part in problem["loc"])
    message = problem["msg"].removeprefix("Value error, ")
    return f"{field}: {message}" if field else message
