"""Which rule a model follows where training withheld the evidence, beside the published results."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from statistics import fmean
from typing import Any

import numpy as np
from jaxtyping import Float

from experiments.analyses.contract import FRANK, MCCOY, Analysis
from experiments.analyses.exact_match import GIVEN, WITHHELD_SETS, OfOutputs, Written, kind_name, share_of
from experiments.results import figures
from experiments.results.figures import BLUE, GREY, WIDTH, Axes, Figure, Look
from experiments.results.findings import Findings
from experiments.results.measures import Measure, clustered
from experiments.results.page import Block, Plot, Table, score_table
from experiments.results.tables import DataFrame, Rows
from experiments.results.wording import MISSING, is_missing, mean_and_sd
from jaxchild.data.corpus import Corpus
from jaxchild.data.vocabulary import EOS
from jaxchild.evaluation.transformations import QuestionOutcome, judge_question, judge_tense, main_verb_place
from jaxchild.models.contract import CausalModel, Transducer
from jaxchild.scoring.cache import digest
from jaxchild.scoring.ensemble import OurModels, Tokens

_FRONTED = ("main", "first")
_NOUNS = {"subject": "the subject", "nearest": "the nearest noun", "other": "neither"}
_TOPIC = "following the hierarchical rule"
_QUESTION_RULES = (
    "The hierarchical rule forms a question by moving the main auxiliary to the front, and the linear rule "
    "by moving the first. Every training example fits both."
)
_TENSE_RULES = (
    "The hierarchical rule makes a verb agree with its subject, and the linear rule with the nearest noun. "
    "Every training example fits both."
)
# The columns that name a kind of output, in each table that counts them.
_KINDS = {"moves": ["fronted", "deleted"], "errors": ["output_type", "keeps_subsequence", "keeps_length"]}
_EXAMPLES = 12

_AUXILIARY = "AUX"
_CLASSES = (
    "DET is a determiner, N a noun, PREP a preposition, REL a relative pronoun, AUX an auxiliary, IV an "
    "intransitive verb and TV a transitive one."
)
_EXPECTATION = (
    "These are the probabilities of an auxiliary as the next word. A question, unlike a declarative, allows "
    "none after its subject's relative clause. Training had no such question."
)

_BOX = "#bbbbbb"
_BOX_IN_LEGEND = {"color": _BOX, "linestyle": "-", "linewidth": 5}
_PREFIX = "mccoy2020/"
_AXES = {"questions": "fronts the main auxiliary", "tense": "main verb agrees with the subject"}
# The least, the quartiles and the most of the authors' 100 runs, in percent: test, then generalisation.
_PUBLISHED = {
    ("questions", "SRN"): ((0, 0, 0, 0, 0), (25, 44, 49, 50, 57)),
    ("questions", "GRU"): ((72, 84, 88, 90, 95), (0, 1, 1, 3, 10)),
    ("questions", "LSTM"): ((82, 91, 94, 96, 98), (0, 1, 2, 3, 12)),
    ("questions", "GRU, location attention"): ((63, 76, 77, 88, 100), (38, 63, 79, 90, 98)),
    ("questions", "LSTM, location attention"): ((92, 97, 98, 99, 100), (0, 1, 5, 17, 59)),
    ("tense", "SRN"): ((0, 0, 0, 0, 0), (2, 5, 6, 6, 7)),
    ("tense", "GRU"): ((64, 85, 91, 93, 97), (1, 3, 4, 6, 32)),
    ("tense", "LSTM"): ((84, 94, 96, 97, 99), (0, 2, 4, 6, 26)),
}


class _RuleChoice(OfOutputs):
    """Its first two measures are the shares that follow the hierarchical rule and the linear rule."""

    place = 12

    def _targets(self, sets: Sequence[str]) -> list[Tokens]:
        tests = self.run.corpus.split("test") if self.run.has_corpus else ()
        return [each.target or () for each in tests if each.session.partition("/")[0] in sets]

    @classmethod
    def conclusion(cls, findings: Findings) -> str:
        if not (shares := [f"{each.estimate.mean:.0%}" for each in findings.of(cls.name)]):
            return ""
        return (
            f"Where the two rules differ, {shares[0]} of its answers follow the hierarchical rule, and "
            f"{shares[1]} the linear one."
        )


class WithheldQuestions(_RuleChoice):
    name, title = "withheld", "The withheld questions"
    tables, sources = ("fronting", "moves", "errors", "examples"), (FRANK, MCCOY)
    method = (
        "On withheld questions whose main and first auxiliaries differ, outputs were classed by the "
        "auxiliary that they front and the one that they delete."
    )

    def prepare(self) -> None:
        super().prepare()
        self._auxiliaries = _fronted_words(self.run.corpus)
        self._type_of: Callable[[Tokens], str] = lambda _: ""
        if grammar := self.run.corpus.provenance.get("grammar"):
            with self.notices.attempt("The types of the outputs"):
                from data_pipelines.srn.grammar import parse_grammar
                from data_pipelines.srn.sentences import sentence_typer

                self._type_of = cache(sentence_typer(parse_grammar(grammar, "the corpus's grammar")))

    def applies(self) -> bool:
        if not (super().applies() and self._targets(WITHHELD_SETS) and _fronted_words(self.run.corpus)):
            return False
        # A question rearranges its declarative, adding at most "do", a bare verb and "?".
        training = self.run.corpus.split("train")
        return all(len(set(each.target or ()) - set(each.tokens)) <= 3 for each in training)

    def measure(self, ensemble: OurModels) -> Iterator[Measure | Rows]:
        marks, wholes = defaultdict[tuple[str, str], dict[int, Any]](dict), dict[str, list[Written]]()
        for seed, answers in self.written(ensemble):
            for group in WITHHELD_SETS:
                judged = [(each, self._outcome(each)) for each in answers if each.group == group]
                if ensemble.step is None:
                    yield from self._rows(judged, model=ensemble.name, seed=seed, set=group)
                # Only where the two auxiliaries differ does an output show which was moved.
                if telling := [(each, found.fronted) for each, found in judged if found.auxiliaries_differ]:
                    wholes[group] = wholes["withheld"] if group == GIVEN else [each for each, _ in telling]
                    for name in _FRONTED:
                        marks[group, name][seed] = {each.input: fronted == name for each, fronted in telling}
        for (group, name), by_seed in marks.items():
            part = f"the {name} auxiliary" + (", where the declarative is right" if group == GIVEN else "")
            metric, label = f"fronted/{group}/{name}", f"the share of answers that front {part}"
            measure = share_of(ensemble, wholes[group], by_seed)
            measure = measure.named(metric, label, part, set=group, fronted=name)
            yield measure.explained(_TOPIC, _QUESTION_RULES, headline=group != GIVEN and name == "main")

    def _outcome(self, answer: Written) -> QuestionOutcome:
        return judge_question(answer.source, answer.target, answer.output, self._auxiliaries)

    def _rows(self, judged: Sequence[tuple[Written, QuestionOutcome]], **key: Any) -> Iterator[Rows]:
        """One seed's rows on one test set."""
        if telling := [found for _, found in judged if found.auxiliaries_differ]:
            fronted, items = Counter(each.fronted for each in telling), len(telling)
            yield Rows("fronting", **key, items=items, **{name: fronted[name] / items for name in _FRONTED})
        moves = Counter((each.fronted, each.deleted) for each in telling)
        errors = Counter(
            (self._type_of(each.output), found.keeps_subsequence, found.keeps_length)
            for each, found in judged
            if not found.exact
        )
        for table, counts in (("moves", moves), ("errors", errors)):
            for kind, count in counts.most_common():
                described = dict(zip(_KINDS[table], kind, strict=True))
                yield Rows(table, **key, **described, items=count, share=count / counts.total())
        if key.pop("set") != GIVEN:
            yield Rows.of("examples", (each.row for each, _ in judged[:_EXAMPLES]), **key)

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Block]:
        by_seed = findings.groups("examples", "seed")
        seed, examples = next(iter(by_seed.items()))
        group = examples["set"].iloc[0]
        yield (
            f"{_QUESTION_RULES} The two differ only on questions of the withheld kind. Failure on those says "
            "something about the rule only where the network can copy the same sentence as a declarative."
        )
        caption = "Which auxiliary the output starts with, where the main one and the first one differ."
        yield score_table(caption, findings.of(cls.name), "fronted")
        caption = (
            "Which auxiliary was fronted, and which was deleted from its place. Main and main is right, and "
            "first and first is the linear rule. Other means that words were changed or lost."
        )
        header = ["fronted", "deleted", "% of items (SD)"]
        yield Table(caption, header, _shares(findings, "moves", group, list(by_seed)), 2)
        caption = (
            "What the wrong outputs are. Frank et al.'s networks wrote another type of "
            "sentence, which kept the length or was a subsequence: only the input's words, in their order."
        )
        header = ["type, by the grammar", "a subsequence", "the right length", "% of wrong outputs (SD)"]
        erring = list(dict.fromkeys(row.seed for row in findings.rows("errors", set=group)))
        yield Table(caption, header, _shares(findings, "errors", group, erring), 3)
        caption = f"The first items, as seed {seed} answers them. outputs.csv has them all."
        rows = [[row.source, row.target, row.output] for row in examples.itertuples()]
        yield Table(caption, ["input", "right question", "output"], rows, 3)


class WithheldTense(_RuleChoice):
    name, title, tables, sources = "tense", "The withheld present tense", ("main_verb",), (MCCOY,)
    method = (
        "On withheld sentences whose main verb follows a noun that differs in number from the subject, an "
        "output followed a rule if it had the target's parts of speech and that rule's form of the main verb."
    )

    def applies(self) -> bool:
        targets = self._targets(["gen"]) if super().applies() else []
        return bool(targets) and None not in map(main_verb_place, targets)

    def measure(self, ensemble: OurModels) -> Iterator[Measure | Rows]:
        by_seed = []
        for seed, answers in self.written(ensemble):
            withheld = [each for each in answers if each.group == "gen"]
            by_seed.append(verdicts := [judge_tense(each.target, each.output) for each in withheld])
            shares = {rule: verdicts.count(rule) / len(verdicts) for rule in _NOUNS}
            yield Rows("main_verb", model=ensemble.name, seed=seed, items=len(verdicts), **shares)
        test = digest([each.target for each in withheld])
        for rule, noun in _NOUNS.items():
            scores = [[each == rule for each in verdicts] for verdicts in by_seed]
            measure = Measure.of(ensemble, scores, test=test, unit="items")
            metric = "" if rule == "other" else f"main_verb/gen/{rule}"
            label = f"the share of answers whose main verb agrees with {noun}"
            measure = measure.named(metric, label, noun, set="gen", agrees_with=rule)
            yield measure.explained(_TOPIC, _TENSE_RULES, headline=rule == "subject")

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Block]:
        yield f"{_TENSE_RULES} The two differ only on sentences of the withheld kind."
        caption = "Neither means that the answer has another verb, or other parts of speech."
        yield score_table(caption, findings.of(cls.name), "the main verb agrees with")


class EverySeed(OfOutputs):
    """Every seed on McCoy, Frank and Linzen's tasks, beside the spread of their hundred runs."""

    name, title, place, tables = "seeds", "Every seed, beside the published runs", 14, ("every_seed",)
    sources, across_conditions = (MCCOY,), True

    def applies(self) -> bool:
        return self.run.has_corpus and self.run.corpus.provenance.get("task", "").startswith(_PREFIX)

    def describe(self) -> Iterator[Rows]:
        task, config = self.run.corpus.provenance["task"].removeprefix(_PREFIX), self.run.config
        own, variant = self.own, config.architecture.variant(config.model) or ""
        for seed, answers in self.written(own):
            withheld = [each for each in answers if each.group == "gen"]
            if task == "tense":
                share = fmean(judge_tense(each.target, each.output) == "subject" for each in withheld)
            else:
                share = fmean(each.output[:1] == each.target[:1] for each in withheld)
            test = fmean(each.is_exact for each in answers if each.group == "test")
            key = {"model": own.name, "seed": seed, "task": task, "variant": variant}
            yield Rows("every_seed", **key, test=test, generalisation=share)

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Block]:
        yield (
            "Seeds of one network can learn different rules, so each is shown: its exact match on new inputs "
            "of trained kinds, and its share of hierarchical answers on the withheld kind. The published "
            "runs are McCoy et al.'s 100 of that architecture, with their recipe and data."
        )
        draw = partial(_draw_seeds, tasks=findings.groups("every_seed", "task"))
        yield Plot("every_seed", "every seed", "Each dot is one of our seeds.", draw)
        rows = []
        for (task, model), own in findings.groups("every_seed", ["task", "model"]).items():
            rows.append(row := [task, model, str(len(own))])
            theirs = _PUBLISHED.get((task, own.variant.iloc[0]))
            for place, name in enumerate(("test", "generalisation")):
                row.append("{1:.1f} ({0:.1f} to {2:.1f})".format(*100 * own[name].quantile([0, 0.5, 1])))
                row.append("{2} ({0} to {4})".format(*theirs[place]) if theirs else MISSING)
        header = ("task", "model", "seeds", "exact match %", "published", "hierarchical %", "published")
        yield Table("Medians, with the lowest and the highest seed.", header, rows, 2)


class Prediction(Analysis):
    """Lewis and Elman's test: what a next-word model expects along a question of the withheld kind."""

    name, title, place, kind = "prediction", "Predictions along a withheld question", 18, CausalModel
    tables = "auxiliary_expected", "predicted_classes"
    method = (
        "The probability of an auxiliary was read after the relative pronoun and after the relative clause, "
        "in withheld questions and in declaratives with the same subjects."
    )
    sources, has_baselines = (FRANK, "Lewis and Elman (2001)"), False

    def prepare(self) -> None:
        provenance, vocabulary = self.run.corpus.provenance, self.run.vocabulary
        self._class_of = {**provenance["classes"], "<eos>": "end"}
        self._classes = list(dict.fromkeys([*self._class_of.values(), _AUXILIARY]))
        classes = [self._class_of.get(word) for word in vocabulary.words]
        self._membership = np.array([[own == name for name in self._classes] for own in classes], float)
        texts, pronouns, subjects = zip(*provenance["withheld"], strict=True)
        self._texts, self._pronouns, self._subjects = texts, np.array(pronouns), np.array(subjects)

    def applies(self) -> bool:
        return super().applies() and self.run.has_corpus and "withheld" in self.run.corpus.provenance

    def score(self, ensemble: OurModels) -> Iterator[Float[np.ndarray, "seed item time class"]]:
        """The classes' probabilities after each number of words: in questions, then in declaratives."""
        from scipy.special import softmax

        # A declarative starts as its question does, less the fronted word.
        for start in (0, 1):
            ids = ensemble.vocabulary.encode([text.split()[start:] for text in self._texts])
            logits = (view.logits(ids)[0].astype(np.float64) for view in ensemble.each())
            yield np.array([softmax(own, axis=-1) @ self._membership for own in logits])

    def measure(self, ensemble: OurModels) -> Iterator[Measure | Rows]:
        auxiliary, rows = self._classes.index(_AUXILIARY), np.arange(len(self._texts))
        asked, told = self.score(ensemble)
        points = {
            "question_after_pronoun": asked[:, rows, self._pronouns + 2, auxiliary],
            "declarative_after_pronoun": told[:, rows, self._pronouns + 1, auxiliary],
            "question_after_clause": asked[:, rows, self._subjects + 1, auxiliary],
            "declarative_after_clause": told[:, rows, self._subjects, auxiliary],
        }
        test, design = digest(self._texts), clustered(self._texts, "distinct questions")
        for point, scores in points.items():
            sentence, _, word = point.split("_")
            part = f"in a {sentence}, after the relative {word}"
            measure = Measure.of(ensemble, scores, test=test, unit="items", **design)
            label = f"the probability of an auxiliary {part}"
            measure = measure.named(f"auxiliary/{point}", label, part, point=point)
            yield measure.explained("expecting an auxiliary", _EXPECTATION)
            yield measure.seed_rows("auxiliary_expected", items=len(self._texts), probability=measure.values)
        alike = self._commonest_form()
        for seed, classes in zip(ensemble.rows, asked, strict=True):
            key = {"model": ensemble.name, "seed": seed, "items": len(alike)}
            for position, word in enumerate(self._texts[alike[0]].split(), 1):
                chances = {"next_class": self._classes, "probability": classes[alike, position].mean(0)}
                yield Rows("predicted_classes", **key, position=position, example=word, **chances)

    def _commonest_form(self) -> list[int]:
        """The questions that share the commonest sequence of classes."""
        forms = [tuple(self._class_of[word] for word in text.split()) for text in self._texts]
        # The poster's example has an auxiliary in its relative clause.
        like_poster = [each for row, each in enumerate(forms) if each[self._pronouns[row] + 2] == _AUXILIARY]
        form = Counter(like_poster or forms).most_common(1)[0][0]
        return [row for row, each in enumerate(forms) if each == form]

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Block]:
        yield (
            "Training had no question with a relative clause in its subject. In one, a network that knows "
            "the rule expects an auxiliary after the relative pronoun and none at the clause's end, as Lewis "
            "and Elman's did. Declaratives with the same subjects allow one at both points, and so set the "
            "standard."
        )
        yield score_table("The probability of an auxiliary as the next word.", findings.of(cls.name), "where")
        caption = f"The next word's class, averaged over seeds and questions of this form. {_CLASSES}"
        draw = partial(_draw_classes, classes=findings.frame("predicted_classes"))
        yield Plot("predicted_classes", "along a withheld question", caption, draw)


class GeneratedCorpus(Analysis):
    name, title, place, tables = "corpus", "The training corpus", 62, ("corpus_statistics",)

    def applies(self) -> bool:
        return self.run.has_corpus and "statistics" in self.run.corpus.provenance

    def describe(self) -> Iterator[Rows]:
        # Padding, <unk> and the start mark, whose ids are below the end mark's, have no unit in the network.
        units = len(self.run.vocabulary) - EOS if self.run.config.is_a(Transducer) else None
        yield Rows("corpus_statistics", **self.run.corpus.provenance["statistics"], units=units)

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Table]:
        (ours,) = findings.rows("corpus_statistics")
        rows = [
            *([] if is_missing(ours.units) else [("input and output units", str(ours.units), "34")]),
            ("sentences", f"{ours.sentences:,}", "100,000"),
            ("mean length in words", f"{ours.mean_length:.2f}", "5.54"),
            ("with a prepositional phrase", f"{ours.with_pp:.1%}", "about 15%"),
            ("with a relative clause", f"{ours.with_rc:.1%}", "about 8%"),
            ("questions", f"{ours.questions:.1%}", "half"),
            ("questions of the withheld kind", f"{ours.withheld_type:,}", "0"),
        ]
        caption = "The training corpus, beside that of the question task in Frank et al.'s poster."
        yield Table(caption, ("", "ours", "the poster"), rows)


def _fronted_words(corpus: Corpus) -> set[str]:
    """The words that training moves to the front, which are taken to be the auxiliaries."""
    starts = ((each.target[0], each.tokens[0]) for each in corpus.split("train") if each.target)
    return {written for written, read in starts if written != read}


def _shares(findings: Findings, table: str, group: str, seeds: Sequence[int]) -> list[list[str]]:
    """The mean share of each kind in one test set. A seed that has no row of a kind has a share of zero."""
    words, rows = {"": MISSING, 0: "no", 1: "yes"}, []
    kinds = findings.groups(table, ["set", *_KINDS[table]]).items()
    for (name, *kind), own in sorted(kinds, key=lambda entry: -entry[1].share.sum()):
        if name == group:
            shares = own.set_index("seed").share.reindex(seeds, fill_value=0)
            rows.append([*(words.get(value, kind_name(str(value))) for value in kind), mean_and_sd(shares)])
    return rows


def _draw_seeds(figure: Figure, tasks: Mapping[str, DataFrame]) -> None:
    heights = [0.3 + own.model.nunique() for own in tasks.values()]
    figure.set_size_inches(WIDTH, 0.8 + 0.6 * len(tasks) + 0.42 * sum(heights))
    grid = figure.subplots(len(tasks), 2, sharey="row", squeeze=False, height_ratios=heights)
    legend: dict[str, Look] = {"one of our seeds": {"marker": "o", "color": BLUE, "markersize": 4}}
    for panels, (task, own) in zip(grid, tasks.items(), strict=True):
        models = list(own.groupby("model", sort=False))
        names = {"test": "exact match on the test set", "generalisation": _AXES[task]}
        for column, (axes, (score, name)) in enumerate(zip(panels, names.items(), strict=True)):
            for place, (_, rows) in enumerate(models):
                if theirs := _PUBLISHED.get((task, rows.variant.iloc[0])):
                    legend["published: range, quartiles and median"] = _BOX_IN_LEGEND
                _draw_row(axes, place, (100 * rows[score]).tolist(), theirs[column] if theirs else None)
            axes.set(xlabel=f"{task}: {name} (%)", xlim=(-3, 103), ylim=(len(models) - 0.5, -0.5))
            axes.set_yticks(range(len(models)), [f"{model} ({len(rows)})" for model, rows in models])
            axes.tick_params(axis="y", length=0)
        panels[0].set_ylabel("model (seeds)")
    figures.add_legend(figure, legend)


def _draw_row(axes: Axes, place: int, ours: Sequence[float], published: Sequence[float] | None) -> None:
    jitter = np.random.default_rng(0).uniform(-0.13, 0.13, len(ours)) if len(ours) > 1 else 0
    opacity = figures.seed_opacity(len(ours) // 4 + 1)
    axes.scatter(ours, place - 0.17 + jitter, 14, BLUE, alpha=opacity, lw=0, zorder=3)
    if published:
        least, lower, median, upper, most = published
        axes.hlines([place + 0.2] * 2, [least, lower], [most, upper], [GREY, _BOX], linewidth=[0.8, 7])
        axes.vlines(median, place + 0.08, place + 0.32, "black", linewidth=1)
    if place % 2:
        axes.axhspan(place - 0.5, place + 0.5, color="#f2f2f2", linewidth=0, zorder=0)


def _draw_classes(figure: Figure, classes: DataFrame) -> None:
    shares = classes.pivot_table("probability", "position", "next_class", sort=False)
    (axes,), bottom = figures.panels(figure, 1, 2.9), np.zeros(len(shares))
    for index, (name, heights) in enumerate(shares.items()):
        bars = axes.bar(shares.index, heights, 0.7, bottom, label=name, color=f"C{index % 10}")
        axes.bar_label(bars, np.where(heights > 0.06, name, ""), label_type="center", size=7, color="white")
        bottom = bottom + heights.to_numpy()
    axes.set_xticks(shares.index, classes.groupby("position").example.first())
    axes.set_xlabel(f"the word just read (the mean of {classes['items'].iloc[0]} questions of this form)")
    axes.set(ylabel="probability of the next word's class", ylim=(0, 1))
    figure.legend(loc="outside right center")
