"""Calls of NumPy's functions, shared by the tests of values, gradients and the manual.

A case is the text of an expression. Its one-letter names stand for the arrays below.
"""

import ast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import tinygrad_it as ti

_rng = np.random.default_rng(7)
_SHAPES = {
    "s": (), "o": (1,), "u": (3,), "v": (3,), "w": (4,), "c": (3, 1), "M": (3, 4), "N": (4, 2),
    "A": (3, 3), "B": (3, 3), "T": (2, 3, 4), "S": (2, 3, 3), "e": (0,), "E": (0, 3),
}  # fmt: skip
ARRAYS = {name: np.asarray(_rng.uniform(-0.9, 0.9, shape)) for name, shape in _SHAPES.items()}
ARRAYS["p"] = _rng.uniform(1.2, 2.5, 3)
ARRAYS["k"] = np.array([-0.6, -0.1, 0.35, 0.7])  # increasing
ARRAYS["P"] = _rng.uniform(-0.5, 0.5, (2, 3, 3)) + 2 * np.eye(3)  # positive definite either way up

SCOPE = {**vars(np), "ti": ti, "sliding_window_view": sliding_window_view}


def function_of(case, scope=SCOPE):
    """The case as a function of its arrays, and those arrays."""
    names = sorted({n.id for n in ast.walk(ast.parse(case)) if isinstance(n, ast.Name)} & {*ARRAYS})
    return eval(f"lambda {', '.join(names)}: {case}", scope), [ARRAYS[name] for name in names]


def cases_in(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(";")]


_UNARY = """sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh exp exp2 expm1 log1p
square reciprocal cbrt absolute fabs negative positive conjugate real deg2rad rad2deg radians
degrees sinc copy modf frexp floor ceil rint trunc fix round around sign spacing"""
_BINARY = """add subtract multiply divide remainder fmod floor_divide divmod hypot arctan2 logaddexp
logaddexp2 maximum minimum fmax fmin copysign heaviside"""

ELEMENTWISE = [
    *[f"{name}({x})" for name in _UNARY.split() for x in "use"],
    *[
        f"{name}({x})"
        for name in ("log", "log2", "log10", "sqrt", "arccosh")
        for x in ("p", "p[0]")
    ],
    *[f"{name}({xy})" for name in _BINARY.split() for xy in ("c, w", "0.37, u", "s, [0.5, -2.0]")],
    *cases_in("""
    power(p, c); p ** 2.5; 2 ** u; u ** 3; float_power(p, u); ldexp(u, 3); nextafter(u, v)
    sinc(u / 10); round(u, 1); imag(u); u % v; u // v; subtract.outer(u, M)
    maximum.outer(u, [0.1]); clip(M, -0.3, 0.4); clip(M, c, None); clip(M, None, w)
    M.clip(max=0.2); clip(0.1, -p, u); clip(u, [0.0, -1, 1], 2); nan_to_num(u)
    nan_to_num(where(u > 0, nan, v), nan=2.0); where(M > 0, w, c); where(u, v, 0)
    where([True, False, True], u, [1.0, 2, 3]); select([u > 0.5, u > 0], [u, v * 2], s)
    select([M > 0], [w]); astype(u, float64)
    """),
]

_OVER = ("T", "T, -1", "T, (0, -1)", "T, axis=1, keepdims=True", "T, keepdims=True", "T, ()")
_REDUCING = "sum mean prod max min var std ptp median nansum nanmean"
REDUCTIONS = [
    *[f"{name}({over})" for name in _REDUCING.split() for over in (*_OVER, "s", "E, 1")],
    *cases_in("""
    sum(e); prod(E, 0); amax(M, 0); amin(M, 1); max(e, initial=2.0); min(M, 0, initial=0.0)
    var(M, 1, ddof=1); std(T, (1, 2), ddof=2); var(u, correction=1); sum(u, dtype=float64)
    M.sum(0); M.mean(); M.prod(1); M.max(-1); M.min(); M.var(ddof=1); M.std(0); M.cumsum(1)
    cumsum(M); cumsum(T, -2); cumsum(s); cumsum(e); cumprod(M); cumprod(T, 1); cumprod(E, 0)
    add.reduce(M); multiply.reduce(M, 1); maximum.reduce(M); minimum.reduce(M, None)
    logaddexp.reduce(M); add.accumulate(M); multiply.accumulate(M, 1)
    nanmean(where(M > 0.5, nan, M), 1); average(T, -1); average(M, 0, p); average(u, weights=p)
    average(T, (2, 1), M.T + 1, keepdims=True); cov(M); cov(u, v); cov(M, rowvar=False, bias=True)
    cov(u, ddof=0); diff(w); diff(T, 2, 1); diff(M, 0)
    diff(M, prepend=s, append=c); diff(o); diff([1.0, 2], append=u); trapezoid(w, k)
    trapezoid(T, p, axis=1); trapezoid(M, dx=s); trapezoid(M, M * M, axis=0); interp(M, k, w)
    interp(s, k, w); interp(M, k, w, s, 2.0); interp([0.0, 0.5], k, [1, 4, 2, 3])
    interp(u * 5, w, k, period=1.3); interp(u, o, o); interp(e, k, w); linspace(s, 2, 4)
    linspace(u, v, 3, False, axis=-1); linspace(0, s, 1); linspace(s, 1.0, 0); polyval(w, M)
    polyval([1.0, 2], s); polyval(u, 2.0)
    """),
    *[
        f"{name}({xy}, {mode!r})"
        for name in ("convolve", "correlate")
        for xy in ("w, u", "u, w", "w[:2], M.ravel()[:5]", "w, k")
        for mode in ("full", "same", "valid")
    ],
]

PRODUCTS = cases_in("""
    dot(u, v); dot(M, w); dot(u, M); dot(M, N); dot(T, N); dot(A, T); dot(u, T); dot(s, M)
    dot(T, w); dot(u, 2.0); dot([1.0, 2, 3], u); dot(E.T, E); M.dot(N); vdot(A, B); matmul(S, T)
    matmul(u, T); matmul(T, w); matmul(A, T); linalg.matmul(M, N); inner(T, M); inner(u, v)
    inner(s, u); outer(M, u); outer(s, u); linalg.outer(u, w); vecdot(T, w); vecdot(M, c, axis=0)
    linalg.vecdot(u, A); tensordot(T, M); tensordot(T, N, 1); tensordot(u, w, 0)
    tensordot(T, N, ([2, 0], [0, 1])); tensordot(M, A, (0, -1)); linalg.tensordot(T, N, axes=1)
    kron(N, c); kron(u, N); kron(s, u); cross(u, v); cross(S, u); cross(M, c, axis=0)
    cross(M, u, axisa=0, axisc=0); linalg.cross(A, B); linalg.multi_dot([A, M, N])
    linalg.multi_dot([u, A, M, w]); linalg.multi_dot([A, u]); linalg.matrix_power(S, 5)
    linalg.matrix_power(P, -2); linalg.matrix_power(S, 0); einsum('ij,jk', M, N)
    einsum('ij,jk->ki', M, N); einsum('ii', A); einsum('ii->i', A); einsum('bii->b', S)
    einsum('ji', M); einsum('...j,...j', T, M); einsum('i...->...', T)
    einsum('bij,bjk->bik', S, T); einsum('i,ij,j', u, M, w); einsum('ij,jk,kl,l->i', A, B, M, w)
    einsum('i,j', u, w); einsum('i,i->i', u, v); einsum('k,k->', u, o); einsum(',i', s, u)
    einsum('ij,kl->', M, N); einsum('...ii,i...->...i', S, N.T[:, :3].T); einsum('ij,ij->j', E, E)
    einsum(M, [0, 1], N, [1, 2]); einsum(T, [..., 1], w, [1], [...]); einsum(A, [3, 3], [3])
    einsum('ij, jk -> ik', M, N, optimize=True); einsum('i,i', u, [1.0, 2, 3])
    einsum('aB,Ba', A, B)
""")
if hasattr(np, "matvec"):
    PRODUCTS += ["matvec(T, w)", "vecmat(u, T)"]

LINEAR_ALGEBRA = [
    *[f"linalg.{name}({x})" for name in ("inv", "det", "slogdet") for x in ("A", "P", "E[:, :0]")],
    *[f"linalg.norm(M, {ord}, -1)" for ord in (None, 0, 1, 2, 3, 0.5, -1, "inf", "-inf")],
    *[
        f"linalg.norm({x}, {ord}{over})"
        for ord in (None, "'fro'", "'nuc'", 1, -1, 2, -2, "inf", "-inf")
        for x, over in (("M", ""), ("T", ", (2, 0), True"))
    ],
    *cases_in("""
    linalg.norm(T); linalg.norm(s); linalg.norm(e); linalg.norm(T, keepdims=True)
    linalg.norm(A, 2); linalg.vector_norm(T, axis=(0, 2), ord=3); linalg.matrix_norm(T, ord=1)
    linalg.slogdet(S).logabsdet; linalg.solve(A, u); linalg.solve(A, M); linalg.solve(P, u)
    linalg.solve(P, T); linalg.solve(A, T); linalg.solve(P, M); linalg.solve(A, [1.0, 2, 3])
    linalg.solve([[2.0, 1], [0, 1]], N.T); linalg.cholesky(P); linalg.cholesky(P[0], upper=True)
    linalg.cholesky(M @ M.T); linalg.det(c[:1]); linalg.eigh(S); linalg.eigh(A, "U")[0]
    linalg.eigvalsh(S); linalg.svd(A); linalg.svd(T, False); linalg.svd(N, full_matrices=False)
    linalg.svd(M, compute_uv=False); linalg.svdvals(T); linalg.pinv(T); linalg.pinv(N)
    [fill_diagonal(x := M * s, s), x][1]; [fill_diagonal(x := M.T * u, u[1:]), x][1]
    """),
]

SHAPES = cases_in("""
    reshape(T, (4, -1)); reshape(M, (2, 6), order='F'); M.reshape(2, 6); reshape(s, 1); ravel(T)
    ravel(M, 'F'); M.flatten(); expand_dims(M, (0, -1)); squeeze(c); squeeze(c[None], -1); M.T
    T.mT; transpose(T); transpose(T, (1, -1, 0)); swapaxes(T, 0, -1); moveaxis(T, (0, 1), (-1, 0))
    rollaxis(T, 2); rollaxis(T, 0, 3); matrix_transpose(T); linalg.matrix_transpose(M)
    broadcast_to(c, (2, 3, 4)); broadcast_to(s, 3); broadcast_arrays(c, w, 1.0); atleast_1d(s)
    atleast_2d(s, u, M); atleast_3d(s, u, M, T); flip(T); flip(T, (0, -1)); fliplr(M); flipud(M)
    rot90(M); rot90(T, 2, (1, 2)); rot90(T, -1, (2, 0)); roll(M, 5); roll(T, (1, -2), (0, 2))
    roll(M, (1, 1), 0); roll(e, 1); concatenate([M, c], -1); concatenate([M, u], None)
    concatenate(T); concatenate([u, [1.0], e]); stack([u, v], -1); stack([s, 2.0]); stack(M, 1)
    hstack([u, s]); hstack([M, c]); vstack([M, w]); dstack([u, v]); column_stack([u, M])
    append(M, s); append(M, [[1.0, 2, 3, 4]], 0); append(M, c, 1); block([[A, c], [w]])
    block([u, s]); split(M, 2, 1); split(w, [1, 3, 9]); array_split(w, 3); hsplit(M, [1])
    vsplit(T, 2); dsplit(T, 2); meshgrid(u, w); meshgrid(u, w, [1.0], indexing='ij', sparse=True)
    tile(u, 2); tile(c, (2, 1, 2)); tile(M, 0); repeat(M, 2); repeat(T, 2, -2)
    repeat(M, [2, 0, 1], 0); repeat(s, 3); u.repeat([2]); pad(M, 1)
    pad(M, ((1, 0), (0, 2)), constant_values=((1, 2), (3, 4))); pad(u, 2, constant_values=s)
    pad(M, (1, 2), 'edge'); pad(u, 7, 'reflect'); pad(M, 4, 'symmetric'); pad(u, (5, 1), 'wrap')
    pad(e, 1); diag(u); diag(u, -2); diag(M, 1); diag(M, 7); diag(e); diagflat(c, 1)
    diagonal(T, -1, 2, 0); M.diagonal(); linalg.diagonal(T, offset=1); trace(M)
    trace(T, 1, -2, -1); linalg.trace(S); A.trace(); tril(M); tril(T, -1); triu(M, 2); triu(u)
    take(M, [[0, -1], [5, 5]]); take(T, 1, -1); take(u, []); take(M, [5, -7], 1, mode='wrap')
    take(u, [5, -7], mode='clip'); u.take([True, False])
    take_along_axis(M, array([[0, 0], [3, -1], [1, 2]]), 1)
    take_along_axis(M, array([7, 7]), None); take_along_axis(M, argsort(c, 0), 0); sort(w)
    sort(T, 1); sort(M, None); sort(E); sort(w, kind='heap'); delete(M, 1, 0); delete(M, [0, -1])
    delete(w, slice(0, 4, 2)); insert(w, 1, s); insert(M, 2, u, 1); insert(w, [0, 2], [5.0, 6])
    sliding_window_view(w, 2); sliding_window_view(T, (2, 3), (1, -1))
    sliding_window_view(M, (2, 2)); sliding_window_view(w, (2, 2), (0, 0)); full_like(M, s) * M
    T[1]; T[..., ::-2]; T[:, None, -1]; T[[1, 1, 0], :, [0, 0, 3]]; M[M > 0]
    M[[True, False, True], 1:]; M[ix_([0, 2], [1, 1])]; s[()]; s[None]; u[[]]
    M[argmax(u), argmin(M, 1)]
""")
if np.lib.NumpyVersion(np.__version__) >= "2.2.0":  # before that, one row counted as one variable
    REDUCTIONS += ["cov(M[:1], rowvar=False, ddof=0)"]
if hasattr(np, "unstack"):
    SHAPES += ["unstack(T, axis=1)"]

_GAPS = "where(M > 0.5, nan, M)"
REDUCTIONS += [
    *[
        f"nan{name}({_GAPS}, 1)"
        for name in ["max", "min", "prod", "var", "std", "median", "cumsum", "cumprod"]
    ],
    f"nanquantile({_GAPS}, [0.3, 1], 1)",
    f"nanpercentile({_GAPS}, 40, keepdims=True)",
    f"nanstd({_GAPS}, ddof=1)",
    *cases_in("""
    quantile(w, 0.4); quantile(T, [0, 0.3], (0, 2), keepdims=True); quantile(M, s * s, 1)
    nanquantile(where([1, 0, 1, 1], w, nan), 0.5, method='inverted_cdf', weights=[1, 9, 1, 3])
    percentile(M, 30, 0, method='hazen'); percentile(w, [80], method='lower'); partition(T, 1)
    partition(M, (2, 7), None); corrcoef(M); corrcoef(u, v); bincount([2, 0, 2], u, 5)
    gradient(M); gradient(w, k, edge_order=2); gradient(T, s, axis=1, edge_order=2)
    gradient(M, 0.5, k); gradient(u[:2]); logspace(s, 1, 3); logspace(u, v, 2, base=p, axis=1)
    apply_along_axis(lambda x: x[0] * x, 0, M); apply_along_axis(linalg.norm, 1, T)
    apply_along_axis(lambda x: outer(x, x), 0, M); piecewise(s, [s > 0, s < 0], [sin, cos])
    piecewise(M, [M > 0.5, M < 0], [lambda x: exp(x), 2.0, lambda x: x * x])
    sum(M, 1, initial=2, where=M > 0); prod(M, 0, where=c > 0); mean(M, where=M > 0, out=None)
    max(M, 1, initial=0.1, where=M < 0.5); std(M, 1, where=M < 0.5); var(M, 1, mean=c, ddof=1)
    average(M, 0, p, returned=True); average(M, 1, returned=True); median(w, overwrite_input=False)
    cov(A, fweights=[1, 2, 3], aweights=p); linspace(s, 2, 4, retstep=True, dtype=float64)
    """),
]
LINEAR_ALGEBRA += cases_in("""
    linalg.qr(N); linalg.qr(T); linalg.qr(A, 'r'); linalg.lstsq(N, w)[:2]; linalg.lstsq(M, A)[::3]
    linalg.svd(N)[1]; linalg.svd(M); linalg.svd(M.T); linalg.pinv(M, 0.6)
    linalg.pinv(T.mT, rtol=0.5)
    linalg.pinv(P, hermitian=True); vander(u); vander(w, 2, True); polyfit(k, w, 2)
    polyfit(k, N, 1, w=w + 1, cov=True)
""")
SHAPES += ["stack([u, v], casting='no')", "zeros_like(u, order='C', subok=False) + u"]
if np.lib.NumpyVersion(np.__version__) >= "2.6.0":
    SHAPES += ["sort(M, descending=True)", "partition(M, 1, descending=True)"]
if np.lib.NumpyVersion(np.__version__) >= "2.4.0":  # NumPy 2.0 gets these wrong itself
    REDUCTIONS += [
        "quantile(M, [0, 0.6], 1, method='inverted_cdf', weights=[0, 3, 1, 2])",
        "percentile(T, 40, (2, 0), method='inverted_cdf', weights=arange(8).reshape(4, 2))",
    ]
if np.lib.NumpyVersion(np.__version__) >= "2.1.0":
    SHAPES += ["reshape(M, -1, copy=True)"]
    REDUCTIONS += ["cumulative_sum(M, axis=1, include_initial=True)", "cumulative_prod(u)"]

DIFFERENTIABLE = ELEMENTWISE + REDUCTIONS + PRODUCTS + LINEAR_ALGEBRA + SHAPES

_OF_INTEGERS = "bitwise_and bitwise_or bitwise_xor left_shift right_shift gcd lcm"
WITHOUT_GRADIENT = cases_in("""
    less(u, v); less_equal(u, 0); greater(c, w); greater_equal(u, u); equal(u, v); not_equal(u, u)
    isnan(u); isinf(u); isfinite(u); isposinf(u); isneginf(u); signbit(u); logical_not(u)
    logical_and(u, v); logical_or(u, 0); logical_xor(u, v); argmax(T); argmax(T, -1, keepdims=True)
    argmin(T, keepdims=True); argmin(M, 0); any(M, 0); all(T, (0, 1)); argsort(M); argsort(M, None)
    searchsorted(k, M, 'right'); count_nonzero(M, 1); allclose(u, v); isclose(u, u)
    array_equal(u, u); array_equiv(u, v); isin(u, u); isreal(u); iscomplex(u); nonzero(M)
    flatnonzero(M); argwhere(u); where(u); argpartition(w, 1); lexsort((u, v)); digitize(u, k)
    nanargmax(u); nanargmin(u); linalg.matrix_rank(A); shape(M); ndim(M); size(M); size(M, 1)
    result_type(u, 1.0); isrealobj(u); iscomplexobj(u); diag_indices_from(A); tril_indices_from(M)
    triu_indices_from(M, 1); zeros_like(M); ones_like(u, int); full_like(u, 2.5, shape=(2, 2))
    empty_like(M).shape; astype(u * 9, int); array2string(u); array_str(u)
    invert(astype(u * 9, int)); linalg.lstsq(N, w)[2]; searchsorted(w, u, sorter=argsort(w))
    any(M > 0, 0, where=c > 0); all(M, 1, where=M > 2)
""")
WITHOUT_GRADIENT += [f"{name}(astype(p * 9, int), 2)" for name in _OF_INTEGERS.split()]
WITHOUT_GRADIENT += ["bitwise_count(astype(p * 9, int))"]
