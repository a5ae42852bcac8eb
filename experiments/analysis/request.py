"""What the user asked to have evaluated. It is kept in the run, so that a later evaluation adds to it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from data_pipelines import public_data
from jaxchild.errors import InputError
from jaxchild.evaluation import read_acquisition_ages, read_animacy, read_categories
from jaxchild.evaluation.suites import Pair, Suite, read_suite
from jaxchild.files import read_versioned_json, write_json

FORMAT = 1
PUBLIC_SUITES = ("zorro", "blimp")
PAPER_SUFFIX = "@paper"
_FILE = "request.json"


@dataclass(frozen=True)
class Request:
    """It holds the contents of the user's files, not their paths, so that a run can move."""

    suites: dict[str, Suite] = field(default_factory=dict)
    paper_protocol: bool = False
    blanks: list[str] = field(default_factory=list)
    categories: dict[str, list[str]] = field(default_factory=dict)
    animacy: dict[str, float] = field(default_factory=dict)
    compare: list[str] = field(default_factory=list)
    cloze_tolerance: float | None = None
    acquisition_ages: dict[str, float] = field(default_factory=dict)

    @classmethod
    def from_files(
        cls,
        pairs: Sequence[str],
        categories: Path | None = None,
        animacy: Path | None = None,
        wordbank: Path | None = None,
    ) -> "Request":
        return cls(
            read_suites(pairs),
            categories=read_categories(categories) if categories else {},
            animacy=read_animacy(animacy) if animacy else {},
            acquisition_ages=read_acquisition_ages(wordbank) if wordbank else {},
        )

    def adding(self, newer: "Request") -> "Request":
        return Request(
            self.suites | newer.suites,
            self.paper_protocol or newer.paper_protocol,
            list(dict.fromkeys(self.blanks + newer.blanks)),
            newer.categories or self.categories,
            newer.animacy or self.animacy,
            list(dict.fromkeys(self.compare + newer.compare)),
            self.cloze_tolerance if newer.cloze_tolerance is None else newer.cloze_tolerance,
            newer.acquisition_ages or self.acquisition_ages,
        )

    def save(self, folder: Path) -> None:
        suites = {name: {"layout": suite.layout, "pairs": suite.pairs} for name, suite in self.suites.items()}
        write_json(folder / _FILE, {"format": FORMAT, **asdict(replace(self, suites={})), "suites": suites})

    @classmethod
    def load(cls, folder: Path) -> "Request":
        if not (folder / _FILE).exists():
            return cls()
        content = read_versioned_json(folder / _FILE, "evaluation", FORMAT)
        del content["format"]
        try:
            suites = {
                name: Suite(name, tuple(Pair(*pair) for pair in suite["pairs"]), suite["layout"])
                for name, suite in content.pop("suites").items()
            }
            return cls(suites, **content)
        except (KeyError, TypeError, AttributeError):
            raise InputError(
                f"{folder / _FILE} is damaged. Evaluate with --fresh to start it anew."
            ) from None


def read_suites(names_or_paths: Sequence[str]) -> dict[str, Suite]:
    """Read each suite. `zorro` and `blimp` are downloaded if they are neither paths nor at hand."""
    suites: dict[str, Suite] = {}
    for given in names_or_paths:
        path = Path(given).expanduser()
        if given in PUBLIC_SUITES and not path.exists():
            suite = public_suite(given, download=True)
            assert suite is not None
        else:
            suite = read_suite(path)
        if suite.name.endswith(PAPER_SUFFIX) or suites.setdefault(suite.name, suite) != suite:
            raise InputError(
                f"{given}: the name '{suite.name}' is taken. A suite is named after its file or folder: "
                "rename it."
            )
    return suites


def public_suite(name: str, *, download: bool) -> Suite | None:
    folder = public_data(name, download=download)
    return replace(read_suite(folder), name=name) if folder else None
