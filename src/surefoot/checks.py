"""Checks on values from users. Each takes (name, value) and returns the value in its plain form."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any, TypeAlias

from surefoot.errors import SettingError, suggestion

Check: TypeAlias = Callable[[str, Any], Any]

_MULTIPLIERS = {"k": 10**3, "m": 10**6}


def whole(low: int, high: int) -> Check:
    def check(name: str, value: Any) -> int:
        if not (_is_number(value) and low <= value <= high and value == int(value)):
            raise SettingError(
                f"{name} must be a whole number from {low:,} to {high:,}, but got {value!r}."
            )
        return int(value)

    return check


def count(high: int) -> Check:
    """A positive whole number, which may be written 200000, 200_000, 2e5, 200k or 0.2M."""

    def check(name: str, value: Any) -> int:
        if isinstance(value, str):
            text = value.strip().lower()
            multiplier = _MULTIPLIERS.get(text[-1:], 1)
            try:
                value = float(Decimal(text[:-1] if multiplier > 1 else text) * multiplier)
            except ArithmeticError:
                raise SettingError(
                    f"{name} must be a number such as 200000, 2e5, 200k or 1M, but got {value!r}."
                ) from None
        return whole(1, high)(name, value)

    return check


def real(low: float, high: float = math.inf, *, exclusive: bool = False) -> Check:
    """A finite number from `low`, or above it if `exclusive`, up to `high`."""
    limits = [f"{'above' if exclusive else 'at least'} {low:g}"] if low > -math.inf else ["finite"]
    limits += [f"at most {high:g}"] if high < math.inf else []

    def check(name: str, value: Any) -> float:
        inside = _is_number(value) and low <= value <= high and math.isfinite(value)
        if not inside or (exclusive and value == low):
            raise SettingError(
                f"{name} must be a number that is {' and '.join(limits)}, but got {value!r}."
            )
        return float(value)

    return check


def one_of(choices: tuple[str, ...]) -> Check:
    def check(name: str, value: Any) -> str:
        if isinstance(value, str) and value.strip().lower() in choices:
            return value.strip().lower()
        raise SettingError(
            f"{name} must be one of {', '.join(choices)}, but got {value!r}."
            + suggestion(str(value), choices)
        )

    return check


def tuple_of(item: Check, most: int, *, lone: bool = False) -> Check:
    """With `lone`, a single item may come without a list."""

    def check(name: str, value: Any) -> tuple[Any, ...]:
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        items = tuple(value) if is_list else (value,) if lone else None
        if items is None or len(items) > most:
            raise SettingError(f"{name} must be a list of up to {most} items, but got {value!r}.")
        return tuple(item(f"Each item of {name}", each) for each in items)

    return check


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise SettingError(f"{name} must be a string, but got {value!r}.")
    return value


def names(name: str, value: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(tuple_of(text, most=100, lone=True)(name, value)))


def code(name: str, value: Any) -> Any:
    if not (isinstance(value, str) or callable(value)):
        raise SettingError(f"{name} must be callable, or the name of such code, but got {value!r}.")
    return value


def path(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise SettingError(f"{name} must be a path, but got {value!r}.")
    return str(value)


def keywords(name: str, value: Any) -> dict[str, Any]:
    if not (isinstance(value, Mapping) and all(isinstance(key, str) for key in value)):
        raise SettingError(f"{name} must be a dict of keyword arguments, but got {value!r}.")
    return dict(value)


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise SettingError(f"{name} must be True or False, but got {value!r}.")
    return bool(value)


def anything(name: str, value: Any) -> Any:
    return value


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
