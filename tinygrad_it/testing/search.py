"""Which slip turns the right gradient into a wrong one? Put each into the pass, and compare."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import combinations, islice

import numpy as np

from ..arraylike.indexing import getitem
from ..core.graph import ChainRule, Node, unbroadcast
from ..core.table import Family, Value
from ..explanations.walks import is_bundle
from .differences import Array
from .factors import is_varied, round_factors, scaled, scaled_by, scaling
from .replay import Changes, Gradients, Replay, Site, is_like
from .slips import Slip, Step, overwritten_at_once, overwritten_in_turn, rearrangements

_WORK = 3_000  # steps times the places tried: a long pass is searched only at its two ends
_MOST_NEARBY, _MOST_PAIRED, _LONGEST_SKIP = 6, 12, 6
_WHY_LOST = "Did = overwrite the others, or were they taken as constants?"
_CLOSER = 50  # a slip must come this many times closer to the answer than the right gradient does


class Search:
    """The ways to get `answer` for `node`, from `known` gradients and after earlier `changes`."""

    def __init__(
        self,
        replay: Replay,
        node: Node,
        answer: Array,
        start: tuple[ChainRule, Gradients, Changes],
        tolerance: tuple[float, Array],
    ) -> None:
        self.replay, self.node, self.answer = replay, node, answer
        self.rule, self.known, self.changes = start
        self.rtol, self._rounding = tolerance
        self.nodes = replay.between(node, self.known)
        self.gradients = replay.run(self.nodes, *start)
        self.expected: Value = self.gradients.get(node)  # None if their shapes do not allow it

    @cached_property
    def rounding(self) -> Array:
        own = self.replay.rounding(self.nodes, [self.node], self.known, self.changes)[self.node]
        return own + self._rounding if own.shape == self._rounding.shape else own

    def is_expected(self) -> bool:
        return self.expected is not None and self._is_right(self.answer)

    def _is_right(self, answer: Array) -> bool:
        return agrees(answer, self.expected, self.rtol, self.rounding)

    def stages(self) -> list[Callable[[], Iterable[Slip]]]:
        """Searches for slips that give the answer. Where several would, the plainest come first."""
        return [
            partial(self._scalings, lambda c, _: c == -1, of_all=True),
            self._layouts,
            lambda: self._fitting(self._repeats_dropped()),
            lambda: self._fitting(self._paths_left_out()),
            partial(self._scalings, lambda c, _: c in self._round_factors, of_all=True),
            partial(self._scalings, lambda c, _: c == -1),
            lambda: (slip for slip, value in self._tried if self._fits(value)),
            partial(self._scalings, lambda c, _: c in self._round_factors),
            partial(self._scalings, lambda _, part: is_varied(part)),
            self._scaled_slips,
            self._unsummed,
        ]

    def _with(self, changes: Changes) -> Array | None:
        gradients = self.replay.run(self.nodes, self.rule, self.known, [*self.changes, *changes])
        return gradients.get(self.node)

    def _is_comparable(self, value: Array | None) -> bool:
        return value is not None and is_like(value, self.answer)

    def _fits(self, value: Array | None) -> bool:
        if value is None or not self._is_comparable(value):
            return False
        answer = self.answer.reshape(np.shape(value))
        rounding = self.rounding if self.rounding.shape == answer.shape else self.rounding.max()
        gap = abs(answer - value)
        if not np.all(gap <= self.rtol * (abs(answer) + abs(answer).mean()) + rounding):
            return False
        if np.shape(self.expected) != answer.shape:
            return True
        return bool(gap.max() * _CLOSER < abs(answer - self.expected).max())

    def _fitting(self, slips: Iterable[Slip]) -> Iterator[Slip]:
        return (slip for slip in slips if self._fits(self._with(slip.changes)))

    # Where a slip can be

    @cached_property
    def _derived(self) -> list[Node]:
        """The nodes whose gradients were worked out on the way, nearest first."""
        return [x for x in self.nodes[::-1] if x not in self.known and not _is_a_tuple(x)]

    @cached_property
    def _places(self) -> list[Node]:
        half = max(_WORK // len(self.nodes) // 2, 3)
        return list(dict.fromkeys(self._derived[:half] + self._derived[-half:][::-1]))

    def _uses(self, node: Node) -> list[tuple[Node, int]]:
        uses = self.replay.uses[node]
        return list(dict.fromkeys(uses[:4] + uses[-4:]))

    @property
    def _wholes(self) -> list[Site]:
        return [(node, None) for node in self._places]

    @property
    def _paths(self) -> list[Site]:
        forks = [node for node in self._places if len(self.replay.uses[node]) > 1]
        return [use for node in forks for use in self._uses(node)]

    # Signs and factors

    @cached_property
    def _round_factors(self) -> list[float]:
        return round_factors(self.replay.nodes)

    def _factor(self, part: Array, target: Array) -> float:
        """The best `c` for `c * part == target`, made round if it nearly is."""
        part, target = np.ravel(part).astype(float), np.ravel(target)
        c = float(part @ target / (part @ part))
        doubt = 4 * self.rtol + np.linalg.norm(self.rounding) / np.linalg.norm(part) / 4
        near = (r for r in self._round_factors if abs(c - r) <= doubt * abs(r))
        return next(near, c)

    def _scalings(
        self, is_credible: Callable[[float, Array], bool], of_all: bool = False
    ) -> Iterator[Slip]:
        """A gradient is linear in each share, so one pass without the share gives its factor."""
        for sites, rest in self._rests:
            if (is_all := not np.any(rest)) or not of_all:
                part = self.expected - rest
                part = np.where(abs(part) > self.rounding, part, 0)
                c = self._factor(part, self.answer.ravel() - np.ravel(rest))
                if abs(c) > 1e-9 and is_credible(c, part):
                    yield from self._fitting([scaling(sites, c, is_all)])

    @cached_property
    def _rests(self) -> list[tuple[list[Site], Array]]:
        """The parts that might be scaled, each with what is left of the gradient without it."""
        if not self._is_comparable(self.expected):
            return []
        parts = [[site] for site in self._wholes + self._paths]
        given = [x for x in self.nodes if x in self.known and len(x.parents) > 1]
        parts += [[(x, slot) for slot in range(len(x.parents))] for x in given[-_MOST_PAIRED:]]
        rests = [(sites, self._with(scaled(sites, 0))) for sites in parts]
        shape = np.shape(self.expected)
        return [(sites, x) for sites, x in rests if x is not None and np.shape(x) == shape]

    def _scaled_slips(self) -> Iterator[Slip]:
        """Two slips at once, of which one is a sign or a factor."""
        layouts = [(slip, self._with(slip.changes)) for slip in self._rearrangements([self.node])]
        paths = [(slip, self._with(slip.changes)) for slip in self._paths_left_out()]
        for slip, value in layouts + paths + self._tried:
            if value is not None and self._is_comparable(value) and is_varied(value, 4):
                c = self._factor(value, self.answer)
                if self._fits(c * value):
                    words = f"{slip.words} Besides, it {scaled_by(c)}"
                    for change in scaled(self._wholes, c):
                        both = slip._replace(words=words, changes=[*slip.changes, change])
                        yield from self._fitting([both])

    def with_rival(self, slip: Slip) -> Slip:
        """Say so if a plain factor gives the same numbers."""
        if slip.changes and slip.kind not in ("sign", "factor"):
            for rival in self._scalings(lambda c, _: c in self._round_factors, of_all=True):
                words = f"{slip.words} Or, since the numbers cannot tell: {rival.words}"
                return slip._replace(words=words)
        return slip

    # Shapes

    def _rearrangements(self, nodes: Iterable[Node]) -> Iterator[Slip]:
        for node in nodes:
            yield from rearrangements(node, np.shape(self.replay.values[node]))

    def _layouts(self) -> Iterator[Slip]:
        answer, shape = self.answer, np.shape(self.expected)
        is_reshaped = answer.shape != shape and answer.size == np.size(self.expected)
        if not (is_reshaped and self._is_right(answer.reshape(shape))):
            yield from self._fitting(self._rearrangements([self.node]))
        elif not self._is_comparable(self.expected):
            yield Slip("other", "The numbers are right, but were not reshaped to fit.")
        elif answer.shape == shape[::-1]:
            yield Slip("transposed", "A row and a column have changed places.")
        else:
            yield Slip("broadcast", "The numbers are right, but not the axes: see keepdims.")

    def _unsummed(self) -> Iterator[Slip]:
        answer, expected = self.answer, np.asarray(self.expected, float)
        if answer.shape == expected.shape:
            return
        is_right = partial(agrees, right=expected, rtol=self.rtol, rounding=self.rounding)
        if _broadcasts(expected.shape, answer.shape) and is_right(unbroadcast(answer, expected)):
            yield Slip("broadcast", "It is right once it is summed down to the tensor's shape.")
        if _broadcasts(answer.shape, expected.shape) and is_right(answer + 0 * expected):
            yield Slip("broadcast", "It is right once it is spread over the tensor's shape.")

    # Paths

    def _paths_left_out(self) -> Iterator[Slip]:
        def without(sites: Iterable[Site], words: str, **about: Node) -> Slip:
            return Slip("missing path", words, scaled(sites, 0), about)

        paths = [(use, slot) for use, slot in self._paths if slot is not None]
        for use, slot in paths:
            x = use.parents[slot]
            words = f"{{x}} is used {_n_times(len(self.replay.uses[x]))}, and "
            yield without([(use, slot)], words + "the share from {out} is missing.", x=x, out=use)
        for use, slot in paths:
            x = use.parents[slot]
            if len(uses := self.replay.uses[x]) > 2:
                words = f"{{x}} is used {len(uses)} times, and only the share from {{out}} is "
                others = (site for site in uses if site != (use, slot))
                yield without(others, words + f"counted. {_WHY_LOST}", x=x, out=use)
        for a, b in combinations(paths[:_MOST_PAIRED], 2):
            words = "Two shares are missing: from {out} to {x}, and from {other} to {meant}."
            ends = {"x": a[0].parents[a[1]], "meant": b[0].parents[b[1]]}
            yield without([a, b], words, out=a[0], other=b[0], **ends)

    # Single steps

    @cached_property
    def _tried(self) -> list[tuple[Slip, Array | None]]:
        tried = ((slip, self._with(slip.changes)) for slip in self._in_steps())
        return [(slip, value) for slip, value in tried if self._is_comparable(value)]

    def _repeats_dropped(self) -> Iterator[Slip]:
        for x in self._places:
            reads = [use for use, _ in self.replay.uses[x] if use.primitive is getitem]
            yield from map(overwritten_at_once, reads[:_MOST_PAIRED])
            if len(reads) == len(self.replay.uses[x]) > 1:
                yield from overwritten_in_turn(x, [(use, self.gradients[use]) for use in reads])

    def _in_steps(self) -> Iterator[Slip]:
        for x in self._places:
            for use, slot in self._uses(x):
                if not is_bundle(use):
                    yield from Step(use, slot, self._nearby(use)).slips()
        yield from self._rearrangements(self._places[1:])
        yield from self._skips()
        yield from self._habits()

    def _nearby(self, node: Node) -> list[tuple[Node, Value]]:
        values = {x: value for x, value in self.replay.values.items() if not _is_a_tuple(x)}
        nearest = sorted(values, key=lambda x: x not in node.parents and abs(x.order - node.order))
        found: list[Node] = []
        for shape in dict.fromkeys(np.shape(x) for x in (node.value, *node.inputs)):
            found += islice((x for x in nearest if np.shape(values[x]) == shape), _MOST_NEARBY)
        return [(x, values[x]) for x in found]

    def _skips(self) -> Iterator[Slip]:
        """A function that was written out in several operations, and passed over as a whole."""
        words = "The derivative of {out} in {x} is missing: the gradient was passed on unchanged."
        for x in self._places:
            for first, slot in self._uses(x):
                out = first
                for _ in range(_LONGEST_SKIP):
                    if not out.primitive or out.primitive.family is not Family.ELEMENTWISE:
                        break
                    change = partial(lambda theirs, g, share: theirs, self.gradients[out])
                    about = {"x": x, "out": out}
                    for site in ((first, slot), (x, None)):
                        yield Slip("local derivative", words, [(site, change)], about)
                    if out in self.known or not self.replay.uses[out]:
                        break
                    out = self.replay.uses[out][0][0]

    def _habits(self) -> Iterator[Slip]:
        """One slip at every operation of a kind, as in a loop or a function that is used twice."""
        alike = defaultdict(list)
        for x in self._derived:
            for use, slot in self.replay.uses[x]:
                if not is_bundle(use):
                    alike[use.primitive, slot, np.shape(use.value)[:1]].append((use, slot))
        for sites in (sites for sites in alike.values() if len(sites) > 1):
            steps = [Step(use, slot, _own_values(use, slot)) for use, slot in sites]
            for slips in zip(*map(Step.slips, steps), strict=False):
                if len({slip.words for slip in slips}) == 1:
                    words = f"{slips[0].words} The same goes for {len(sites) - 1} more like it."
                    changes = [change for slip in slips for change in slip.changes]
                    yield slips[0]._replace(words=words, changes=changes)


def agrees(answer: Array, right: Value, rtol: float, rounding: Array) -> bool:
    """Whether it has the right numbers and shape. Leading axes of length 1 may be left off."""
    shape = np.shape(right)
    if (1,) * (len(shape) - answer.ndim) + answer.shape != shape:
        return False
    return not differences(answer, right, rtol, rounding).any()


def differences(answer: Array, right: Value, rtol: float, rounding: Array) -> Array:
    return np.asarray(~(abs(answer - right) <= rtol * abs(right) + rounding))


def _is_a_tuple(node: Node) -> bool:
    return isinstance(node.value, tuple)


def _own_values(node: Node, slot: int) -> list[tuple[Node, Value]]:
    return [(node.parents[slot], node.inputs[slot]), (node, node.value)]


def _n_times(n: int) -> str:
    return "twice" if n == 2 else f"{n} times"


def _broadcasts(small: tuple[int, ...], large: tuple[int, ...]) -> bool:
    pairs = zip(small[::-1], large[::-1], strict=False)
    return len(small) <= len(large) and all(n in (1, m) for n, m in pairs)
