"""A child's age in months."""

import re

from data_pipelines.options import MONTHS_PER

_CHAT_AGE = re.compile(r"(\d{1,3});(?:(\d{1,2})(?:\.(\d{1,2})?)?)?")
_FILE_NAME_AGE = re.compile(r"([01]\d)(0\d|1[01])([0-2]\d|3[01])[a-z]?")


def chat_age(text: str) -> float | None:
    """An age written years;months.days, or None if `text` is not one."""
    return _months(_CHAT_AGE.fullmatch(text.strip()))


def file_name_age(stem: str) -> float | None:
    """The age in a TalkBank file name, YYMMDD, or None if `stem` is not one."""
    return _months(_FILE_NAME_AGE.fullmatch(stem))


def _months(match: re.Match[str] | None) -> float | None:
    if match is None:
        return None
    years, months, days = (int(part or 0) for part in match.groups())
    return round(12 * years + months + days * MONTHS_PER["days"], 4)
