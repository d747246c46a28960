"""PyTorch's spellings mean what they do there, or say what to write."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_it as ti
from tinygrad_it.trees import flatten

X = np.random.default_rng(0).uniform(1, 2, (2, 5, 5))
SAME = {
    "t.sum(dim=1, keepdim=True)": "t.sum(1, keepdims=True)",
    "t.mean(dim=(0, 2))": "t.mean((0, 2))",
    "t.cumsum(dim=1)": "t.cumsum(1)",
    "t * t.argmax(dim=2, keepdim=True)": "t * t.argmax(2, keepdims=True)",
    "t.view(-1, 5)": "t.reshape(-1, 5)",
    "t.view((10, 5)).clone().contiguous()": "t.reshape(10, 5)",
    "t.pow(2).log10()": "np.log10(t**2)",
    "t.bmm(t)": "t @ t",
    "t.clamp(max=1.5)": "np.minimum(t, 1.5)",
    "t.unsqueeze(-1)": "t[..., None]",
    "t.permute(2, 0, 1)": "t.transpose(2, 0, 1)",
    "t.flatten(1)": "t.reshape(2, 25)",
    "t.masked_fill(t[0] > 1.5, -9)": "np.where(t[0] > 1.5, -9, t)",
    "t.softmax(1)": "ti.softmax(t, 1)",
    "t.log_softmax(dim=-1)": "ti.log_softmax(t)",
    "t.chunk(4, dim=1)": "t[:, :2], t[:, 2:4], t[:, 4:]",
    "t.split([1, 4], -1)": "t[..., :1], t[..., 1:]",
    "t[0].t().contiguous().cpu().to('cpu').div(2).view_as(t[1].flatten())": "t[0].T.ravel() / 2",
    "t.gather(1, t[:1, :2, :3].long() * 4)": "t[:1, [4, 4], :3]",
    "t.topk(2, dim=1).values": "np.sort(t, 1)[:, :2:-1]",
    "t[..., :3] * t.topk(3).indices": "t[..., :3] * np.argsort(-t)[..., :3]",
    "t.unbind(-3)": "t[0], t[1]",
    "t + t.new_zeros(5, 1).fill_(t.nelement())": "t + 50",
    "t * t.equal(t.float()) + t.equal(t.clone())": "t * 0 + 1",
    "t * t.numel() * t.dim()": "t * 150",
}


def results(code, t):
    parts = flatten(eval(code, {"t": t, "np": np, "ti": ti}))[0]
    parts[0].retain_grad()
    sum((part**2).sum() for part in parts).backward()
    return [np.array(x.tolist()) for x in (*parts, parts[0].grad, t.grad)]


@pytest.mark.parametrize("code", SAME)
def test_a_spelling_means_ours(code):
    ours, expected = (results(c, ti.Tensor(X).requires_grad_()) for c in (code, SAME[code]))
    for a, b in zip(ours, expected, strict=True):
        assert_allclose(a, b, strict=True)


@pytest.mark.parametrize("code", SAME)
def test_and_pytorchs(code):
    torch = pytest.importorskip("torch")
    ours, theirs = (results(code, new(X).requires_grad_()) for new in (ti.Tensor, torch.tensor))
    for a, b in zip(ours, theirs, strict=True):
        assert_allclose(a, b, strict=True)


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("t.max(dim=1)", r"t\.argmax\(axis="),
        ("t.var(dim=0)", "ddof=1"),
        ("t.std(0, keepdim=True)", "ddof=1"),
        ("t.size(0)", r"t\.shape\[i\]"),
        ("t.size()", r"t\.shape"),
        ("t.view(np.int64)", "astype"),
        ("t.sum(axis=0, dim=1)", "both"),
        ("t.transpose(-2, -1)", "swapaxes"),
        ("t.expand", "broadcast_to"),
        ("t.t()", "mT"),
        ("t.to('cuda')", "only device"),
        ("t.topk(6)", "no 6 largest"),
        ("t[:1].gather(2, t.long())", "fits in shape"),
        ("t.multinomial(2)", "replacement=True"),
        ("(t - 1.5).multinomial(1)", "at least 0"),
        ("(t * 0).multinomial(1)", "only zeros"),
    ],
)
def test_one_that_would_mean_something_else_is_translated(code, advice):
    with pytest.raises((AttributeError, TypeError, ValueError), match=advice):
        eval(code, {"t": ti.Tensor(X), "np": np})


def test_size_stays_a_number_and_absent_methods_stay_absent():
    t = ti.Tensor(X)
    assert type(t.size) is int and t.size == 50
    assert not hasattr(t, "norm") and not hasattr(ti.Tensor, "norm")


@pytest.mark.filterwarnings("error::tinygrad_it.compiler.EagerWarning")
@pytest.mark.parametrize("transform", [lambda f: f, ti.jit])
def test_multinomial_draws_in_proportion_and_anew(transform):
    draw = transform(lambda t: t.multinomial(20_000, replacement=True))
    weights = ti.Tensor([[0.0, 1, 3, 0], [2, 0, 1, 1]])
    first, second, third = (draw(weights).numpy() for _ in range(3))
    assert (first != second).any() and (second != third).any()
    shares = np.array([np.bincount(row, minlength=4) / 20_000 for row in third])
    assert_allclose(shares, weights.numpy() / 4, rtol=0.1)


def test_a_call_that_would_ignore_what_pytorch_means_is_refused():
    t = ti.Tensor([[1.0, 2.0], [3.0, 4.0]])
    for axes in ((0, 1), (-2, -1)):
        with pytest.raises(ValueError, match="swapaxes"):
            t.transpose(axes[0], axes[1])
        assert t.transpose(axes).tolist() == t.transpose(*axes).tolist() == t.tolist()
    assert t.transpose(1, 0).tolist() == t.transpose(-1, -2).tolist() == [[1, 3], [2, 4]]
    with pytest.raises(TypeError, match="largest first"):
        t.argsort(-1, True)
