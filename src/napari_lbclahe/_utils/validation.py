"""Validation of arguments and of stored format versions, with errors that name the value."""

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np

_PLAIN_TYPES = (float, int)


def check_number(name: str, value: Any) -> float:
    # A test against `Real` takes ten times as long as one for the exact type.
    if type(value) not in _PLAIN_TYPES and (isinstance(value, bool) or not isinstance(value, Real)):
        raise TypeError(f"{name} must be a number; got {value!r}.")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite; got {value!r}.")
    return float(value)


def check_numbers(name: str, values: Any, count: int) -> tuple[float, ...]:
    if len(values) != count:
        raise ValueError(f"{name} must have {count} numbers; got {len(values)}.")
    return tuple([check_number(name, value) for value in values])


def check_fraction(name: str, value: Any) -> float:
    if not 0 <= (number := check_number(name, value)) <= 1:
        raise ValueError(f"{name} must be a fraction from 0 to 1; got {value!r}.")
    return number


def check_boolean(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def apply_migrations[Stored](
    stored: Stored, version: Any, migrations: Sequence[Callable[[Stored], Stored]], subject: str
) -> Stored:
    """Return `stored`, upgraded from `version` to the latest format version.

    ``migrations[i]`` converts version ``i + 1`` to ``i + 2``. `subject` starts each error message,
    and includes its verb, as in "The settings have".
    """
    latest_version = len(migrations) + 1
    # JSON has one number type, so a tool that rewrites the file may turn 2 into 2.0.
    if type(version) is float and version.is_integer():
        version = int(version)
    if type(version) is not int or version < 1:
        raise ValueError(
            f"{subject} an invalid format version: expected a positive integer; "
            f"got {version!r:.20}."
        )
    if version > latest_version:
        raise ValueError(
            f"{subject} format version {version!r:.20}, and this release reads up to version "
            f"{latest_version}. Upgrade napari-lbclahe to open newer ones."
        )
    for migrate in migrations[version - 1 :]:
        stored = migrate(stored)
    return stored
