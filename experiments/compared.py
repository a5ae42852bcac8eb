"""The models that a run is set beside: its controls, other runs, and other people's models."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from experiments.analyses.contract import Evaluation, File
from jaxchild.errors import InputError
from jaxchild.models.contract import CausalModel, LanguageModel, Matcher
from jaxchild.runs.folder import CONTROLS
from jaxchild.runs.results import BLOWN_UP, LEFT_OUT, UNFINISHED
from jaxchild.runs.run import Run, load_run
from jaxchild.scoring.ensemble import Ensemble
from jaxchild.scoring.other_models import HF_PREFIX, HuggingFaceModel, open_model

_MINICONS = "Misra (2022), minicons"
Compared = Run | File | Callable[[list[str]], Any] | Mapping[str, Callable[[list[str]], Any]]


def read_compared(given: Iterable[Compared], cache: Path) -> tuple[list[str], dict[str, Ensemble]]:
    """Return the runs and Hugging Face models to remember, and the models that are not ours, opened."""
    names, outsiders = [], dict[str, Ensemble]()
    for each in given:
        if isinstance(each, Mapping) or callable(each):
            for name, function in each.items() if isinstance(each, Mapping) else [(None, each)]:
                model = open_model(function, name, cache)
                if outsiders.setdefault(model.name, model) is not model:
                    raise InputError(f"Two models are called '{model.name}'. Name them in a dictionary.")
        elif isinstance(each, str) and each.startswith(HF_PREFIX):
            folder = Path(each.removeprefix(HF_PREFIX)).expanduser()
            names.append(f"{HF_PREFIX}{folder.resolve()}" if folder.exists() else each)
            outsiders[names[-1]] = open_model(names[-1], cache=cache)
        else:
            run = each if isinstance(each, Run) else load_run(each)
            run.ensemble()  # refuses a run without a usable seed
            names.append(str(run.path.resolve()))
    return list(dict.fromkeys(names)), outsiders


def check_tests_in_common(run: Run, name: str, other: Run | Ensemble) -> None:
    if not any(run.is_a(kind) and other.is_a(kind) for kind in (LanguageModel, Matcher)):
        raise InputError(
            f"{name} is another kind of model than {run.path}, and takes none of its tests. Name another."
        )
    if isinstance(other, Run) and other.path.resolve() == run.path.resolve():
        raise InputError(f"--compare names {run.path} itself. Name another run.")


def open_compared(evaluation: Evaluation, outsiders: Mapping[str, Ensemble]) -> None:
    """Add the run's controls and whatever it is compared with. One that cannot be opened is left out."""
    run, notices = evaluation.run, evaluation.notices
    controls = [path for name in run.config.controls() if (path := run.path / CONTROLS / name).exists()]
    places = [*(str(path.resolve()) for path in controls), *evaluation.request.get("compare", ()), *outsiders]
    for place in dict.fromkeys(places):
        # Two runs of one preset, or in folders of one name, must not be averaged as one model.
        taken = {*evaluation.runs, *(each.name for each in evaluation.outsiders)}
        with notices.attempt(f"The comparison with {place}"):
            if place in outsiders or place.startswith(HF_PREFIX):
                model = outsiders.get(place) or open_model(place, cache=evaluation.cache)
                if model.name in taken:
                    model.name = f"{model.name} ({place})"
                evaluation.outsiders.append(model)
                why = "It has other units than our words, so it takes only minimal pairs and suites."
                notices.skip(f"The perplexity of {model.name}", why)
                continue
            other = load_run(place)
            check_tests_in_common(run, place, other)
            is_marked = other.results["corpus"]["synthetic"] and not run.results["corpus"]["synthetic"]
            mark = " SYNTHETIC" if is_marked else ""
            names = (f"{other.label}{where}{mark}" for where in ("", f" ({other.path.name})", f" ({place})"))
            name = next(each for each in names if each not in taken)
            evaluation.compared.append(other.ensemble(name=name, cache=evaluation.cache))
            evaluation.runs[name] = other
            notices.warnings += seed_warnings(other, name)


def outsider_methods(model: Ensemble) -> tuple[str, list[str]]:
    """How someone else's model was scored, for the methods, and what to cite."""
    text = f"The model {model.name} read the test sentences as they were written"
    if not isinstance(model, HuggingFaceModel):
        return f"{text}, and its losses came from the user's own function.", []
    text += ", and minicons summed its tokens' losses, without an end mark."
    if model.is_a(CausalModel):
        return f"{text} Each sentence followed the model's start token.", [_MINICONS]
    masking = "Each token was masked together with the rest of its word."
    return f"{text} {masking}", [_MINICONS, "Kauf and Ivanova (2023)"]


def seed_warnings(run: Run, name: str) -> list[str]:
    problems = {
        LEFT_OUT: "diverged, so left out",
        BLOWN_UP: "diverged, to a perplexity far above that of guessing. Lower train.learning_rate",
        UNFINISHED: "unfinished, so scored with the weights kept so far",
    }
    faults = run.faults
    return [
        f"{name}, {', '.join(seeds)}: {problem}."
        for fault, problem in problems.items()
        if (seeds := [f"seed {seed}" for seed in faults if faults[seed] == fault])
    ]
