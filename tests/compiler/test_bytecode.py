"""Each Python compiles a line differently, and its writes must be found in all of them."""

import pytest

from tinygrad_it.compiler.reuse.writes import writes


def written_by(line):
    exec(f"def f(a, b, c): {line}", space := {})
    found = writes(space["f"].__code__, 1).get(1, [])
    return {write.target for write in found if not write.callee}


@pytest.mark.parametrize(
    "line", ["b[c] = a", "b[g(*c)] = a", "b[1:c] = a", "b.x = a", "g(a, b.sort())", "c = a; b += 1"]
)
def test_the_second_of_two_variables_is_known(line):
    assert written_by(line) == {(("local", "b"),)}


@pytest.mark.parametrize("line", ["g(a, (-b).sort())", "g(a, (b or c).sort())", "g(a, [b].sort())"])
def test_what_is_made_from_it_is_not_taken_for_it(line):
    assert written_by(line) == {((None, None),)}


def test_an_index_is_not_taken_for_what_is_updated():
    assert {path[0] for path in written_by("a[b] += 1")} == {("local", "a")}


def test_an_inner_calls_keywords_are_not_the_outer_ones():
    assert written_by("g(h(a, b, c, out=b))") == {(("local", "b"),)}
