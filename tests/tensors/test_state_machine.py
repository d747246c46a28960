"""Forward passes, backward passes, updates and edits in any order, beside plain NumPy."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule
from numpy.testing import assert_allclose

import nn
import tinygrad_it as ti

WHICH, PLACES = st.integers(0, 1), st.integers(0, 2)
NUMBERS = st.sampled_from([-1.5, -0.25, 0.5, 2.0])
RATE = 0.125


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
        self.grads, self.used, self.versions = [None, None], [False, False], [0, 0]
        self.params = [ti.Tensor(row, requires_grad=True) for row in self.values]
        self.views = [w[::-1] for w in self.params]
        self.seen = {}
        self.optimizers = [nn.SGD([w], lr=RATE) for w in self.params]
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
        try:
            a.tensor.backward(self.array, retain_graph=retain)
        except RuntimeError as error:  # allowed only for a graph both used and out of date
            assert "retain_graph" in str(error)
            assert any(
                old.differentiated and any(self.versions[i] != seen for i, seen in old.uses)
                for old in a.history
            )
            return
        for old in a.history:
            old.differentiated |= not retain
        for i in {i for i, _ in a.uses}:
            earlier = 0 if self.grads[i] is None or self.used[i] else self.grads[i]
            self.grads[i], self.used[i] = earlier + self.array @ a.jacobian[:, i], False

    @rule(i=WHICH)
    def step(self, i):
        self.optimizers[i].step()
        if self.grads[i] is not None:
            self.values[i] -= RATE * self.grads[i]
            self.used[i] = True
            self.versions[i] += 1

    @rule(i=WHICH, how=st.sampled_from(["zero_grad", "zero", "halve"]))
    def edit_gradient(self, i, how):
        if how == "zero_grad":
            self.optimizers[i].zero_grad()
            self.grads[i] = None
        elif how == "zero":
            self.params[i].grad, self.grads[i], self.used[i] = 0, np.zeros(3), False
        elif self.grads[i] is not None:
            self.params[i].grad *= 0.5
            self.grads[i] = self.grads[i] * 0.5

    # Edits

    @rule(i=WHICH, k=PLACES, x=NUMBERS, how=st.integers(0, 5))
    def edit_parameter(self, i, k, x, how):
        w, change = self.params[i], x * np.eye(3)[k]
        if how == 0:
            w.data[k] += x
        elif how == 1:
            w.data = w.numpy() + change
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
TestTraining.settings = settings(stateful_step_count=50)
