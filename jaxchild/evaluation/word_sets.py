"""The words to test: chosen from a corpus, or read with their category, age or animacy from a file."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import chain
from pathlib import Path

import numpy as np

from jaxchild.data.column_names import ANIMACY_COLUMNS, CATEGORY_COLUMNS, WORD_COLUMNS, WORDBANK_COLUMNS
from jaxchild.data.corpus import Corpus
from jaxchild.data.table_file import TableFile
from jaxchild.data.vocabulary import Vocabulary
from jaxchild.errors import InputError
from jaxchild.evaluation import word_classes
from jaxchild.evaluation.acquisition import acquisition_month
from jaxchild.evaluation.spelling import lower_case

Categories = Mapping[str, Collection[str]]
VERB_CATEGORIES = ("transitive", "intransitive")
PAPER_CATEGORIES: Categories = {
    name: tuple(words.split())
    for name, words in {
        "transitive": "let make take say find show pick says watch use push throw",
        "intransitive": "go going gon come walk goes gone sit coming went work stand",
        "animals": "kitty bear bunny doggy duck cow",
        "vehicles": "train car truck cars boat trucks",
        "toys": "ball puzzle balloon balls blocks dolly",
        "food and drink": "water banana bread eggs egg milk",
        "clothing": "shoes socks shirt pants jacket sock",
        "body parts": "hand foot mouth hands head feet",
        "household": "cup bottle brush bucket spoon bag",
        "places": "beach farm library store playground park",
    }.items()
}
# What tokenising leaves of gonna, wanna, gotta, lemme, gimme, can't, won't and shan't.
_FRAGMENTS = frozenset(["gon", "wan", "na", "ta", "lem", "gim", "ca", "wo", "sha", "'d"])
# These are tagged as verbs but are poor examples of them, so they are chosen only if a list names them.
_UNTYPICAL_OF_CLASS = word_classes.ATYPICAL_IN_CLOZE | _FRAGMENTS
# Wordbank's names for the paper's categories of nouns, such as food_drink.
_WORDBANK_CATEGORIES = {
    re.sub(" and | ", "_", name): name for name in PAPER_CATEGORIES if name not in VERB_CATEGORIES
}
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", ".")
_GLOSS = re.compile(r"[(（\[［【〔].*?[)）\]］】〕]|[*＊]")
# What may follow a slash in place of a word's end, as in "mignon/ne", "bonito/a" and "большой/ая".
_ENDING = re.compile(
    r"[aeiouy\u00e0-\u05ff]|[aeiou\u00e0-\u05ff][smnrt]|[stnrm\u0629]|[aeiouéаяоеыи][aeiouяей]|[αεοη]ς|ות|ים|ית"
    r"|(?:ss|ch|gu|qu|i?è[a-z]{1,2}|aîch|iv|t?ric|eus|ett|ess|[eo]nn|ell|al)es?|aux|innen"
)
# Two letters are a word in "hello/hi", but an ending if they fit the first word's end, as in "bonito/ta".
_LAST_SYLLABLE = re.compile(r".*(?:(\w)[oоe]?/\1[aeаоыi]|x/[sc]e|f/ve|s/te|c/he)")
# A middle dot separates words, except inside a name in katakana, such as テディ・ベア.
_BETWEEN_WORDS = re.compile(r"[/／、，]|, |(?<![ァ-ヺーｦ-ﾟ])[・･]|[・･](?![ァ-ヺーｦ-ﾟ])")
Spell = Callable[[str], str]


def choose_words(
    corpus: Corpus, vocabulary: Vocabulary, categories: Categories = PAPER_CATEGORIES
) -> dict[str, dict[str, str]]:
    """Choose the commonest words of each kind in a model's `vocabulary`, for plotting and scoring embeddings.

    The tags of the training split of `corpus` give each word's class. `categories` lists nouns by meaning,
    and verbs under `transitive` and `intransitive`. If it lacks nouns or verbs, the paper's are used.

    Returns up to three sets, each `{word: label}`: `nouns_and_verbs`, `word_classes` and `semantic`. A label
    needs two words, and a set two labels, or it is left out.

    Example:
        labels = choose_words(run.corpus, run.vocabulary)["word_classes"]
    """
    counts = word_classes.tag_counts(corpus.split("train"))
    # The vocabulary is in order of falling frequency in training.
    words = [word for word in vocabulary.words if word in vocabulary and not word_classes.is_atypical(word)]
    classes = {word: word_classes.commonest_class(counts[word]) for word in words if word in counts}
    typical = [word for word in classes if not word_classes.is_atypical(word, _UNTYPICAL_OF_CLASS)]

    def tagged(name: str) -> list[str]:
        return [word for word in typical if word_classes.is_unambiguous(counts[word], name)]

    def listed(members: Collection[str], name: str) -> list[str]:
        return [word for word in words if word in members and classes.get(word, name) == name]

    verbs = _lists(categories, are_verbs=True) or _lists(PAPER_CATEGORIES, are_verbs=True)
    meanings = _lists(categories, are_verbs=False) or _lists(PAPER_CATEGORIES, are_verbs=False)
    nouns = tagged("noun") if counts else listed(set().union(*meanings.values()), "noun")
    groups = {
        "nouns_and_verbs": {"noun": nouns[:24]}
        | {f"{name} verb": listed(verbs[name], "verb")[:12] for name in verbs},
        "word_classes": {name: tagged(name)[:12] for name in ("noun", "verb", "adjective", "adverb")},
        "semantic": {name: listed(members, "noun")[:6] for name, members in meanings.items()},
    }
    sets = {name: _labelled(group) for name, group in groups.items()}
    return {name: labels for name, labels in sets.items() if len(set(labels.values())) >= 2}


def _lists(categories: Categories, are_verbs: bool) -> dict[str, set[str]]:
    """The lists of verbs or of nouns, without words that are on two lists or are their list's name."""
    lists = {name: set(words) for name, words in categories.items() if (name in VERB_CATEGORIES) == are_verbs}
    shared = {word for word, count in Counter(chain(*lists.values())).items() if count > 1}
    return {name: words - shared - {name, name.removesuffix("s")} for name, words in lists.items()}


def _labelled(groups: Mapping[str, list[str]]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for label, words in groups.items():
        if len(fresh := [word for word in words if word not in labels]) >= 2:
            labels |= dict.fromkeys(fresh, label)
    return labels


def read_categories(path: str | os.PathLike[str], spell: Spell = lower_case) -> dict[str, list[str]]:
    """Return each semantic category's words. A word that is in two of them is left out, as in the paper.

    `path` is a Wordbank export, which gives the paper's eight categories, or a `word,category` table.
    `spell` turns a word as the file has it into the word as the corpus has it: by default, its lower case.

    Example:
        >>> read_categories("wordbank.csv")["vehicles"][:2]
        ['airplane', 'bicycle']
    """
    file = TableFile(Path(path))
    is_plain = file.has_header({"word": ("word",)} | CATEGORY_COLUMNS)
    is_wordbank = not is_plain and file.has_header(WORDBANK_COLUMNS | CATEGORY_COLUMNS)
    columns = (WORDBANK_COLUMNS if is_wordbank else WORD_COLUMNS) | CATEGORY_COLUMNS
    senses: dict[str, set[str]] = defaultdict(set)
    for place, _, _, cells in file.entries(columns):
        entry, category = cells["word"], unicodedata.normalize("NFKC", cells["category"]).lower().rstrip(".")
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
        raise InputError(f"{path}: its 'category' column needs two or more categories{wanted}.")
    return dict(categories)


def read_acquisition_ages(path: str | os.PathLike[str], spell: Spell = lower_case) -> dict[str, float]:
    """Return the age in months at which children acquire each word. `spell` is as for `read_categories`.

    `path` is a Wordbank export, with a column for each month of the shares of children who say each word. A
    word with two entries, or no age (see `acquisition_month`), is left out.

    Example:
        >>> ages = read_acquisition_ages("wordbank.csv")
        >>> ages["spoon"] < ages["fork"]
        True
    """
    months = {str(month): (str(month), f"X{month}") for month in range(1, 73)}
    ages: dict[str, list[float | None]] = defaultdict(list)
    needed = {"word": WORDBANK_COLUMNS["word"] + WORD_COLUMNS["word"]}
    for place, _, _, cells in TableFile(Path(path)).entries(needed, months):
        entry, shares = cells.pop("word"), {}
        for month, text in cells.items():
            if text.lower() in _MISSING:
                continue
            if not entry or not re.fullmatch(r"0?[.,]\d+|0|1([.,]0*)?|\d([.,]\d+)?[eE]-0?[1-9]", text):
                raise InputError(f"{place}: give a word and shares from 0 to 1, not '{entry}' and '{text}'.")
            shares[int(month)] = float(text.replace(",", "."))
        age = acquisition_month(shares)
        for word in _words(entry, spell):
            ages[word].append(age)
    found = {word: age for word, (age, *others) in ages.items() if age is not None and not others}
    if not found:
        raise InputError(f"{path} gives no ages. Name three or more columns by month, as 16, 17 and 18.")
    return found


def read_animacy(path: str | os.PathLike[str], spell: Spell = lower_case) -> dict[str, float]:
    """Return each word's rating of animacy. `spell` is as for `read_categories`.

    `path` is a table with the columns `Word` and `AnimPhysical` (or `animacy`).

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
        # A number such as 1,234 is refused: its comma may mark thousands or decimals.
        is_number = re.fullmatch(r"[-+]?\d*[.,]?\d+([eE][-+]?\d\d?)?", text)
        if not word or not is_number or re.search(r",\d{3}$", text):
            wanted = "a word and a plain number such as 412.5"
            raise InputError(f"{place}: expected {wanted}, not '{word}' and '{text}'.")
        rating = float(text.replace(",", "."))
        if word in ("total", "sum") and np.isclose(rating, sum(ratings.values())):
            continue  # a spreadsheet's row of totals
        if ratings.setdefault(word, rating) != rating:
            raise InputError(f"{place}: '{word}' was already rated {ratings[word]:g}. Keep one row for it.")
    if not ratings:
        raise InputError(f"{path} has no ratings. Fill in its 'AnimPhysical' column.")
    return ratings


def animacy(words: Iterable[str], ratings: Mapping[str, float]) -> dict[str, float | None]:
    """Return the rating of each noun in `words`, or None if it has none. `ratings` are from `read_animacy`.

    A noun is looked up by its lemma, which NLTK's WordNet lemmatizer finds.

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
