"""What people say about words: categories and ages of acquisition, as in Wordbank, and ratings of animacy."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from jaxchild.data.column_names import ANIMACY_COLUMNS, CATEGORY_COLUMNS, WORD_COLUMNS, WORDBANK_COLUMNS
from jaxchild.data.table_file import TableFile
from jaxchild.errors import InputError
from jaxchild.evaluation.acquisition import acquisition_month
from jaxchild.evaluation.spelling import lower_case

_WORDBANK_CATEGORIES = {
    "animals": "animals",
    "vehicles": "vehicles",
    "toys": "toys",
    "food_drink": "food and drink",
    "clothing": "clothing",
    "body_parts": "body parts",
    "household": "household",
    "places": "places",
}
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", ".")
_GLOSS = re.compile(r"[(（\[［【〔].*?[)）\]］】〕]|[*＊]")
# What may follow a slash in place of a word's end, as in "mignon/ne", "bonito/a" and "большой/ая".
_ENDING = re.compile(
    r"[aeiouy\u00e0-\u05ff]|[aeiou\u00e0-\u05ff][smnrt]|[stnrm\u0629]|[aeiouéаяоеыи][aeiouяей]|[αεοη]ς|ות|ים|ית"
    r"|(?:ss|ch|gu|qu|i?è[a-z]{1,2}|aîch|iv|t?ric|eus|ett|ess|[eo]nn|ell|al)es?|aux|innen"
)
# A consonant and a vowel are a word, as in "hello/hi", unless they go on from the word's own end.
_LAST_SYLLABLE = re.compile(r".*(?:(\w)[oоe]?/\1[aeаоыi]|x/[sc]e|f/ve|s/te|c/he)")
# Katakana has the dot within names too, as in テディ・ベア.
_BETWEEN_WORDS = re.compile(r"[/／、，]|, |(?<![ァ-ヺーｦ-ﾟ])[・･]|[・･](?![ァ-ヺーｦ-ﾟ])")
Spell = Callable[[str], str]


def read_categories(path: str | os.PathLike[str], spell: Spell = lower_case) -> dict[str, list[str]]:
    """Read semantic categories. A word that is in two of them is left out, as in the paper.

    Args:
        path: A Wordbank export, which gives the paper's eight categories, or a `word,category` table.
        spell: From a word as the file has it to the word as the corpus has it. By default, its lower case.

    Returns:
        Each category's words.

    Example:
        >>> read_categories("wordbank.csv")["vehicles"][:2]
        ['airplane', 'bicycle']
    """
    file = TableFile(Path(path))
    is_wordbank = file.has_header(WORDBANK_COLUMNS | CATEGORY_COLUMNS) and not file.has_header(
        {"word": ("word",)} | CATEGORY_COLUMNS
    )
    senses: dict[str, set[str]] = defaultdict(set)
    for place, _, _, cells in file.entries(
        (WORDBANK_COLUMNS if is_wordbank else WORD_COLUMNS) | CATEGORY_COLUMNS
    ):
        entry, category = (
            cells["word"],
            unicodedata.normalize("NFKC", cells["category"]).lower().rstrip("."),
        )
        if not entry:
            raise InputError(f"{place}: the word is missing. Fill it in, or delete the row.")
        if category not in _MISSING:
            for word in _words(entry, spell):
                senses[word].add(category)
    categories = defaultdict(list)
    for word, (category, *others) in senses.items():
        if not others and (not is_wordbank or category in _WORDBANK_CATEGORIES):
            categories[_WORDBANK_CATEGORIES[category] if is_wordbank else category].append(word)
    if len(categories) < 2:
        wanted = f" among {', '.join(_WORDBANK_CATEGORIES)}" if is_wordbank else ""
        raise InputError(
            f"{path} needs words in two or more categories{wanted}. Check its 'category' column."
        )
    return dict(categories)


def _words(entry: str, spell: Spell) -> list[str]:
    """The words of an entry such as "chicken (food)", "soda/pop", "church*" or "mignon/ne"."""
    first, *others = (part.strip() for part in _BETWEEN_WORDS.split(_GLOSS.sub("", entry)))
    words = [first, *(part for part in others if not _is_ending(part.lower(), first.lower()))]
    return list(dict.fromkeys(spell(word) for word in words if word))


def _is_ending(part: str, word: str) -> bool:
    if part.startswith("-") or re.fullmatch("è[a-z]{1,2}es?", part):
        return True
    # "inside/in" shortens a word, and short words such as "mon/ma" are written whole.
    is_long = len(word) > len(part) and (len(word) > 3 or len(part) == 1 or part == f"{word[-1]}e")
    is_short_form = len(part) > 1 and word.startswith(part)
    is_ending = _ENDING.fullmatch(part) or _LAST_SYLLABLE.fullmatch(f"{word}/{part}")
    return is_long and not is_short_form and bool(is_ending)


def read_acquisition_ages(path: str | os.PathLike[str], spell: Spell = lower_case) -> dict[str, float]:
    """Read the ages at which children acquire words.

    Args:
        path: A Wordbank export, with a column for each month of the shares of children who say each word.
        spell: As for `read_categories`.

    Returns:
        Each word's age in months. A word with two entries, or no age (see `acquisition_month`), is left out.

    Example:
        >>> ages = read_acquisition_ages("wordbank.csv")
        >>> ages["spoon"] < ages["fork"]
        True
    """
    months = {str(month): (str(month), f"X{month}") for month in range(1, 73)}
    ages: dict[str, list[float | None]] = defaultdict(list)
    for place, _, _, cells in TableFile(Path(path)).entries(
        {"word": WORDBANK_COLUMNS["word"] + WORD_COLUMNS["word"]}, months
    ):
        entry, shares = cells.pop("word"), {}
        for month, text in cells.items():
            if text.lower() in _MISSING:
                continue
            if not entry or not re.fullmatch(r"0?[.,]\d+|0|1([.,]0*)?|\d([.,]\d+)?[eE]-0?[1-9]", text):
                raise InputError(
                    f"{place}: expected a word and shares from 0 to 1, not '{entry}' and '{text}'."
                )
            shares[int(month)] = float(text.replace(",", "."))
        age = acquisition_month(np.array(list(shares)), np.array(list(shares.values())))
        for word in _words(entry, spell):
            ages[word].append(age)
    found = {word: age for word, (age, *others) in ages.items() if age is not None and not others}
    if not found:
        raise InputError(
            f"{path} gives no ages. It needs three or more columns named by month, such as 16, 17 and 18."
        )
    return found


def read_animacy(path: str | os.PathLike[str], spell: Spell = lower_case) -> dict[str, float]:
    """Read ratings of animacy.

    Args:
        path: A table with the columns `Word` and `AnimPhysical` (or `animacy`).
        spell: As for `read_categories`.

    Returns:
        Each word's rating.

    Example:
        >>> read_animacy("animacy.csv")["acrobat"]
        648.0
    """
    columns = {"word": ("Word", *WORD_COLUMNS["word"])} | ANIMACY_COLUMNS
    ratings: dict[str, float] = {}
    for place, _, _, cells in TableFile(Path(path)).entries(columns):
        word, text = spell(cells["word"]), cells["rating"].replace("\u2212", "-")
        if text.lower() in _MISSING:
            continue
        # A comma before three digits may mark thousands or decimals.
        if (
            not word
            or not re.fullmatch(r"[-+]?\d*[.,]?\d+([eE][-+]?\d\d?)?", text)
            or re.search(r",\d{3}$", text)
        ):
            raise InputError(
                f"{place}: expected a word and a plain number such as 412.5, not '{word}' and '{text}'."
            )
        rating = float(text.replace(",", "."))
        if word in ("total", "sum") and np.isclose(rating, sum(ratings.values())):
            continue  # a spreadsheet's last row
        if ratings.setdefault(word, rating) != rating:
            raise InputError(f"{place}: '{word}' was already rated {ratings[word]:g}. Keep one row for it.")
    if not ratings:
        raise InputError(f"{path} has no ratings. Fill in its 'AnimPhysical' column.")
    return ratings


def animacy(words: Iterable[str], ratings: Mapping[str, float]) -> dict[str, float | None]:
    """Look up the animacy of nouns by their lemmas, which NLTK's WordNet lemmatizer finds.

    Args:
        words: Nouns in any form.
        ratings: From `read_animacy`.

    Returns:
        Each word's rating, or None if its lemma has none.

    Example:
        >>> animacy(["dogs", "blicket"], {"dog": 612.5})
        {'dogs': 612.5, 'blicket': None}
    """
    from nltk.stem import WordNetLemmatizer

    lemmatize = WordNetLemmatizer().lemmatize
    try:
        return {word: ratings.get(lemmatize(word)) for word in words}
    except LookupError:
        raise InputError("NLTK's lemmatizer needs WordNet. Run: python -m nltk.downloader wordnet") from None
