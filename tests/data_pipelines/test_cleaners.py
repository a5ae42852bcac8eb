"""Properties of the cleaners. Each case is built from known speech, so the answer is independent."""

import contextlib
import csv
import io

from hypothesis import given, settings
from hypothesis import strategies as st

from data_pipelines import tokenizer_for
from data_pipelines.readers.cells import saycam_seconds
from data_pipelines.readers.words import remove_notes, spoken_words, take_times
from data_pipelines.records import LineError, Log
from jaxchild.data.tables import delimited_table, find_header

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)
words = st.text("abdeéжש", min_size=2, max_size=6)
WORD_MARKUP = [
    "{}",
    "{}@c",
    "{}:",
    "({})",
    "&-{}",
    "{} [: other words]",
    "{} [/]",
    "<{}> [?]",
    "°{}°",
    "↫b-b↫{}",
]
SILENT = [
    "",
    "(.)",
    "(1.5)",
    "&=laughs",
    "&+fr",
    "&*CHI:yeah",
    "0is",
    "[=! a <b> c]",
    "\x1510_20\x15",
    "[^c]",
]


@quick
@given(st.lists(st.tuples(words, st.sampled_from(WORD_MARKUP), st.sampled_from(SILENT)), min_size=1))
def test_chat_markup_never_changes_the_spoken_words(parts):
    line = " ".join(f"{markup.format(word)} {silent}" for word, markup, silent in parts) + " +..."
    assert [word.text for word in spoken_words(take_times(line)[0])] == [part[0] for part in parts] + ["."]


@quick
@given(
    st.lists(st.sampled_from([*"ab []<>()&=+@:^_~*/.?,0$#‡\x15↫⌈", "[x 2]", "[/]", "[: a]", "1_2"])).map(
        "".join
    )
)
def test_any_chat_line_is_refused_or_free_of_markup(line):
    with contextlib.suppress(LineError):
        for word in spoken_words(take_times(line)[0]):
            assert word.text and set(word.text).isdisjoint("[]<>()&=+@:^_~*/$#‡\x15↫⌈")


@quick
@given(st.lists(st.tuples(words, st.sampled_from(["{}", "[{}]", "({})", "*{}*", "[a ({}) b]", "(({}))"]))))
def test_notes_go_and_the_speech_between_them_stays(parts):
    speech, stray = remove_notes(" ".join(form.format(word) for word, form in parts))
    assert (speech.split(), stray) == ([word for word, form in parts if form == "{}"], "")


@quick
@given(st.text("ab []()*"))
def test_no_mark_of_a_note_survives(text):
    speech, stray = remove_notes(text)
    assert set(speech).isdisjoint("[]()*")
    assert stray or remove_notes(f"{text} c")[0].split()[-1] == "c"


@quick
@given(
    st.integers(0, 99), st.integers(0, 59), st.sampled_from(":.,;"), st.sampled_from(["", "-99:59", " - 7"])
)
def test_saycam_times_even_after_a_spreadsheet_ate_the_zero(minutes, seconds, mark, until):
    assert saycam_seconds(f"{minutes}{mark}{seconds:02}{until}") == 60 * minutes + seconds
    assert saycam_seconds(f"{float(f'{minutes}.{seconds:02}'):g}") == 60 * minutes + seconds


@quick
@given(
    st.text(st.characters(categories=("Ll", "Lo", "Nd"), max_codepoint=0x24F) | st.sampled_from(" .,?'-\"\t"))
)
def test_the_tokenizer_loses_nothing_and_makes_no_blank_token(text):
    tokens = tokenizer_for({"name": "speech", "language": "en"})(text)
    assert all(token and token == token.strip() for token in tokens)
    assert "".join(tokens).replace("'", "") == "".join(text.lower().split()).replace("'", "")


@quick
@given(
    st.lists(st.tuples(words, st.text("ab ,;\"'|", min_size=1).map(str.strip), words)),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_tables_read_back_as_written(rows, delimiter, quoting):
    stream = io.StringIO()
    writer = csv.writer(stream, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    writer.writerows([["A title"], [], ["Speaker ", "TEXT", "x"], *rows])
    header = find_header(stream.getvalue(), lambda keys: len(keys & {"speaker", "text"}))
    table = delimited_table(stream.getvalue(), "t", header, Log(strict=True).report)
    assert table.header == ["speaker", "text", "x"]
    assert [tuple(row.cells) for row in table.rows] == rows
