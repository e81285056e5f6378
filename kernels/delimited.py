"""Parses regular rows of delimited text. Numbers equal those of `float`, and anything else is declined."""

from fractions import Fraction

import numpy as np
from numba import njit

from .jit import jit_inline

DECLINED = -1

_MAX_EXPONENT = 200
_POWERS = [Fraction(10) ** exponent for exponent in range(-_MAX_EXPONENT, _MAX_EXPONENT + 1)]
_POWER_HIGH = np.array([float(power) for power in _POWERS])
_POWER_LOW = np.array([float(power - Fraction(float(power))) for power in _POWERS])
_SIGNS = np.array([1.0, -1.0])  # A branch on the sign of noise is mispredicted half of the time.
_MAX_EXACT_EXPONENT = 22
_MAX_EXACT_MANTISSA = np.uint64(1 << 53)
_MANTISSA_LIMIT, _GROUP_MANTISSA_LIMIT = np.uint64(10**18), np.uint64(10**11)
_ONE, _EIGHT, _TEN = np.uint64(1), np.uint64(8), np.uint64(10)
_ZERO_BYTES, _HIGH_BITS = np.uint64(0x3030303030303030), np.uint64(0x8080808080808080)
_DIGIT_OVERFLOW = np.uint64(0x7676767676767676)  # Adding it sets the high bit of each byte above 9.
_NEWLINE, _SPACE, _QUOTE, _PLUS, _MINUS, _ZERO, _LOWER_E, _LOWER_N, _LOWER_A = b'\n "+-0ena'
_RETURN, _HASH, _PERCENT, _SLASH, _COLON, _POINT, _COMMA = b"\r#%/:.,"
_CASE_BIT = 32
_NO_BYTE = -1
_MAX_FRACTION_DIGITS = 9


@jit_inline
def _split_float(value: float) -> tuple[float, float]:
    """Return two floats of 26 bits whose sum is `value` (Veltkamp's splitting)."""
    scaled = value * 134217729.0
    high = scaled - (scaled - value)
    return high, value - high


@jit_inline
def _scale_mantissa(mantissa: np.uint64, exponent: int) -> float:
    """Return `mantissa * 10**exponent`, correctly rounded, or NaN if the rounding is undecided."""
    if (
        -_MAX_EXACT_EXPONENT <= exponent <= 0 and mantissa <= _MAX_EXACT_MANTISSA
    ):  # The usual case comes first.
        return float(np.int64(mantissa)) / _POWER_HIGH[np.uint64(_MAX_EXPONENT - exponent)]
    if abs(exponent) > _MAX_EXPONENT:
        return np.nan
    high = float(mantissa)
    if exponent == 0 or (mantissa <= _MAX_EXACT_MANTISSA and 0 < exponent <= _MAX_EXACT_EXPONENT):
        return high * _POWER_HIGH[_MAX_EXPONENT + exponent]
    # Dekker's double-double product has a relative error under 2**-100.
    low, power = float(np.int64(mantissa - np.uint64(high))), _POWER_HIGH[_MAX_EXPONENT + exponent]
    product = high * power
    (a, b), (c, d) = _split_float(high), _split_float(power)
    correction = a * c - product + a * d + b * c + b * d
    correction += high * _POWER_LOW[_MAX_EXPONENT + exponent] + low * power
    margin = product * 2.0**-95
    result = product + (correction + margin)
    return result if result == product + (correction - margin) else np.nan


@jit_inline
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte < _ZERO + 10


@jit_inline
def _is_line_end(byte: int) -> bool:
    return (byte == _NEWLINE) | (byte == _RETURN)


@jit_inline
def _skip_spaces(data: np.ndarray, position: np.uint64) -> np.uint64:
    while data[position] == _SPACE:
        position += _ONE
    return position


@jit_inline
def _append_digits(data: np.ndarray, position: np.uint64, mantissa: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Return `mantissa` extended by the digits at `position`, up to 19 significant ones, and their end."""
    while True:
        digit = np.uint64(data[position] - _ZERO)
        if digit >= _TEN or mantissa >= _MANTISSA_LIMIT:
            return mantissa, position
        mantissa, position = mantissa * _TEN + digit, position + _ONE


@jit_inline
def _append_digit_groups(
    data: np.ndarray, position: np.uint64, mantissa: np.uint64
) -> tuple[np.uint64, np.uint64]:
    """Like `_append_digits`, but faster for many digits: it converts eight at a time, in the bytes of one integer."""
    while mantissa < _GROUP_MANTISSA_LIMIT and position + _EIGHT <= np.uint64(len(data)):
        group = np.uint64(0)
        for index in range(8):  # LLVM merges these into one load.
            group |= np.uint64(data[position + np.uint64(index)]) << np.uint64(8 * index)
        group ^= _ZERO_BYTES
        if (group | ((group & ~_HIGH_BITS) + _DIGIT_OVERFLOW)) & _HIGH_BITS:
            break
        group = (group * _TEN + (group >> _EIGHT)) & np.uint64(0x00FF00FF00FF00FF)
        group = (group * np.uint64(100) + (group >> np.uint64(16))) & np.uint64(0x0000FFFF0000FFFF)
        group = (group * np.uint64(10_000) + (group >> np.uint64(32))) & np.uint64(0xFFFFFFFF)
        mantissa, position = mantissa * np.uint64(10**8) + group, position + _EIGHT
    return _append_digits(data, position, mantissa)


@jit_inline
def _parse_number(data: np.ndarray, position: np.uint64, decimal: int) -> tuple[float, np.uint64]:
    """Return the number at `position` and its end. Without a number, return NaN and `position`."""
    start, is_negative = position, data[position] == _MINUS
    first_digit = position + np.uint64(is_negative | (data[position] == _PLUS))
    mantissa, position = _append_digits(data, first_digit, np.uint64(0))
    exponent, has_digits = 0, position != first_digit
    if data[position] == decimal:
        fraction_start = position + _ONE
        mantissa, position = _append_digit_groups(data, fraction_start, mantissa)
        exponent = -int(np.int64(position - fraction_start))
    if not (has_digits or exponent):
        if data[first_digit] | _CASE_BIT != _LOWER_N or data[first_digit + _ONE] | _CASE_BIT != _LOWER_A:
            return np.nan, start
        position += np.uint64(2)
        if data[position] | _CASE_BIT == _LOWER_N:
            return np.nan, position + _ONE
        return np.nan, (position if first_digit == start else start)  # R writes NA, without a sign.
    if data[position] | _CASE_BIT == _LOWER_E:
        position += _ONE
        sign, stated_exponent = -1 if data[position] == _MINUS else 1, 0
        position += np.uint64((data[position] == _MINUS) | (data[position] == _PLUS))
        first_digit = position
        while _is_digit(data[position]) and stated_exponent < 1000:
            stated_exponent = 10 * stated_exponent + int(data[position]) - _ZERO
            position += _ONE
        if position == first_digit:
            return np.nan, start
        exponent += sign * stated_exponent
    value = _scale_mantissa(mantissa, exponent)
    return value * _SIGNS[np.uint64(is_negative)], (start if np.isnan(value) else position)


@jit_inline
def _are_equal(data: np.ndarray, first: int, second: int, size: int) -> bool:
    """Return whether the `size` bytes at the indices `first` and `second` of `data` are equal."""
    offset = 0
    while offset < size and data[np.uint64(first + offset)] == data[np.uint64(second + offset)]:
        offset += 1
    return offset == size


@njit(cache=True, nogil=True)
def parse_rows(
    data: np.ndarray, separator: int, decimal: int, is_text: np.ndarray, numbers: np.ndarray, text: np.ndarray
) -> int:
    """Parse the bytes `data`, which end in a newline, and return the bytes written to `text`, or `DECLINED`.

    `numbers` is `(rows, columns)`, with a row for each newline, and receives NaN for an empty cell. `text` is as
    long as `data`. It receives each cell of the `is_text` columns that differs from the one above it, followed by
    a newline, and `numbers` receives the index of the cell's line in `text`.
    Rows may end in CRLF. A comment, a blank row, a quoted newline, or a row with missing or extra cells is declined.
    """
    position, text_size, text_count = np.uint64(0), np.uint64(0), 0
    row_count, width = numbers.shape
    previous_starts = np.empty(width, np.int64)
    unquoted_decimal = _NO_BYTE if decimal == separator else decimal
    for row in range(row_count):
        is_filled = False
        for column in range(width):
            is_quoted = False
            if (
                data[position] <= _QUOTE
            ):  # One test for a quote, a space and a line end, which few cells start with.
                position = _skip_spaces(data, position)
                if separator == _SPACE and _is_line_end(data[position]):
                    return DECLINED
                is_quoted = data[position] == _QUOTE
                position += np.uint64(is_quoted)
            start = position
            if is_text[column]:
                if column == 0 and not is_quoted and data[position] in (_HASH, _PERCENT, _SLASH):
                    return DECLINED
                text_end, terminator = text_size, _QUOTE if is_quoted else separator
                while True:
                    byte = data[position]
                    if byte <= _QUOTE or byte == terminator:
                        if is_quoted and byte == _QUOTE and data[position + _ONE] == _QUOTE:
                            position += _ONE
                        elif (byte == terminator) | (byte == _QUOTE) | _is_line_end(byte):
                            break
                    text[text_end] = byte
                    is_filled |= (byte > _SPACE) & (byte < 128)
                    position, text_end = position + _ONE, text_end + _ONE
                text[text_end] = _NEWLINE
                size = np.int64(text_end - text_size) + 1
                if row and _are_equal(text, previous_starts[column], np.int64(text_size), size):  # pyright: ignore[reportArgumentType]
                    numbers[row, column] = numbers[row - 1, column]
                else:
                    numbers[row, column], previous_starts[column] = text_count, text_size
                    text_size, text_count = text_end + _ONE, text_count + 1
            else:
                mark = decimal if is_quoted else unquoted_decimal
                numbers[row, column], position = _parse_number(data, position, mark)
                is_filled |= position != start
            if is_quoted:
                if data[position] != _QUOTE:
                    return DECLINED
                position += _ONE
            if column < width - 1:
                if data[position] != separator:
                    position = _skip_spaces(data, position)
                    if data[position] != separator:
                        return DECLINED
                position += _ONE
        while data[position] == separator or data[position] == _SPACE:
            position += _ONE
        position += np.uint64(data[position] == _RETURN)
        if data[position] != _NEWLINE or not is_filled:
            return DECLINED
        position += _ONE
    return np.int64(text_size)  # pyright: ignore[reportReturnType]


@jit_inline
def _parse_seconds_field(data: np.ndarray, start: int, end: int) -> tuple[float, int, int]:
    """Return the value, start and end of SS.fff in the h:MM:SS.fff of `data[start:end]`; NaN if there is none."""
    colon = start
    while colon < end and data[np.uint64(colon)] != _COLON:
        colon += 1
    field_start, field_end = colon + 4, colon + 6
    if field_end > end or data[colon + 3] != _COLON or not _ZERO <= data[field_start] < _ZERO + 6:
        return np.nan, start, start
    mantissa, position = _append_digits(data, np.uint64(field_start), np.uint64(0))
    is_valid, digit_count = np.int64(position) == field_end, 0
    is_valid &= colon < start + 3 or data[colon - 3] not in (_PLUS, _MINUS)  # A UTC offset.
    if data[position] == _POINT or data[position] == _COMMA:
        mantissa, position = _append_digits(data, position + _ONE, mantissa)
        digit_count = int(np.int64(position)) - field_end - 1
        is_valid &= 0 < digit_count <= _MAX_FRACTION_DIGITS
    field_end = int(np.int64(position))
    for index in range(field_end, end):  # Only a UTC offset may have another colon.
        is_valid &= data[index] != _COLON or data[index - 3] in (_PLUS, _MINUS)
    return (_scale_mantissa(mantissa, -digit_count) if is_valid else np.nan), field_start, field_end


@njit(cache=True, nogil=True)
def split_clock_seconds(data: np.ndarray, seconds: np.ndarray, is_continuation: np.ndarray) -> None:
    """Find the runs of cells that differ only in the seconds of an h:MM:SS time, which may have 9 decimals.

    Each cell of the bytes `data` ends in a zero. `seconds` receives its seconds or NaN, and `is_continuation`
    whether it has seconds and otherwise equals the previous cell.
    """
    start = previous_start = previous_prefix_size = previous_suffix = 0
    for row in range(len(seconds)):
        end = start
        while data[np.uint64(end)]:
            end += 1
        seconds[row], field_start, field_end = _parse_seconds_field(data, start, end)
        is_continuation[row] = (
            row > 0
            and not np.isnan(seconds[row] + seconds[row - 1])
            and field_start - start == previous_prefix_size
            and _are_equal(data, previous_start, start, previous_prefix_size)
            and _are_equal(data, previous_suffix, field_end, end + 1 - field_end)
        )
        previous_start, previous_prefix_size, previous_suffix = start, field_start - start, field_end
        start = end + 1
