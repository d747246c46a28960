import json
import subprocess
import sys

import cs231n
import numpy as np
import pytest
from exercises import ninja, xor

import nn
import tinygrad_it as ti
from benchmarks import planted
from tinygrad_it.testing import grade

both_precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def mistakes(report):
    return {x.name: x.kind for x in report.findings if x.kind != "follows"}


def leaves(*shapes, dtype=float):
    rng = np.random.default_rng(0)
    return [ti.Tensor(rng.normal(size=shape).astype(dtype), True) for shape in shapes]


@both_precisions
def test_right_answers_pass_even_where_they_are_nothing_but_rounding(dtype):
    report = ninja(dtype)  # the gradients of b1 and logit_maxes cancel to zero
    assert report.passed and report and report.marks == report.total == 26
    assert xor(dtype).passed


@both_precisions
def test_six_slips_cost_six_marks(dtype):
    report = ninja(
        dtype,
        logprobs="-hot",
        counts="counts_sum_inv * dprobs",
        W2="dlogits.T @ h",
        hpreact="(1 - hpreact**2) * dh",
        bndiff2="np.ones_like(bndiff2) * dbnvar / n",
        C="assigned(C, Xb, demb)",
    )
    assert list(mistakes(report).items()) == [
        ("logprobs", "factor"),
        ("counts", "missing path"),
        ("W2", "transposed"),
        ("hpreact", "local derivative"),
        ("bndiff2", "factor"),
        ("C", "accumulation"),
    ]
    assert report.marks == 20 and not report
    for words in ("Is a 1/32 missing?", "31 and 32", "∂loss/∂W2 = hᵀ·∂loss/∂logits", "np.add.at"):
        assert words in " ".join(str(report).split())


def test_a_wrong_shape_that_broadcasts_on_costs_one_mark():
    report = ninja(np.float32, counts_sum_inv="counts * dprobs", bnmeani="-dbndiff")
    assert mistakes(report) == {"counts_sum_inv": "broadcast", "bnmeani": "broadcast"}


@both_precisions
def test_a_slip_in_a_step_that_was_not_handed_in_costs_one_mark(dtype):
    report = xor(dtype, _out="y - p", _hidden="np.outer(d_out, W2)")
    kinds = [(x.name, x.kind) for x in report.findings]
    assert kinds == [
        ("b2", "sign"),
        ("W2", "follows"),
        ("b1", "local derivative"),
        ("W1", "follows"),
    ]
    assert report.findings[-1].follows == ("b2", "b1")


def test_two_slips_in_one_line():
    (finding,) = xor(float, W1="-d_hidden.T @ X").findings
    assert finding.kind == "transposed" and "wrong sign" in finding.message


def test_batchnorm_with_its_statistics_taken_as_constants():
    report = ninja(np.float32, only=["hpreact", "hprebn"], hprebn="bnvar_inv * dbnraw")
    assert mistakes(report) == {"hprebn": "missing path"}


@both_precisions
@pytest.mark.parametrize(
    "slip, kind", [(None, None), ("=", "accumulation"), ("flipped", "transposed")]
)
def test_a_convolution(slip, kind, dtype):
    conv, (x, g) = (
        nn.Conv2d(2, 2, 3, padding=1, rng=0, dtype=dtype),
        leaves(*[(2, 2, 4, 4)] * 2, dtype=dtype),
    )
    tensors = x, conv.weight, conv.bias
    answers = cs231n.conv_backward(g.numpy(), *[t.numpy() for t in tensors], slip)
    report = grade((conv(x) * g.numpy()).sum(), dict(zip(tensors, answers, strict=True)))
    assert mistakes(report) == ({"x": kind} if kind else {})


@pytest.mark.parametrize(
    "slip, kind", [(None, None), ("no slope", "local derivative"), ("=", "missing path")]
)
def test_one_slip_at_every_turn_of_a_loop(slip, kind):
    W, start = leaves((3, 3), (2, 3))
    states = [start]
    for _ in range(12):
        states.append(np.tanh(states[-1] @ W))
    g, dW = np.ones((2, 3)), 0
    for before, after in zip(states[-2::-1], states[:0:-1], strict=True):
        d = g if slip == "no slope" else g * (1 - after.numpy() ** 2)
        dW = (0 if slip == "=" else dW) + before.numpy().T @ d
        g = d @ W.numpy().T
    report = grade(states[-1].sum(), {W: dW, start: g})
    assert list(mistakes(report).values()) == [kind] * bool(kind)


def test_assignment_in_a_loop_over_indices():
    (table,) = leaves((3, 2))
    loss = sum((table[i] ** 2).sum() * k for k, i in enumerate([0, 2, 0, 1], 1))
    answer = 2 * table.numpy() * [[3], [4], [2]]
    assert mistakes(grade(loss, {table: answer})) == {"table": "accumulation"}


def test_single_numbers():
    a, b = ti.Tensor(2.0, True), ti.Tensor(-0.7, True)
    loss, slope = np.tanh(a * b + a), 1 - np.tanh(0.6) ** 2
    assert grade(loss, {a: slope * 0.3, b: slope * 2}).passed
    assert mistakes(grade(loss, {a: slope * -0.7})) == {"a": "missing path"}
    assert list(mistakes(grade(loss, {a: 0.3, b: 2})).values()) == ["local derivative"]
    assert mistakes(grade(loss, {b: 0.1234})) == {"b": "other"}  # some factor always fits
    assert grade(loss, {b: 1.423}, rtol=1e-3).passed and not grade(loss, {b: 1.423}).passed


@pytest.mark.parametrize(
    "relu", [ti.relu, lambda x: np.maximum(0, x), lambda x: np.where(x > 0, x, 0)]
)
def test_either_side_of_a_kink_is_right(relu):
    x = ti.Tensor([-1.0, 0.0, 2.0], True)
    loss = relu(x).sum()
    assert [grade(loss, {x: [0, at, 1]}).passed for at in (0, 1, 2)] == [True, True, False]


def test_either_winner_of_a_tie_is_right_but_not_both():
    x = ti.Tensor([[3.0, 3.0, 1.0]], True)
    answers = [1, 0, 0], [0, 1, 0], [0.5, 0.5, 0], [1, 1, 0]
    assert [grade(x.max(1).sum(), {x: [g]}).passed for g in answers] == [True, True, True, False]


def test_a_confident_float32_classifier_and_a_model_whose_grads_stay():
    y, model = np.arange(3), nn.Linear(3, 3, dtype=np.float32)
    model.load_state_dict({"weight": 12 * np.eye(3), "bias": [0.1, 0.2, 0.3]})
    logits = model(np.eye(3))
    d = (cs231n.probabilities(logits.numpy()) - np.eye(3, dtype=np.float32)) / 3
    loss = nn.cross_entropy(logits, y)
    assert grade(loss, {logits: d, model.weight: d.T, model.bias: d.sum(0)}).passed
    assert mistakes(grade(loss, {model.weight: -d.T})) == {"weight": "sign"}
    assert model.weight.grad is None and logits.grad is None


def test_unselected_nans_scan_and_tensors_as_answers():
    x = ti.Tensor([-4.0, 4.0, 9.0], True)
    with np.errstate(invalid="ignore"):
        loss = np.where(x > 1, np.sqrt(x), 2 * x).sum()
    assert grade(loss, {x: [2, 1 / 4, 1 / 6]}).passed
    total = ti.scan(lambda carry, item: (carry + item**2, carry), 0.0, x)[0]
    assert grade(total, {x: 2 * x}).passed
    assert mistakes(grade(total, {x: x})) == {"x": "factor"}


def test_answers_that_are_missing_misshapen_or_not_finite():
    a, b, c, d, e = leaves(*[3] * 5)
    loss = (a + b + c + d + e).sum()
    report = grade(loss, {a: None, b: [np.nan, 1, 1], c: np.ones((1, 3)), d: np.ones(7), e: 1})
    assert mistakes(report) == dict.fromkeys("abd", "other") | dict.fromkeys("ce", "broadcast")
    found = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert (found["passed"], found["marks"], found["total"]) == (False, 0, 5)
    assert [x["tensor"] for x in found["findings"]] == [x.name for x in report.findings]
    assert {x.name: x.tensor for x in report.findings}["a"] is a


def test_bad_arguments_say_what_to_do():
    w, other = leaves((2, 2), (2, 2))
    loss, constant = (w**2).sum(), ti.Tensor(1.0)
    for arguments, error, words in [
        ((loss.item(), {w: 1}), TypeError, "needs a Tensor"),
        ((loss, {"w": 1}), TypeError, "Tensors themselves"),
        ((loss, {}), ValueError, "no gradients"),
        ((loss, {w: "2w"}), TypeError, "real numbers"),
        ((w**2, {w: 1}), ValueError, "scalar loss"),
        ((loss.detach(), {w: 1}), ValueError, "detach"),
        ((loss, {other: np.ones((2, 2))}), ValueError, "not computed from other"),
        ((loss, {constant: 1}), ValueError, "requires_grad=True"),
        ((np.sqrt(w - w.numpy()).sum(), {w: 1}), ValueError, "not finite"),
    ]:
        with pytest.raises(error, match=words):
            grade(*arguments)


def test_it_needs_no_hypothesis():
    code = "import sys; sys.modules['hypothesis'] = None; import tinygrad_it as ti\n"
    code += "w = ti.Tensor(3.0, True); assert ti.testing.grade(w * w, {w: -6}).findings"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("kind", [None, *planted.KINDS])
def test_slips_planted_in_random_programs(kind):
    kinds = [kind] * bool(kind)
    tries = (planted.try_grade(seed, kinds, sparse=seed % 3 == 0) for seed in range(41, 1000))
    made = (named for named in tries if named is not None)
    assert [planted.outcome(kinds, next(made)) for _ in range(6)] == ["exact"] * 6
