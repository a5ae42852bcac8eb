"""Lewis and Elman's test: what a next-word SRN expects along a question of the withheld type."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from experiments.analysis.findings import Findings
from experiments.analysis.systems import System
from jaxchild.runs.run import Run

_AUXILIARY = "AUX"


def has_withheld_questions(run: Run) -> bool:
    return run.corpus.provenance.get("task") == "prediction" and run.config.objective.predicts_next_word


def analyse_prediction(run: Run, seeds: Sequence[System], findings: Findings) -> None:
    from scipy.special import softmax

    class_of = {**run.corpus.provenance["classes"], "<eos>": "end"}
    classes = list(dict.fromkeys(class_of.values()))
    membership = np.array(
        [[class_of.get(word) == name for name in classes] for word in run.vocabulary.words], float
    )
    texts, pronouns, subjects = zip(*run.corpus.provenance["withheld"], strict=True)
    questions, pronoun, subject = [text.split() for text in texts], np.array(pronouns), np.array(subjects)
    patterns = [tuple(class_of[word] for word in words) for words in questions]
    # The poster's example has an auxiliary in its relative clause.
    like_poster = [
        each for each, place in zip(patterns, pronoun, strict=True) if each[place + 2] == _AUXILIARY
    ]
    pattern = Counter(like_poster or patterns).most_common(1)[0][0]
    alike = [row for row, each in enumerate(patterns) if each == pattern]
    rows = np.arange(len(questions))

    for system in seeds:
        # Column t follows t words. A declarative starts as its question does, less the fronted word.
        asked, told = (
            softmax(
                system.model.logits(run.vocabulary.encode([words[start:] for words in questions])).astype(
                    float
                ),
                -1,
            )
            @ membership
            for start in (0, 1)
        )
        points = {
            "question_after_pronoun": asked[rows, pronoun + 2],
            "declarative_after_pronoun": told[rows, pronoun + 1],
            "question_after_clause": asked[rows, subject + 1],
            "declarative_after_clause": told[rows, subject],
        }
        for point, expected in points.items():
            probability = (
                float(expected[:, classes.index(_AUXILIARY)].mean()) if _AUXILIARY in classes else 0.0
            )
            findings.tables["auxiliary_expected"].append(
                {**system.key, "point": point, "items": len(rows), "probability": probability}
            )
            if system.seed is not None:
                findings.metrics[system.seed][f"auxiliary/{point}"] = probability
        findings.tables["predicted_classes"] += [
            {
                **system.key,
                "items": len(alike),
                "position": position,
                "example": word,
                "next_class": name,
                "probability": probability,
            }
            for position, word in enumerate(questions[alike[0]], 1)
            for name, probability in zip(classes, asked[alike, position].mean(axis=0).tolist(), strict=True)
        ]
