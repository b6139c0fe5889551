"""Reads whole numbers as people and spreadsheets write them."""

import re
from decimal import Decimal

from gpusim.support.diagnostics import InputError

_WHOLE = re.compile(r"[+-]?\d{1,20}([.,]0{1,2})?")
_SCIENTIFIC = re.compile(r"\d\.?\d{0,20}[eE]\+?\d{1,2}")
_HEX = re.compile(r"0[xX][0-9a-fA-F]{1,16}")
_GROUPED = re.compile(r"\d{1,3}(?:([ '_\u00a0\u202f])\d{3}(?:\1\d{3})*|([.,])\d{3}(?:\2\d{3})+)")


def whole_number(text: str, place: str) -> int:
    """Parse a decimal or `0x` number, whose digits may be grouped. `place` is for the error.

    `1,234` could be a fraction, so it is refused.
    """
    if _HEX.fullmatch(text):
        return int(text, 16)
    if _WHOLE.fullmatch(text):
        return int(re.split(r"[.,]", text)[0])
    if _SCIENTIFIC.fullmatch(text):
        digits = Decimal(text)
        # With fewer digits than places, a spreadsheet has rounded it.
        if digits == int(digits) and int(digits.as_tuple().exponent) <= 0:
            return int(digits)
    if _GROUPED.fullmatch(text):
        return int(re.sub(r"\D", "", text))
    raise InputError(f"{place}: expected a whole number in plain digits, found {text[:40]!r}")
