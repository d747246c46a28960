"""The programs that the compiler was profiled on."""

import numpy as np


def _weights(rng, *shapes):
    return [(rng.normal(size=shape) / shape[0] ** 0.5).astype(np.float32) for shape in shapes]


def kalman(e, rng):
    """Kalman filter, 4 states, 500 steps"""
    H = np.eye(2, 4)

    def log_likelihood(params, ys):
        A, log_q, log_r = params
        Q, R = e.np.diag(e.np.exp(log_q)), e.np.diag(e.np.exp(log_r))

        def step(state, y):
            m, P = A @ state[0], A @ state[1] @ A.T + Q
            S, r = H @ P @ H.T + R, y - H @ m
            K = e.np.linalg.solve(S, H @ P).T
            surprise = r @ e.np.linalg.solve(S, r) + e.np.linalg.slogdet(S)[1]
            return (m + K @ r, P - K @ S @ K.T), surprise

        return e.scan(step, (np.zeros(4), np.eye(4)), ys)[1].sum()

    params = 0.9 * np.eye(4) + 0.1 * np.eye(4, k=2), np.zeros(4), np.zeros(2)
    return e.value_and_grad(log_likelihood), (params, rng.normal(size=(500, 2)))


def elastic_mesh(e, rng):
    """Elastic energy of 2,000 tetrahedra, with `det` and `inv`"""

    def energy(points, rest, cells):
        def edges(x):
            corners = x[cells]
            return corners[:, 1:] - corners[:, :1]

        F = e.np.linalg.inv(edges(rest)) @ edges(points)
        return ((F**2).sum((1, 2)) + (e.np.linalg.det(F) - 1) ** 2).sum()

    rest = rng.normal(size=(600, 3))
    cells = np.array([rng.choice(600, 4, replace=False) for _ in range(2000)])
    return e.value_and_grad(energy), (rest + 1e-3 * rng.normal(size=rest.shape), rest, cells)


def gaussian_process(e, rng):
    """Gaussian process, 150 points, by `cholesky`"""

    def cost(theta, X, y):
        scaled = X / e.np.exp(theta[:3])
        distances = ((scaled[:, None] - scaled[None]) ** 2).sum(-1)
        K = e.np.exp(theta[3] - distances / 2) + e.np.exp(theta[4]) * np.eye(len(X))
        L = e.np.linalg.cholesky(K)
        z = e.linalg.solve_triangular(L, y, lower=True)
        return z @ z / 2 + e.np.log(e.np.diag(L)).sum()

    return e.value_and_grad(cost), (np.zeros(5), rng.normal(size=(150, 3)), rng.normal(size=150))


def large_system(e, rng):
    """`solve` and `slogdet` of one 300 × 300 matrix"""

    def cost(A, b):
        return b @ e.np.linalg.solve(A, b) + e.np.linalg.slogdet(A)[1]

    return e.value_and_grad(cost), (rng.normal(size=(300, 300)) + 30 * np.eye(300), np.ones(300))


def sinkhorn(e, rng):
    """Sinkhorn, 100 × 120 points, 50 iterations"""

    def distance(x, y):
        C = ((x[:, None] - y[None]) ** 2).sum(-1) / 0.5

        def step(potentials, _):
            f = -e.logsumexp(potentials[1][None] - C, axis=1) - np.log(len(x))
            return (f, -e.logsumexp(f[:, None] - C, axis=0) - np.log(len(y))), None

        (f, g), _ = e.scan(step, (np.zeros(len(x)), np.zeros(len(y))), length=50)
        return (e.np.exp(f[:, None] + g - C) * C).sum()

    return e.value_and_grad(distance), (rng.normal(size=(100, 2)), rng.normal(size=(120, 2)))


def hidden_markov(e, rng):
    """Hidden Markov model, 12 states, 1,000 steps"""

    def log_likelihood(params, ys):
        moves = e.log_softmax(params[0], axis=1)
        emissions = -((ys[:, None] - params[1]) ** 2) / 2

        def step(alpha, emission):
            return e.logsumexp(alpha[:, None] + moves, axis=0) + emission, None

        return e.logsumexp(e.scan(step, np.zeros(12), emissions)[0])

    params = rng.normal(size=(12, 12)), rng.normal(size=12)
    return e.value_and_grad(log_likelihood), (params, rng.normal(size=1000))


def lstm(e, rng):
    """LSTM, width 64, 40 steps, batch 16"""

    def loss(params, xs):
        Wx, Wh, b = params

        def cell(state, x):
            i, f, g, o = e.np.split(x @ Wx + state[0] @ Wh + b, 4, axis=1)
            c = e.sigmoid(f) * state[1] + e.sigmoid(i) * e.np.tanh(g)
            h = e.sigmoid(o) * e.np.tanh(c)
            return (h, c), h

        zeros = np.zeros((16, 64), np.float32)
        return (e.scan(cell, (zeros, zeros), xs)[1] ** 2).mean()

    xs = rng.normal(size=(40, 16, 20)).astype(np.float32)
    return e.value_and_grad(loss), (_weights(rng, (20, 256), (64, 256), (256,)), xs)


def batch_norm(e, rng):
    """Three BatchNorm layers, width 128, batch 64"""

    def loss(params, x, labels):
        for W, scale, shift in params[0]:
            x = x @ W
            x = e.relu((x - x.mean(0)) / e.np.sqrt(x.var(0) + 1e-5) * scale + shift)
        chosen = e.np.take_along_axis(e.log_softmax(x @ params[1]), labels[:, None], 1)
        return -chosen.mean()

    layers = [_weights(rng, (128, 128), (128,), (128,)) for _ in range(3)]
    x = rng.normal(size=(64, 128)).astype(np.float32)
    params = layers, *_weights(rng, (128, 10))
    return e.value_and_grad(loss), (params, x, rng.integers(10, size=64))


def attention(e, rng):
    """Transformer block, width 64, 8 × 48 tokens"""

    def normalised(x):
        return (x - x.mean(-1, keepdims=True)) / e.np.sqrt(x.var(-1, keepdims=True) + 1e-5)

    def loss(params, x):
        W_in, W_out, up, down = params
        q, k, v = (normalised(x) @ W_in).reshape(8, 48, 3, 4, 16).transpose(2, 0, 3, 1, 4)
        scores = e.np.where(np.tri(48, dtype=bool), q @ k.swapaxes(-1, -2) / 4, -1e9)
        x = x + (e.softmax(scores) @ v).swapaxes(1, 2).reshape(x.shape) @ W_out
        return ((x + e.gelu(normalised(x) @ up) @ down) ** 2).mean()

    params = _weights(rng, (64, 192), (64, 64), (64, 256), (256, 64))
    return e.value_and_grad(loss), (params, rng.normal(size=(8, 48, 64)).astype(np.float32))


def camera(e, rng):
    """`vmap(jacobian)` of a camera model, 3,000 points"""

    def project(camera, point):
        angle = e.np.sqrt(camera[:3] @ camera[:3])
        axis, x, cos = camera[:3] / angle, point - camera[3:6], e.np.cos(angle)
        x = x * cos + e.np.cross(axis, x) * e.np.sin(angle) + axis * (axis @ x) * (1 - cos)
        flat = x[:2] / x[2]
        r2 = flat @ flat
        return flat * camera[6] * (1 + camera[7] * r2 + camera[8] * r2**2)

    arguments = 0.3 * rng.normal(size=(3000, 9)), rng.normal(size=(3000, 3)) + np.array([0, 0, 9])
    return e.vmap(e.jacobian(project, (0, 1))), arguments


def wave(e, rng):
    """Wave equation, 64 × 64 cells, 100 steps"""

    def misfit(speed, start):
        def step(state, _):
            u, before = state
            around = sum(e.np.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))
            return (2 * u - before + speed**2 * (around - 4 * u), u), u[5, ::8]

        return (e.scan(step, (start, start), length=100)[1] ** 2).sum()

    return e.value_and_grad(misfit), (rng.uniform(0.3, 0.5, (64, 64)), rng.normal(size=(64, 64)))


def filter_fit(e, rng):
    """`np.convolve`, 20,000 samples, 65 taps"""

    def loss(taps, signal, wanted):
        return ((e.np.convolve(signal, taps, "same") - wanted) ** 2).mean()

    return e.value_and_grad(loss), (rng.normal(size=65), *rng.normal(size=(2, 20_000)))


def scalar_network(e, rng):
    """A 3-6-6-1 network of single numbers, 4 examples"""

    def loss(layers, examples):
        total = 0.0
        for *x, y in examples:
            for layer in layers:
                x = [e.np.tanh(sum(map(lambda w, v: w * v, ws, x), b)) for b, *ws in layer]
            total = total + (x[0] - y) ** 2
        return total

    def numbers(*shape):
        return [numbers(*shape[1:]) for _ in range(shape[0])] if shape else np.array(rng.normal())

    return e.value_and_grad(loss), ([numbers(6, 4), numbers(6, 7), numbers(1, 7)], numbers(4, 4))


def mixture(e, rng):
    """Gaussian mixture, 2,000 points, 8 full covariances in 6 dimensions"""

    def log_likelihood(params, X):
        weights, means, log_diagonals, lower = params
        Q = e.np.tril(lower, -1) + e.np.exp(log_diagonals)[:, None] * np.eye(6)
        z = e.np.einsum("kij,nkj->nki", Q, X[:, None] - means)
        each = e.log_softmax(weights) + log_diagonals.sum(1) - (z**2).sum(-1) / 2
        return e.logsumexp(each, axis=1).sum()

    params = [0.3 * rng.normal(size=shape) for shape in (8, (8, 6), (8, 6), (8, 6, 6))]
    return e.value_and_grad(log_likelihood), (params, rng.normal(size=(2000, 6)))


def predator_and_prey(e, rng):
    """ODE fit, 400 Runge–Kutta steps"""

    def misfit(k, seen):
        def slope(u):
            return e.np.stack([u[0] * (k[0] - k[1] * u[1]), u[1] * (k[2] * u[0] - k[3])])

        def step(u, _, h=0.02):
            a = slope(u)
            b = slope(u + h / 2 * a)
            c = slope(u + h / 2 * b)
            return u + h / 6 * (a + 2 * b + 2 * c + slope(u + h * c)), u

        return ((e.scan(step, np.ones(2), length=400)[1] - seen) ** 2).sum()

    return e.value_and_grad(misfit), (np.array([1.5, 1, 1, 3]), rng.uniform(1, 3, (400, 2)))


def random_features(e, rng):
    """Poisson regression on 200 Fourier features of 1,000 points"""

    def loss(params, X, counts):
        phases = X @ params[0]
        rate = e.softplus(e.np.sin(phases) @ params[1] + e.np.cos(phases) @ params[2])
        return (rate - counts * e.np.log(rate) + e.special.gammaln(counts + 1)).mean()

    params = rng.normal(size=(4, 100)), *(0.1 * rng.normal(size=(2, 100)))
    return e.value_and_grad(loss), (params, rng.normal(size=(1000, 4)), rng.poisson(2, 1000) * 1.0)


PROGRAMS = (
    kalman, elastic_mesh, gaussian_process, large_system, sinkhorn, hidden_markov, lstm,
    batch_norm, attention, camera, wave, filter_fit, scalar_network, mixture, predator_and_prey,
    random_features,
)  # fmt: skip
