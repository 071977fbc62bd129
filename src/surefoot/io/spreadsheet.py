"""Columns of numbers from a CSV file, as people and spreadsheets save one."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from surefoot.errors import SettingError

_LARGEST_FILE = 2**28  # bytes
_SEPARATORS, _TITLE_ROWS = ",;\t|", 50
_WORDS = {"": "nan", "true": "1", "false": "0", "yes": "1", "no": "0"}
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{others}]\d{{3}})+(\{mark}\d*)?")
    for mark, others in {".": r",'’\s", ",": r".'’\s"}.items()
}


class Spreadsheet:
    """Column names count in any letter case. Empty rows, and any above the header, are skipped."""

    def __init__(self, path: Path, is_known: Callable[[str], bool]) -> None:
        """The header is the first row with two names for which `is_known` holds."""
        self.path, text = path, _text_of(path)
        try:
            self._separator, start, header = _header(text, is_known, path)
            rows = islice(enumerate(_rows(text, self._separator), 1), start, None)
            filled = [(number, row) for number, row in rows if "".join(row).strip()]
        except csv.Error as error:
            raise SettingError(f"{path} is not a CSV file: {error}.") from error
        if twice := [n for n, count in Counter(filter(is_known, header)).items() if count > 1]:
            raise SettingError(f"{path} has two columns named {twice[0]!r}.")
        self.columns = {name: at for at, name in enumerate(header) if is_known(name)}
        self.row_numbers = [number for number, _ in filled]
        self._rows = [row + [""] * (len(header) - len(row)) for _, row in filled]
        for index, row in enumerate(self._rows):
            if "".join(row[len(header) :]).strip():
                raise SettingError(f"{self.place(index)} has more cells than the header.")

    def place(self, index: int) -> str:
        return f"Row {self.row_numbers[index]:,} of {self.path}"

    def texts(self, name: str) -> list[str]:
        at = self.columns[name.lower()]
        return [row[at].strip() for row in self._rows]

    def numbers(self, name: str) -> NDArray[np.float64]:
        """NaN for an empty cell."""
        values = np.empty(len(self._rows))
        for index, cell in enumerate(self.texts(name)):
            try:
                values[index] = self._number(cell)
            except ValueError as error:
                message = f"{self.place(index)}, column {name}: {cell!r} is not {error}."
                raise SettingError(message) from None
        return values

    def _number(self, cell: str) -> float:
        plain = _WORDS.get(cell.lower(), cell).replace("−", "-")
        readings = {_read(plain, mark) for mark in self._marks} - {None}
        if len(readings) > 1 and plain != "nan":
            raise ValueError("clear about its decimal mark. Save it with no thousands separator")
        if (value := readings.pop() if readings else None) is None:
            raise ValueError("a number" + " like the file's others" * (len(self._marks) == 1))
        return value

    @cached_property
    def _marks(self) -> str:
        """The decimal marks that the file may use. The first cell that allows only one decides."""
        cells = [row[at].strip() for row in self._rows for at in self.columns.values()]
        for cell in cells:
            if "." in cell or "," in cell:
                fitting = [mark for mark in ".," if _read(cell.replace("−", "-"), mark) is not None]
                if len(fitting) == 1:
                    return fitting[0]
        return ".," if any("," in cell for cell in cells) or self._separator == ";" else "."


def _read(cell: str, mark: str) -> float | None:
    if _GROUPED[mark].fullmatch(cell):
        cell = re.sub(rf"[^\d+\-{mark}]", "", cell)
    elif ".,".replace(mark, "") in cell:
        return None
    try:
        return float(cell.replace(mark, "."))
    except ValueError:
        return None


def _text_of(path: Path) -> str:
    if not path.is_file():
        raise SettingError(f"There is no file {path}.")
    if path.stat().st_size > _LARGEST_FILE:
        raise SettingError(f"{path} is over the limit of {_LARGEST_FILE:,} bytes.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise SettingError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error


def _rows(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _header(text: str, is_known: Callable[[str], bool], path: Path) -> tuple[str, int, list[str]]:
    """The separator, the header's row number, and its names."""
    for separator in _SEPARATORS:
        for number, row in enumerate(islice(_rows(text, separator), _TITLE_ROWS), 1):
            names = [cell.strip().lower() for cell in row]
            if sum(map(is_known, names)) > 1:
                return separator, number, names
    raise SettingError(
        f"{path} has no header with the columns' names. `surefoot eval --trace` shows them."
    )
