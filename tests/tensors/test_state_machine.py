"""Forward passes, backward passes, updates and edits in any order, beside plain NumPy."""

import contextlib
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule
from numpy.testing import assert_allclose

import nn
import tinygrad_it as ti
from tinygrad_it.tensors.gradients import gradient_of

WHICH, PLACES = st.integers(0, 1), st.integers(0, 2)
NUMBERS = st.sampled_from([-1.5, -0.25, 0.5, 2.0])
RATE = 0.125
HELD = [[0], [0, 1], [1, 0]]  # the parameters of each optimizer
OPTIMIZERS = st.integers(0, len(HELD) - 1)


@contextlib.contextmanager
def interrupted_at(line):
    """Ctrl-C, at so many lines of Python into the block."""
    lines = itertools.count()

    def trace(frame, event, _):
        is_inside = frame.f_code.co_name not in ("step", "__exit__", "interrupted_at")
        if event == "line" and is_inside and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    previous = sys.gettrace()
    with contextlib.suppress(KeyboardInterrupt):
        sys.settrace(trace)
        try:
            yield
        finally:
            sys.settrace(previous)


class Result:
    """A Tensor, with the value and the Jacobian in both parameters that it should have."""

    def __init__(self, tensor, value, jacobian, parents=(), uses=()):
        self.tensor, self.value, self.jacobian = tensor, value, jacobian
        self.history = {self}.union(*[parent.history for parent in parents])
        self.uses = set(uses).union(*[parent.uses for parent in parents])  # (parameter, version)
        self.differentiated = False


class Training(RuleBasedStateMachine):
    results = Bundle("results")

    def __init__(self):
        super().__init__()
        self.values = np.array([[0.5, -1.0, 0.25], [1.5, 0.75, -0.5]])
        self.grads, self.versions = [None, None], [0, 0]
        self.used_by, self.edited = [set(), set()], [False, False]
        self.velocities = np.zeros((len(HELD), 2, 3))
        self.held_gradients = {}
        self.params = [ti.Tensor(row, requires_grad=True) for row in self.values]
        self.views = [w[::-1] for w in self.params]
        self.seen = {}
        self.optimizers = [nn.SGD([self.params[i] for i in held], RATE, 0.5) for held in HELD]
        self.array, self.index, self.live = np.array([1.0, 2, 3]), np.array([0, 0, 2]), {}

    # Forward

    @rule(target=results, i=WHICH, through_view=st.booleans())
    def read(self, i, through_view):
        jacobian = np.zeros((3, 2, 3))
        jacobian[:, i] = np.diag(self.array)
        w = self.views[i][::-1] if through_view else self.params[i]
        uses = [(i, self.versions[i])]
        result = Result(w * self.array, self.values[i] * self.array, jacobian, uses=uses)
        if through_view:  # it is a result too, shared by every pass that saw this value
            view = self.seen.setdefault(self.views[i].node.order, Result(None, 0, 0, uses=uses))
            result.history.add(view)
        return result

    @rule(target=results, a=results, b=results)
    def combine(self, a, b):
        value = np.sin(a.value * b.value)
        inner = a.jacobian.T * b.value + b.jacobian.T * a.value
        jacobian = (inner * np.cos(a.value * b.value)).T
        return Result(np.sin(a.tensor * b.tensor), value, jacobian, (a, b))

    @rule(target=results, a=results)
    def pick(self, a):
        return Result(a.tensor[self.index], a.value[self.index], a.jacobian[self.index], (a,))

    @rule(target=results, a=results, b=results, k=PLACES)
    def assign(self, a, b, k):
        tensor, value, jacobian = a.tensor.copy(), a.value.copy(), a.jacobian.copy()
        tensor[k], value[k], jacobian[k] = b.tensor[0], b.value[0], b.jacobian[0]
        return Result(tensor, value, jacobian, (a, b))

    # Backward

    @rule(a=results, retain=st.booleans())
    def backward(self, a, retain):
        may_be_released = any(  # only a graph that is both used and out of date
            old.differentiated and any(self.versions[i] != seen for i, seen in old.uses)
            for old in a.history
        )
        before = list(map(gradient_of, self.params))
        try:
            a.tensor.backward(self.array, retain_graph=retain)
        except RuntimeError as error:
            assert "retain_graph" in str(error) and may_be_released
            return
        for old in a.history:
            old.differentiated |= not retain
        for i in {i for i, _ in a.uses}:
            gradient = self.array @ a.jacobian[:, i]
            is_untouched = gradient_of(self.params[i]) is before[i]
            if not (may_be_released and is_untouched and not gradient.any()):  # zeros stop there
                self.add(i, gradient)

    def add(self, i, gradient):
        earlier = 0 if self.grads[i] is None or self.used_by[i] else self.grads[i]
        self.replace(i, earlier + gradient)

    def replace(self, i, gradient):
        self.grads[i], self.used_by[i], self.edited[i] = gradient, set(), False
        self.held_gradients.pop(i, None)

    @rule(i=WHICH)
    def backward_in_threads(self, i):
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda _: self.params[i].sum().backward(), range(6)))
        self.add(i, np.full(3, 6.0))

    def due(self, candidates, is_used):
        present = [i for i in candidates if self.grads[i] is not None]
        unused = [i for i in present if not is_used(i)]
        return unused if not all(self.edited[i] for i in unused) else present

    @rule(k=OPTIMIZERS, line=st.none() | st.integers(0, 90))
    def step(self, k, line):
        due = self.due(HELD[k], lambda i: k in self.used_by[i])
        before = [w.numpy() for w in self.params]
        velocities = {i: 0.5 * self.velocities[k, i] + self.grads[i] for i in due}
        if not any(abs(velocity).max() > 1e-6 for velocity in velocities.values()):
            line = None  # there would be no telling whether it had moved
        with interrupted_at(line):
            self.optimizers[k].step()
        if line is not None and np.array_equal(before, [w.numpy() for w in self.params]):
            return
        for i in due:
            self.velocities[k, i] = velocities[i]
            self.values[i] -= RATE * velocities[i]
            self.used_by[i].add(k)
            self.edited[i] = False
            self.versions[i] += 1
        for i in range(2):
            self.look(i)

    @rule()
    def clip(self):
        holders = [{k for k, held in enumerate(HELD) if i in held} for i in range(2)]
        new = [i for i in range(2) if self.grads[i] is not None and not self.used_by[i]]
        begun = {k for i in new for k in holders[i] if not self.edited[i]}
        due = self.due(range(2), lambda i: self.used_by[i] == holders[i] or self.used_by[i] & begun)
        norm = np.sqrt(sum((self.grads[i] ** 2).sum() for i in due))
        assert_allclose(nn.clip_grad_norm(self.params, 0.5), norm, 1e-9, 1e-9)
        for i in due:
            self.grads[i] = self.grads[i] * min(0.5 / (norm + 1e-6), 1)
            self.held_gradients.pop(i, None)

    @rule(k=OPTIMIZERS)
    def zero_grad(self, k):
        self.optimizers[k].zero_grad()
        for i in HELD[k]:
            self.replace(i, None)

    @rule(i=WHICH, x=NUMBERS)
    def assign_gradient(self, i, x):
        self.params[i].grad = x
        self.replace(i, np.full(3, x))

    @rule(i=WHICH)
    def hold_gradient(self, i):
        if self.grads[i] is not None:
            self.held_gradients[i] = self.params[i].grad

    @rule(i=WHICH, x=NUMBERS, how=st.integers(0, 5))
    def edit_gradient(self, i, x, how):
        w = self.params[i]
        if self.grads[i] is None:
            return
        if how == 0:
            w.grad += x
        elif how == 1:
            w.grad[...] += x
        elif how == 2:
            np.add(w.grad, x, out=w.grad)
        elif how == 3:
            w.grad.flat = w.grad + x
        elif how == 4:
            self.held_gradients.get(i, w.grad)[:] += x
        else:  # the numbers that it has already
            w.grad[:], x = w.grad.tolist(), 0
        self.grads[i] = self.grads[i] + x
        self.edited[i] |= bool(self.used_by[i])
        self.used_by[i] = set()

    # Edits

    @rule(i=WHICH, k=PLACES, x=NUMBERS, how=st.integers(0, 5))
    def edit_parameter(self, i, k, x, how):
        w, change = self.params[i], x * np.eye(3)[k]
        if how == 0:
            w.data[k] += x
        elif how == 1:
            w.data = w.numpy() + change
            if (old := self.live.pop(i, None)) is not None:  # it keeps its numbers, read-only
                assert_allclose(old, self.values[i], 1e-9, 1e-9)
                assert not old.flags.writeable
        elif how == 2:
            self.live.setdefault(i, w.data)[k] += x
        elif how == 3:
            self.views[i].data[2 - k] += x
        else:
            with ti.no_grad():
                if how == 4:
                    w += change
                else:
                    w[k] += x
        self.values[i] += change
        self.versions[i] += 1

    @rule(k=PLACES, x=NUMBERS, place=PLACES)
    def edit_inputs(self, k, x, place):
        self.array[k], self.index[k] = x, place

    @rule()
    def let_go_of_live_arrays(self):
        self.live.clear()

    @rule(i=WHICH)
    def look(self, i):
        """A rule and not an invariant, because reading a value takes pending edits in."""
        assert_allclose(self.views[i].numpy()[::-1], self.values[i], 1e-9, 1e-9)
        assert_allclose(self.live.get(i, self.params[i].numpy()), self.values[i], 1e-9, 1e-9)

    @rule(a=results)
    def results_keep_their_values(self, a):
        assert_allclose(a.tensor.numpy(), a.value, 1e-9, 1e-9)

    @invariant()
    def gradients_agree(self):
        for w, expected in zip(self.params, self.grads, strict=True):
            assert (w.grad is None) == (expected is None)
            if expected is not None:
                assert_allclose(w.grad, expected, 1e-9, 1e-9)

    def teardown(self):
        for i in range(2):
            self.look(i)


TestTraining = Training.TestCase
TestTraining.settings = settings(max_examples=5 * settings().max_examples, stateful_step_count=50)
