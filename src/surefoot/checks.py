"""Checks on values from users. Each takes (name, value) and returns the value in its plain form."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

from surefoot.errors import SettingError, suggestion

type Check = Callable[[str, Any], Any]

_MULTIPLIERS = {"k": 10**3, "m": 10**6}


def whole(low: int, high: int) -> Check:
    def check(name: str, value: Any) -> int:
        if not (_is_number(value) and low <= value <= high and value == int(value)):
            raise SettingError(
                f"{name} must be a whole number from {low:,} to {high:,}, but got {value!r}."
            )
        return int(value)

    return check


def count(low: int, high: int) -> Check:
    """A whole number, which may be written 200000, 200_000, 2e5, 200k or 0.2M."""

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
        return whole(low, high)(name, value)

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


POSITIVE = real(0, exclusive=True)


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


def _where(is_fit: Callable[[Any], bool], wanted: str, plain: Callable[[Any], Any]) -> Check:
    def check(name: str, value: Any) -> Any:
        if not is_fit(value):
            raise SettingError(f"{name} must be {wanted}, but got {value!r}.")
        return plain(value)

    return check


def _same(value: object) -> object:
    return value


def _has_keywords(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(key, str) for key in value)


text = _where(lambda value: isinstance(value, str), "a string", str)
code = _where(lambda x: isinstance(x, str) or callable(x), "callable, or the name of code", _same)
function = _where(callable, "a function", _same)
path = _where(lambda value: isinstance(value, str | os.PathLike), "a path", os.fspath)
keywords = _where(_has_keywords, "a dict of keyword arguments", dict)
flag = _where(lambda value: value in (True, False), "True or False", bool)
anything = _where(lambda _: True, "", _same)


def names(name: str, value: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(tuple_of(text, most=100, lone=True)(name, value)))


def limits(name: str, value: Any) -> dict[str, float] | None:
    if not _has_keywords(value):
        raise SettingError(f"{name} must be a dict from names to limits, but got {value!r}.")
    finite = real(-math.inf)
    return {key: finite(f"{name}[{key!r}]", value[key]) for key in names(name, list(value))} or None


def path_or_object(name: str, value: Any) -> Any:
    """What the object must be is checked where it is read."""
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
