"""Rewords pydantic's errors as gpusim's."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError

from gpusim.support.diagnostics import InputError

_SHOWN = 5
_Model = TypeVar("_Model", bound=BaseModel)


def validated(model: type[_Model], document: object, place: str) -> _Model:
    """Return a document as an instance of `model`, or raise InputError."""
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise invalid(error, place) from None


def invalid(error: ValidationError, place: str) -> InputError:
    """Return an InputError that lists the first few problems of the document at `place`."""
    problems = []
    for problem in error.errors()[:_SHOWN]:
        key = ".".join(map(str, problem["loc"]))
        message = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
        if problem["type"] == "missing":
            problems.append(f"{key} is required")
        elif key:
            problems.append(f"{key}: {message} (got {repr(problem['input'])[:60]})")
        else:
            problems.append(message)
    return InputError(f"{place}: {'; '.join(problems)}")
