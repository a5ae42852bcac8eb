import warnings
from pathlib import Path

import pytest

from data_pipelines.build import prepare


class Prepared:
    """A corpus and its warnings, in forms that are short to compare."""

    def __init__(self, sources, **options):
        with warnings.catch_warnings(record=True, action="always") as caught:
            self.corpus = prepare(sources, **options)
        self.warnings = "\n".join(str(entry.message) for entry in caught if entry.category is UserWarning)
        self.summary = self.corpus.provenance["summary"]
        self.damage = self.summary["damage"]
        self.texts = [" ".join(utterance.tokens) for utterance in self.corpus.utterances]
        self.times = self.each("start", "end")

    def each(self, *names):
        rows = [tuple(getattr(utterance, name) for name in names) for utterance in self.corpus.utterances]
        return rows if names[1:] else [row[0] for row in rows]


@pytest.fixture(scope="session")
def prepared():
    return lambda *sources, **options: Prepared(sources, **options)


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write, prepared):
    return lambda name, content, **options: prepared(write(name, content), **options)


@pytest.fixture(scope="session")
def cases():
    return Path(__file__).parents[1] / "cases"


@pytest.fixture(scope="session")
def chat():
    """A CHAT file whose body starts on line 8. A line that is no tier is the mother's."""

    def chat(*lines, child="Tavi", age="1;06.15", language="eng", sex="female"):
        return "\n".join(
            [
                f"@UTF8\n@Begin\n@Languages:\t{language}",
                f"@Participants:\tCHI {child} Target_Child, MOT Mother, GRA Grandmother",
                f"@ID:\t{language}|Toy|CHI|{age}|{sex}|||Target_Child|||",
                f"@ID:\t{language}|Toy|MOT|||||Mother|||\n@ID:\t{language}|Toy|GRA|||||Grandmother|||",
                *(line if line[0] in "*%@" else f"*MOT:\t{line}" for line in lines),
                "@End\n",
            ]
        )

    return chat
