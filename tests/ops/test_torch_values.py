"""Values, gradients and Hessian-vector products against PyTorch's. Skipped without PyTorch."""

import numpy as np
import pytest
from numpy_cases import cases_in, function_of

import tinygrad_it as ti

torch = pytest.importorskip("torch")

# PyTorch spells these as NumPy does.
UNARY = """sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh exp exp2 expm1 log1p
square reciprocal abs sinc deg2rad rad2deg sum mean prod max min ravel tril triu diag diagonal
trace diff fliplr flipud rot90 nan_to_num cov linalg.norm"""
BINARY = """add subtract multiply divide remainder fmod hypot arctan2 logaddexp logaddexp2 maximum
minimum fmax fmin copysign kron"""
SAME = [f"{name}(M)" for name in UNARY.split()] + [f"{name}(c, w)" for name in BINARY.split()]
SAME += cases_in("""
    log(p); log2(p); log10(p); sqrt(p); arccosh(p); diag(p)
    p ** c; clip(M, -0.3, 0.4); where(M > 0, w, c); cumsum(T, 1); cumprod(T, -1); sum(T, (0, 2))
    matmul(S, T); matmul(u, T); inner(T, M); outer(u, w); tensordot(T, M); linalg.cross(A, B)
    einsum('bij,bjk,k->ib', S, T, w); einsum('...ii->...i', S); moveaxis(T, 0, -1); tile(c, (2, 2))
    roll(M, 1, 1); concatenate([M, c], 1); stack([u, v], 1); T[[1, 1, 0], :, 2]; M[M > 0]
    linalg.inv(P); linalg.det(S); linalg.slogdet(S)[1]; linalg.solve(P, T); linalg.solve(A, u)
    linalg.cholesky(M @ M.T); linalg.norm(M, 3, 1); linalg.norm(M, 2); linalg.norm(M, 'nuc')
    linalg.matrix_power(P, -2); trapezoid(w, k)
""")
PAIRS = [
    *[(case, case) for case in SAME],
    ("var(T, (0, 2), ddof=1)", "var(T, (0, 2))"),
    ("std(M, 0)", "std(M, 0, correction=0)"),
    ("sort(M)", "sort(M).values"),
    ("repeat(M, 2, 1)", "repeat_interleave(M, 2, 1)"),
    ("sliding_window_view(M, 2, 1)", "M.unfold(1, 2, 1)"),
    ("pad(M, ((0, 0), (1, 2)), 'reflect')", "nn.functional.pad(M, (1, 2), 'reflect')"),
    *[
        (f"ti.{f}(4 * M)", f"nn.functional.{f}(4 * M)")
        for f in ("relu", "gelu", "silu", "softplus")
    ],
    *[(f"ti.{f}(4 * M)", f"{f}(4 * M)") for f in ("erf", "sigmoid")],
    *[(f"ti.{f}(T, 1)", f"{f}(T, 1)") for f in ("softmax", "log_softmax", "logsumexp")],
]


@pytest.mark.parametrize(("ours", "theirs"), PAIRS, ids=[ours for ours, _ in PAIRS])
def test_agreement(ours, theirs):
    f, arrays = function_of(ours)
    reference, _ = function_of(theirs, vars(torch).copy())
    tensors = tuple(map(torch.tensor, arrays))
    directions = [np.cos(5 * x) for x in arrays]

    def loss(xs):
        return np.sin(f(*xs)).sum()

    def their_loss(*xs):
        return reference(*xs).sin().sum()

    found = [f(*map(ti.Tensor, arrays)).numpy(), *ti.grad(loss)(arrays)]
    found += ti.hvp(loss, arrays, directions)
    calculus = torch.autograd.functional
    expected = [reference(*tensors), *calculus.vjp(their_loss, tensors)[1]]
    expected += calculus.vhp(their_loss, tensors, tuple(map(torch.tensor, directions)))[1]
    for mine, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(mine, other.numpy(), 1e-9, 1e-11, strict=True)
