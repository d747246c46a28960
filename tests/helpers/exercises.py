"""Course exercises, solved by hand in NumPy, with one line or several replaced by a slip."""

import numpy as np

import tinygrad_it as ti

NINJA_FORWARD = """
emb = C[Xb]
embcat = emb.reshape(n, -1)
hprebn = embcat @ W1 + b1
bnmeani = 1 / n * hprebn.sum(0, keepdims=True)
bndiff = hprebn - bnmeani
bndiff2 = bndiff**2
bnvar = 1 / (n - 1) * bndiff2.sum(0, keepdims=True)
bnvar_inv = (bnvar + 1e-5) ** -0.5
bnraw = bndiff * bnvar_inv
hpreact = bngain * bnraw + bnbias
h = np.tanh(hpreact)
logits = h @ W2 + b2
logit_maxes = logits.max(1, keepdims=True)
norm_logits = logits - logit_maxes
counts = np.exp(norm_logits)
counts_sum = counts.sum(1, keepdims=True)
counts_sum_inv = counts_sum**-1
probs = counts * counts_sum_inv
logprobs = np.log(probs)
loss = -logprobs[np.arange(n), Yb].mean()
"""
NINJA = {
    "logprobs": "-hot / n",
    "probs": "dlogprobs / probs",
    "counts_sum_inv": "(counts * dprobs).sum(1, keepdims=True)",
    "counts_sum": "-(counts_sum**-2) * dcounts_sum_inv",
    "counts": "counts_sum_inv * dprobs + dcounts_sum",
    "norm_logits": "counts * dcounts",
    "logit_maxes": "-dnorm_logits.sum(1, keepdims=True)",
    "logits": "dnorm_logits + (logits == logit_maxes) * dlogit_maxes",
    "h": "dlogits @ W2.T",
    "W2": "h.T @ dlogits",
    "b2": "dlogits.sum(0)",
    "hpreact": "(1 - h**2) * dh",
    "bngain": "(bnraw * dhpreact).sum(0, keepdims=True)",
    "bnbias": "dhpreact.sum(0, keepdims=True)",
    "bnraw": "bngain * dhpreact",
    "bnvar_inv": "(bndiff * dbnraw).sum(0, keepdims=True)",
    "bnvar": "-0.5 * (bnvar + 1e-5) ** -1.5 * dbnvar_inv",
    "bndiff2": "np.ones_like(bndiff2) * dbnvar / (n - 1)",
    "bndiff": "bnvar_inv * dbnraw + 2 * bndiff * dbndiff2",
    "bnmeani": "-dbndiff.sum(0)",
    "hprebn": "dbndiff + dbnmeani / n",
    "embcat": "dhprebn @ W1.T",
    "W1": "embcat.T @ dhprebn",
    "b1": "dhprebn.sum(0)",
    "emb": "dembcat.reshape(emb.shape)",
    "C": "np.einsum('ijv,ijd->vd', Xb[..., None] == np.arange(len(C)), demb)",
}
XOR_FORWARD = """
h = np.tanh(X @ W1 + b1)
p = ti.sigmoid(h @ W2 + b2)
loss = -(y * np.log(p) + (1 - y) * np.log(1 - p)).sum()
"""
XOR = {
    "_out": "p - y",
    "W2": "h.T @ d_out",
    "b2": "d_out.sum()",
    "_hidden": "np.outer(d_out, W2) * (1 - h**2)",
    "W1": "X.T @ d_hidden",
    "b1": "d_hidden.sum(0)",
}


def assigned(like, index, g):
    total = np.zeros_like(like)
    total[index] += g
    return total


def solve(forward, solution, parameters, data, slips, only=None):
    """The report on `solution` with `slips`. Names that start with _ are not handed in."""
    tensors = {k: ti.Tensor(x, requires_grad=True) for k, x in parameters.items()}
    tensors |= data | {"np": np, "ti": ti}
    exec(forward, tensors)
    arrays = {k: x.numpy() if isinstance(x, ti.Tensor) else x for k, x in tensors.items()}
    arrays["assigned"] = assigned
    for name, formula in (solution | slips).items():
        arrays[f"d{name}"] = eval(formula, arrays)
    pairs = ", ".join(f"{k}: _given['d{k}']" for k in only or solution if k[0] != "_")
    return eval(f"ti.testing.grade(loss, {{{pairs}}})", tensors | {"_given": arrays})


def ninja(dtype, only=None, seed=0, n=32, hidden=64, **slips):
    rng = np.random.default_rng(seed)
    shapes = {"C": (27, 10), "W1": (30, hidden), "b1": hidden, "W2": (hidden, 27), "b2": 27}
    shapes |= {"bngain": (1, hidden), "bnbias": (1, hidden)}
    parameters = {k: 0.3 * rng.normal(size=shape).astype(dtype) for k, shape in shapes.items()}
    parameters["bngain"] += 1
    data = {"n": n, "Xb": rng.integers(27, size=(n, 3)), "Yb": rng.integers(27, size=n)}
    data["hot"] = np.eye(27, dtype=dtype)[data["Yb"]]
    return solve(NINJA_FORWARD, NINJA, parameters, data, slips, only)


def xor(dtype, seed=0, hidden=4, **slips):
    rng = np.random.default_rng(seed)
    parameters = {"W1": rng.normal(size=(2, hidden)), "W2": rng.normal(size=hidden)}
    parameters |= {"b1": np.zeros(hidden), "b2": np.zeros(())}
    data = {
        "X": np.array([[0, 0], [0, 1], [1, 0], [1, 1]], dtype),
        "y": np.array([0, 1, 1, 0], dtype),
    }
    return solve(XOR_FORWARD, XOR, {k: x.astype(dtype) for k, x in parameters.items()}, data, slips)
