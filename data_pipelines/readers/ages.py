"""A child's age in months."""

import re

from data_pipelines.options import MONTHS_PER

_CHAT_AGE = re.compile(r"(\d{1,3});(?:(\d{1,2})(?:\.(\d{1,2})?)?)?")
_FILE_NAME_AGE = re.compile(r"([01]\d)(0\d|1[01])([0-2]\d|3[01])[a-z]?")
_UNIT = r"(?:y|yo|yrs?|years?|m|mo|mos|mths?|months?|w|wks?|weeks?)"
_AGE_FOLDER = re.compile(
    rf"(?i)(?:age[ _-]?)?(?:\d{{1,3}}(?:[.-]\d{{1,2}})?[ _-]?{_UNIT}[ _-]?){{1,2}}(?:olds?)?|"
    r"\d{1,2};[\d.]*|(?:age|years?|months?|visit|session|time|wave)[ _-]?\d[\d;._-]*|0[a-z]{3,}"
)
_DATE = re.compile(r"(\d\d?)-([A-Za-z]{3})-(\d{4})")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


def chat_age(text: str) -> float | None:
    """Return the months of an age written years;months.days, or None if `text` is not one."""
    return _months(_CHAT_AGE.fullmatch(text.strip()))


def file_name_age(stem: str) -> float | None:
    """Return the age in a TalkBank file name, YYMMDD, or None if `stem` is not one."""
    return _months(_FILE_NAME_AGE.fullmatch(stem))


def is_named_for_an_age(folder: str) -> bool:
    """Whether a folder's name, such as 2y, 30mo or visit2, says when and not who. A bare 14 may be who.

    TalkBank's folders for what is set aside, such as 0wav, count too.
    """
    return _AGE_FOLDER.fullmatch(folder) is not None or file_name_age(folder) is not None


def birth_months(date: str, age: str) -> tuple[float, float] | None:
    """Return the earliest and latest birth, in calendar months, of a child of this age on this date."""
    day, known = _DATE.fullmatch(date.strip()), _CHAT_AGE.fullmatch(age.strip())
    if day is None or known is None or day[2].lower() not in _MONTHS:
        return None
    latest = (
        12 * int(day[3])
        + _MONTHS.index(day[2].lower())
        + int(day[1]) * MONTHS_PER["days"]
        - (_months(known) or 0)
    )
    return latest - (0 if known[3] else 1 if known[2] else 12), latest


def _months(match: re.Match[str] | None) -> float | None:
    if match is None:
        return None
    years, months, days = (int(part or 0) for part in match.groups())
    return round(12 * years + months + days * MONTHS_PER["days"], 4)
