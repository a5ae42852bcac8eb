"""What could not be had, counted by reason, for the store's header and for its user."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from data_pipelines.options import FEW_UTTERANCES
from data_pipelines.vision.clips import NOTHING_TO_SHOW, Problem
from jaxchild.data.corpus import SPLITS, Corpus
from jaxchild.data.features import Features
from jaxchild.errors import InputError

_MOST_STORED, _MOST_SHOWN = 10_000, 20


@dataclass
class Tally:
    """Utterances that lost all their frames or some, and the first message about each clip."""

    lost_all: Counter[str] = field(default_factory=Counter)
    lost_some: Counter[str] = field(default_factory=Counter)
    messages: dict[str, None] = field(default_factory=dict)

    def add(self, problems: Sequence[Problem], frames: int, utterances: int) -> None:
        if problems:
            (self.lost_some if frames else self.lost_all)[problems[0].reason] += utterances
            if len(self.messages) < _MOST_STORED:
                self.messages[problems[0].message] = None

    def check(self, corpus: Corpus, max_lost: float) -> None:
        """Refuse if too many of the utterances that have a time or an image got no frame."""
        without = sum(each.start is None and not each.images for each in corpus.utterances)
        lost, total = self.lost_all.total() - self.lost_all[NOTHING_TO_SHOW], len(corpus.utterances) - without
        if lost > max(FEW_UTTERANCES, total * max_lost / 100):
            named = [message for message in self.messages if not message.startswith("Some utterances")]
            raise InputError(
                f"{lost:,} of {total:,} utterances lost all their frames, which is more than {max_lost:g}%. "
                f"{' '.join(named[:3])} Mend that, or accept the loss with --max-lost PERCENT."
            )

    def as_json(self) -> dict[str, Any]:
        return {
            "lost_all": dict(self.lost_all),
            "lost_some": dict(self.lost_some),
            "messages": [*self.messages],
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Tally":
        return cls(Counter(saved["lost_all"]), Counter(saved["lost_some"]), dict.fromkeys(saved["messages"]))


def features_text(corpus: Corpus, features: Features, tally: Tally) -> str:
    frames, views, width = features.vectors.shape
    counts = features.spans[:, 1].tolist()
    splits = Counter(utterance.split for utterance in corpus.utterances)
    framed = Counter(utterance.split for utterance, n in zip(corpus.utterances, counts, strict=True) if n)
    lines = [
        f"Features of {corpus.name}: {frames:,} frames, {features.vectors.nbytes / 1e6:,.1f} MB",
        f"  encoder        {features.encoder['name']}, width {width:,}",
        f"  views          plain, and {views - 1} augmented",
        f"  with a frame   {', '.join(f'{name} {framed[name]:,} of {splits[name]:,}' for name in SPLITS)}",
        f"  mean           {features.encoder['mean']}",
    ]
    for title, lost in (
        ("Utterances with no frame, which get the mean", tally.lost_all),
        ("Utterances that lost some frames", tally.lost_some),
    ):
        if lost:
            lines += ["", title, *(f"{count:>9,}  {reason}" for reason, count in lost.most_common())]
    if messages := [*tally.messages]:
        more = ["... and more, listed in features.json"] if len(messages) > _MOST_SHOWN else []
        lines += ["", "Problems", *(f"  {message}" for message in [*messages[:_MOST_SHOWN], *more])]
    return "\n".join(lines)
