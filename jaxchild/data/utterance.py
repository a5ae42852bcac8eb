"""One utterance of a corpus, and what its fields may hold."""

import sys
from dataclasses import dataclass

from jaxchild.errors import InputError

SPLITS = ("train", "val", "test")
WORD_CLASSES = ("noun", "verb", "adjective", "adverb", "cardinal", "function", "other")


@dataclass(frozen=True, slots=True)
class Utterance:
    """One utterance of a corpus.

    Attributes:
        tokens: Its tokens, with their rare words. In a transformation task, the last is the cue.
        split: `train`, `val` or `test`.
        speaker: The speaker's code or name.
        session: The recording's name.
        age_months: The child's age.
        start: Seconds into the recording, as is `end`.
        tags: One of `WORD_CLASSES` for each token.
        child: The child who heard it.
        target: In a transformation task, the answer to write.
        images: The files that show what was in view. A video's frames are found by session and times.
        relations: Each token's dependency relation to its head, such as `nsubj`, or "" if it has none.

    Example:
        >>> Utterance(("look", "!"), "train", tags=("verb", "other"), relations=("root", "punct")).tokens
        ('look', '!')
    """

    tokens: tuple[str, ...]
    split: str
    speaker: str = ""
    session: str = ""
    age_months: float | None = None
    start: float | None = None
    end: float | None = None
    tags: tuple[str, ...] | None = None
    child: str | None = None
    target: tuple[str, ...] | None = None
    images: tuple[str, ...] | None = None
    relations: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.tokens, str) or not self.tokens:
            raise InputError(f"'tokens' must be a list of one or more words, not {self.tokens!r}")
        if not all(isinstance(token, str) and token for token in self.tokens):
            raise InputError(f"every token must be text, and not empty: {self.tokens!r}")
        if self.split not in SPLITS:
            raise InputError(f"'split' must be train, val or test, not {self.split!r}")
        # Interning keeps a corpus of millions of tokens small in memory.
        object.__setattr__(self, "tokens", tuple(map(sys.intern, self.tokens)))
        if self.tags is not None:
            if len(self.tags) != len(self.tokens) or not set(self.tags) <= set(WORD_CLASSES):
                raise InputError(f"'tags' needs one of {', '.join(WORD_CLASSES)} for each token")
            object.__setattr__(self, "tags", tuple(map(sys.intern, self.tags)))
        if self.relations is not None:
            if isinstance(self.relations, str) or len(self.relations) != len(self.tokens):
                raise InputError("'relations' needs a label for each token")
            object.__setattr__(self, "relations", tuple(map(sys.intern, self.relations)))
        if self.target is not None:
            if isinstance(self.target, str) or not all(
                isinstance(word, str) and word for word in self.target
            ):
                raise InputError(f"'target' must be a list of words, not {self.target!r}")
            object.__setattr__(self, "target", tuple(map(sys.intern, self.target)))
        if self.images is not None:
            if isinstance(self.images, str) or not all(
                isinstance(name, str) and name for name in self.images
            ):
                raise InputError(f"'images' must be a list of file names, not {self.images!r}")
            object.__setattr__(self, "images", tuple(self.images) or None)
