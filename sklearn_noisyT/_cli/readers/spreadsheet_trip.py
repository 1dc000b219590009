"""Recognising our own cells after a spreadsheet has opened and saved them."""

import re

from ..categories import is_error_value, label_key

_GUARD = re.compile(r"(?:^|(?<=[;\t\r\n]))'(?=[\s\"]*[=+@＝＋－＠-]|[\t\r\n])")
_PLAIN_INTEGER = re.compile(r"0|-?[1-9]\d{0,10}")
_SCIENTIFIC = re.compile(r"\d([.,]\d+)?[eE]\+\d+")
_TRUTHS = ("true", "false")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# What is read as a number, a date or a formula, and saved in another form.
_CONVERTED = re.compile(rf"(?i)([-+$€£(\d\s.,:/%)]|(?<=\d)[et]|{_MONTH})+|[=+@-].*")


def unguarded(cell: str) -> str:
    """Take off the apostrophes that kept a cell from being a formula."""
    return _GUARD.sub("", cell)


def may_have_become(original: str, cell: str) -> bool:
    """Whether a cell can be what is left of the original, as 7 is of 007, or 2-Jan of 1-2."""
    if original == cell or label_key(original) == label_key(unguarded(cell)):
        return True
    if _PLAIN_INTEGER.fullmatch(original := original.strip()):
        return re.sub(r"[,.\s'’]", "", cell) == original
    if original.isdecimal():  # of which 15 digits are kept, or only those that are shown
        digits = re.sub(r"[,.\s'’]", "", cell).lstrip("0")
        return original.lstrip("0")[:14] == digits[:14] or bool(_SCIENTIFIC.fullmatch(cell))
    if original.casefold() in _TRUTHS:  # which are translated
        return cell.isupper() and cell.casefold() not in _TRUTHS
    is_result = bool(re.search(r"\d", cell)) or is_error_value(cell)
    return is_result and bool(_CONVERTED.fullmatch(original)) and not original.isalpha()
