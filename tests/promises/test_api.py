"""A program written against a release keeps working."""

import json

import pytest

from tools import api


def test_nothing_public_is_lost_and_all_of_it_is_pinned():
    promised, offered = json.loads(api.SNAPSHOT.read_text()), api.current()
    assert api.breaks(promised, offered) == []
    assert offered == promised, "Run `make api` to pin what is new."


@pytest.mark.parametrize(
    ("offered", "broken"),
    [
        ({"f": "a b= * c="}, None),
        ({"f": "a= b= c= d= * e=", "g": ""}, None),
        ({}, "f is gone"),
        ({"f": "a b="}, "f has lost c"),
        ({"f": "a b= * c"}, "f now requires c"),
        ({"f": "a b= * c= d"}, "f now requires d"),
        ({"f": "a / b= * c="}, "f no longer takes a by name"),
        ({"f": "a * b= c="}, "f takes its arguments in another order"),
        ({"f": "a d= b= * c="}, "f takes its arguments in another order"),
    ],
)
def test_a_change_that_would_break_a_call_is_named(offered, broken):
    assert api.breaks({"f": "a b= * c="}, offered) == [broken] * bool(broken)
