"""What a released manual shows keeps working."""

from tests.release.surface import call_facts, released, surface


def test_every_released_name_option_and_preset_still_holds():
    assert sorted(released() - surface()) == []


def test_a_call_is_broken_by_what_would_break_a_script():
    facts = set(call_facts("f", lambda a, b=1, *, c=(), d="x": None))

    def is_kept_by(function):
        return facts <= set(call_facts("f", function))

    assert is_kept_by(lambda a, b=1, new=0, *, d="x", other=None, c=None: None)
    assert not is_kept_by(lambda a, new=0, b=1, *, c=(), d="x": None)
    assert not is_kept_by(lambda a, b=1, *, new, c=(), d="x": None)
    assert not is_kept_by(lambda a, b=2, *, c=(), d="x": None)
    assert not is_kept_by(lambda a, b=1, *, d="x": None)
