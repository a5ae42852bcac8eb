"""Which sentence of a pair is the grammatical one, in a file whose layout does not say."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Literal

from jaxchild.errors import InputError
from jaxchild.evaluation.pair_text import is_marked, unmarked

First = Literal["grammatical", "ungrammatical"]
# A file's name and line, and two sentences in the order written.
Written = tuple[str, str, str]

# Published files that have the ungrammatical sentence first. The checksums are of their sentences, so a copy
# with another name, encoding or line ending is known too.
_UNGRAMMATICAL_FIRST = (
    # Zorro (Huebner et al., 2021)
    "4bcd1cbb03a0 7bd069698a9f 731532c52762 9f4117c45df7 d32689e57533 e3ba07dee326 a6ea56fb471f ba249b5b3f4f "
    "b1d3dbd9a631 954231aec05b 78d9761062e1 177a8f546b0d e66ed5a02ee4 de835c31f1f4 6e785c7ef4bb 9c549f38493b "
    "94ed97215731 5bcf17a95f5f d59ccb6981bc 2b99ae8569e7 2dedf1d3be1b 868afa56937c cf086a0054c8 "
    # Zorro in the words of single children's corpora (Qin et al., 2024)
    "72c4b09da855 2bdc595e5c46 0dd72999d8f0 ff9443b57c18 162c7487b6a5 9375a0abddd2 acae8adcc280 9ba81e14396a "
    "b10c9538a567 732eca80664f 86d53f018f72 3f7fcec29ace e2799f074696 2cd0a187eb9a 587fb9467ed6 cf8cd78e0cdd "
    "e6775ecdd392 1b5f99d441ef c30fa9284b82 bec555eff4da 72f5792783ba 015ed8e57d1d 30d45f4667e8 "
    # PoSH-Bench (Yang et al., 2026)
    "6b36a6577e74 4287a8f3c3b3 79b5b66c012f a792697729bf 9ab57056bf70 eb58ffd1efc4 1beb39a65769 dfbf3dbf9c10 "
    "8c15093be850 "
)


def is_published(lines: Iterable[str]) -> bool:
    """Whether these are the sentences of a file that is known to have the ungrammatical one first."""
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:12] in _UNGRAMMATICAL_FIRST.split()


def in_order(written: Sequence[Written], first: First | None) -> list[tuple[str, str]]:
    """Return one file's pairs, grammatical first. A checksum or a star says more than `first` does."""
    if is_published(sentence for pair in written for sentence in pair[1:]):
        return [(good, bad) for _, bad, good in written]
    pairs = []
    for place, one, other in written:
        marks = is_marked(one), is_marked(other)
        if marks[0] == marks[1] and first is None:
            raise InputError(
                f"{place}: nothing says which sentence of a pair is the grammatical one. Here '{one}' comes "
                f"first, and '{other}' second. Say which comes first with --first grammatical or "
                '--first ungrammatical (in Python or a study\'s file, first="...").'
            )
        is_bad_first = first == "ungrammatical" if marks[0] == marks[1] else marks[0]
        pairs.append(unmarked(other, one, place) if is_bad_first else unmarked(one, other, place))
    return pairs
