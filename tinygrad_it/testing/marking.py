"""Go through someone's gradients in backward order, and name each mistake once.

We see their answers, and not their working. So we keep the few `Account`s of it that fit all the
answers so far. An answer that one of them predicts only follows; any other needs a new slip.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from ..core.graph import ChainRule, Node
from .differences import Array
from .replay import Changes, Gradients, Replay, is_like
from .search import Search, agrees, differences
from .slips import Slip

_MOST_ACCOUNTS = 8


class Account(NamedTuple):
    rule: ChainRule
    known: Gradients  # what they went on with, for each tensor so far
    slips: Mapping[Node, Slip]  # by the answer in which each first showed

    @property
    def changes(self) -> Changes:
        return [change for slip in self.slips.values() for change in slip.changes]


class Mistake(NamedTuple):
    node: Node
    slip: Slip
    right: Array  # for a new slip, given the earlier ones
    differs: Array | None  # where the answer is wrong, if it has the right shape
    steps: list[Node]  # from the nearest answers down to this one
    after: list[Node]  # the earlier mistakes that reach it


@np.errstate(all="ignore")
def mark(replay: Replay, answers: Mapping[Node, Array], rtol: float | None) -> list[Mistake]:
    """The wrong ones among `answers`, which are gradients of nodes of `replay`."""
    return _Marking(replay, answers, rtol).mistakes()


class _Marking:
    def __init__(self, replay: Replay, answers: Mapping[Node, Array], rtol: float | None) -> None:
        self.replay = replay
        self.rtol = max(1e-6, replay.eps**0.6) if rtol is None else rtol
        self.answers = {x: answers[x].astype(float) for x in replay.in_turn if x in answers}
        self.accounts = [Account(rule, {}, {}) for rule in replay.conventions()]
        self.truths = [replay.run(replay.nodes, account.rule, {}) for account in self.accounts]
        if not all(np.isfinite(self.truths[0][node]).all() for node in answers):
            raise ValueError(
                "the true gradient is not finite here, so there is nothing to mark against. "
                "diagnose(loss) says why."
            )
        self.rounding = replay.rounding(replay.nodes, answers, {})
        self.sources: dict[Node, list[Node]] = {}  # of each wrong answer, the slips that are in it

    def mistakes(self) -> list[Mistake]:
        found = [mistake for node in self.answers if (mistake := self._mark(node))]
        slips = self.accounts[0].slips  # later answers may have told where an earlier slip was
        return [mistake._replace(slip=slips.get(mistake.node, mistake.slip)) for mistake in found]

    def _mark(self, node: Node) -> Mistake | None:
        answer, right, rounding = self.answers[node], self.truths[0][node], self.rounding[node]
        is_right = any(agrees(answer, truth[node], self.rtol, rounding) for truth in self.truths)
        if is_right and len(self.accounts) == 1:
            self.accounts = [self._going_on(self.accounts[0], node, answer)]
            return None
        search_from = partial(Search, self.replay, node, answer, tolerance=(self.rtol, rounding))
        searches = [(a, search_from((a.rule, a.known, a.changes))) for a in self.accounts]
        fitting = [pair for pair in searches if pair[1].is_expected()]
        account, search = (fitting or searches)[0]
        after = self._reaching(account, search.nodes)
        if is_right or fitting:
            self.accounts = [self._going_on(a, node, answer) for a, _ in fitting or searches]
            if is_right or not after:  # a right step from right answers may only round otherwise
                return None
            slip, self.sources[node] = Slip("follows", ""), after
        else:
            found = self._slips(node, searches)
            (account, search, slip), self.sources[node] = found[0], [node]
            after = self._reaching(account, search.nodes)
            self.accounts = self._distinct(self._extended(node, found))
            if after and np.shape(search.expected) == np.shape(right):
                right, rounding = search.expected, search.rounding
        differs = None
        if is_like(answer, right):
            differs = differences(answer.reshape(np.shape(right)), right, self.rtol, rounding)
        return Mistake(node, slip, np.asarray(right), differs, search.nodes, after)

    def _reaching(self, account: Account, steps: list[Node]) -> list[Node]:
        """The earlier mistakes that have a part in the gradient at the end of `steps`."""
        found = [x for step in steps[:-1] for x in self.sources.get(step, ())]
        derived = {step for step in steps if step not in account.known}
        for first, slip in account.slips.items():
            ends = (node if i is None else node.parents[i] for (node, i), _ in slip.changes)
            found += [first] * (not derived.isdisjoint(ends))
        return [node for node in self.sources if node in found]

    def _slips(
        self, node: Node, searches: list[tuple[Account, Search]]
    ) -> list[tuple[Account, Search, Slip]]:
        """The plainest slips that give the answer, all of one kind."""
        answer, words = self.answers[node], "No usual slip gives these numbers."
        usable = [pair for pair in searches if pair[1].expected is not None]
        if not np.isfinite(answer).all():
            words, usable = "It is not finite.", []
        elif not answer.any():
            words, usable = "It is all zeros.", []
        for stage in zip(*[search.stages() for _, search in usable], strict=True):
            found = [
                (*pair, slip) for pair, find in zip(usable, stage, strict=True) for slip in find()
            ]
            if found:
                kind = found[0][2].kind
                return [(a, s, s.with_rival(slip)) for a, s, slip in found if slip.kind == kind]
        return [(*pair, Slip("other", words)) for pair in searches]

    def _extended(self, node: Node, found: list[tuple[Account, Search, Slip]]) -> Iterator[Account]:
        """They may have built on the slip, or on the wrong answer alone, or on neither."""
        answer = self.answers[node]
        for account, _, slip in found:
            yield self._going_on(account, node, answer, slip)
        for account, search, slip in found:
            alone = slip._replace(changes=())
            yield self._going_on(account, node, answer, alone)
            mended = self.truths[0][node] if search.expected is None else search.expected
            yield self._going_on(account, node, np.asarray(mended), alone)

    def _going_on(
        self, account: Account, node: Node, g: Array, slip: Slip | None = None
    ) -> Account:
        like = self.replay.values[node]
        g = g.reshape(like.shape) if is_like(g, like) else g
        slips = {**account.slips, node: slip} if slip else account.slips
        return Account(account.rule, {**account.known, node: g.astype(like.dtype)}, slips)

    def _distinct(self, accounts: Iterator[Account]) -> list[Account]:
        """Accounts that predict the same for all the answers to come are as good as one."""
        kept: dict[tuple[str, ...], Account] = {}
        for account in accounts:
            run = self.replay.run(self.replay.nodes, account.rule, account.known, account.changes)
            to_come = [run[x] for x in self.answers if x in run and x not in account.known]
            marks = (
                f"{np.shape(g)} {np.ravel(g) @ np.cos(np.arange(g.size)):.4g}" for g in to_come
            )
            kept.setdefault(tuple(marks), account)
            if len(kept) == _MOST_ACCOUNTS:
                break
        return list(kept.values())
