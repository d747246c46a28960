"""Which function of `tinygrad_it.scipy` stands for the one of SciPy's that is running."""

from types import FrameType

OURS = {
    "integrate": "odeint",
    "optimize": "fixed_point",
    "signal": "convolve correlate",
    "special": "log_softmax logsumexp multigammaln polygamma softmax",
    "linalg": "block_diag cho_factor cho_solve cholesky expm solve_triangular sqrtm",
    "stats": (
        "bernoulli beta binom dirichlet expon gamma laplace multivariate_normal norm poisson t"
    ),
}
_DENSITIES = ("pdf", "logpdf", "pmf", "logpmf", "__call__")
_OF_NORM = ("cdf", "logcdf", "sf", "logsf")


def scipy_advice(frame: FrameType | None) -> str | None:
    """The error that names our version, if `frame` is inside a call of SciPy's that has one."""
    called = None
    while frame and (path := _path(frame))[0] in ("numpy", "scipy"):
        if path[0] == "scipy":
            called = _called(frame) or called  # the outermost is the one that the user wrote
        frame = frame.f_back
    if not called or called[1] not in OURS.get(called[0], "").split():
        return None
    module, name = called
    return (
        f"scipy.{module}.{name} takes arrays, and would lose a Tensor's gradient. Use "
        f"tinygrad_it.scipy.{module}.{name}, which has the same arguments: "
        f"`from tinygrad_it.scipy import {module}`. If no gradient is wanted, pass t.numpy()."
    )


def _path(frame: FrameType) -> list[str]:
    return [*str(frame.f_globals.get("__name__")).split("."), ""]


def _called(frame: FrameType) -> tuple[str, str] | None:
    """The subpackage, and the function or the distribution."""
    module, name, scope = _path(frame)[1], frame.f_code.co_name, frame.f_locals
    if module == "_lib":  # a decorator, which may convert before the function has a frame
        package, _, inner = str(getattr(scope.get("f"), "__module__", "")).partition(".")
        return (inner.partition(".")[0], scope["f"].__name__) if package == "scipy" else None
    if module != "stats" or "self" not in scope:
        return module, name
    family = type(getattr(scope["self"], "dist", scope["self"])).__name__.rpartition("_")[0]
    return module, family if name in _DENSITIES + _OF_NORM * (family == "norm") else ""
