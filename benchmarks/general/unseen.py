"""The programs that the compiler was never profiled on. To tune for one, move it to `tuned`."""

import numpy as np


def _singles(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def _dense(rng, inputs, outputs):
    return _singles(rng, inputs, outputs) / inputs**0.5, 0.1 * _singles(rng, outputs)


def robot_tracking(e, rng):
    """Extended Kalman filter, a robot and 3 beacons, 200 steps"""
    beacons = np.array([[8.0, 0], [-5, 7], [-4, -6]])

    def move(pose, control):
        speed, turn = control
        return pose + 0.1 * e.np.stack([speed * e.np.cos(pose[2]), speed * e.np.sin(pose[2]), turn])

    def ranges(pose):
        return e.np.linalg.norm(beacons - pose[:2], axis=1)

    def error(log_noise, controls, measured, path):
        Q, R = e.np.diag(e.np.exp(log_noise[:3])), e.np.exp(log_noise[3]) * np.eye(3)

        def step(belief, inputs):
            (pose, P), (control, z) = belief, inputs
            F = e.jacobian(move)(pose, control)
            pose, P = move(pose, control), F @ P @ F.T + Q
            H = e.jacobian(ranges)(pose)
            gain = P @ H.T @ e.np.linalg.inv(H @ P @ H.T + R)
            pose = pose + gain @ (z - ranges(pose))
            return (pose, (np.eye(3) - gain @ H) @ P), pose[:2]

        _, estimates = e.scan(step, (np.zeros(3), np.eye(3)), (controls, measured))
        return e.np.mean((estimates - path) ** 2)

    angle = 0.05 * np.arange(1, 201)
    path = 2 * np.stack([np.sin(angle), 1 - np.cos(angle)], axis=1)
    controls = rng.normal([1, 0.5], 0.1, (200, 2))
    measured = rng.normal(np.linalg.norm(path[:, None] - beacons, axis=2), 0.2)
    return e.value_and_grad(error), (np.array([-5.0, -5, -6, -3]), controls, measured, path)


def epidemic(e, rng):
    """SEIR fit, 8 age groups, 120 days by Heun's method"""
    people = rng.uniform(5e4, 2e5, 8)

    def cost(params, contacts, cases):
        onset, recovery = e.np.exp(params["log_rates"])

        def slope(state, beta):
            S, E, sick = state
            infections = beta * params["susceptibility"] * S * (contacts @ (sick / people))
            return e.np.stack([-infections, infections - onset * E, onset * E - recovery * sick])

        def day(state, beta):
            first = slope(state, beta)
            state = state + (first + slope(state + first, beta)) / 2
            return state, onset * state[1]

        start = np.stack([people - 40, np.full(8, 30.0), np.full(8, 10.0)])
        _, expected = e.scan(day, start, e.np.repeat(e.np.exp(params["log_beta"]), 10))
        roughness = e.np.sum(e.np.diff(params["log_beta"]) ** 2)
        return roughness - e.stats.poisson.logpmf(cases, expected).sum()

    params = {
        "log_rates": np.log([0.25, 0.2]),
        "log_beta": rng.normal(-2.7, 0.1, 12),
        "susceptibility": rng.uniform(0.8, 1.2, 8),
    }
    data = rng.uniform(0.1, 1, (8, 8)), rng.poisson(20, (120, 8))
    return e.value_and_grad(cost), (params, *data)


def mixture_density(e, rng):
    """Mixture density network, 5 components, batch 256"""

    def loss(layers, x, y):
        for W, b in layers[:-1]:
            x = e.np.tanh(x @ W + b)
        logits, means, spreads = e.np.split(x @ layers[-1][0] + layers[-1][1], 3, axis=1)
        scales = e.softplus(spreads) + 1e-3
        densities = -(((y - means) / scales) ** 2 + e.np.log(2 * np.pi * scales**2)) / 2
        return -e.logsumexp(e.log_softmax(logits) + densities, axis=1).mean()

    layers = [_dense(rng, 2, 40), _dense(rng, 40, 40), _dense(rng, 40, 15)]
    return e.value_and_grad(loss), (layers, _singles(rng, 256, 2), _singles(rng, 256, 1))


def sparse_process(e, rng):
    """Sparse Gaussian process, Matérn kernel, 600 points, 25 inducing"""

    def bound(params, x, y):
        z, (length, variance, noise) = params[0], e.np.exp(params[1])

        def kernel(a, b):
            r = 3**0.5 * e.np.abs(a[:, None] - b[None, :]) / length
            return variance * (1 + r) * e.np.exp(-r)

        L = e.np.linalg.cholesky(kernel(z, z) + 1e-6 * np.eye(len(z)))
        A = e.linalg.solve_triangular(L, kernel(z, x), lower=True) / e.np.sqrt(noise)
        B, projected = np.eye(len(z)) + A @ A.T, A @ y
        fit = (y @ y - projected @ e.np.linalg.solve(B, projected)) / noise
        lost = len(x) * variance / noise - e.np.sum(A**2)
        return -(fit + lost + e.np.linalg.slogdet(B)[1] + len(x) * e.np.log(noise)) / 2

    x = rng.uniform(0, 10, 600)
    params = np.linspace(0, 10, 25), np.log([1.0, 1.0, 0.1])
    return e.value_and_grad(bound), (params, x, rng.normal(np.sin(x), 0.3))


def burgers(e, rng):
    """Burgers' equation, upwind, 256 cells, 200 steps"""
    x = np.linspace(0, 1, 256)
    dx, dt = x[1], 1e-3

    def misfit(start, viscosity, final):
        def step(u, _):
            left, middle, right = u[:-2], u[1:-1], u[2:]
            slope = e.np.where(middle > 0, middle - left, right - middle) / dx
            change = viscosity * (left - 2 * middle + right) / dx**2 - middle * slope
            return e.np.concatenate([u[:1], middle + dt * change, u[-1:]]), None

        u, _ = e.scan(step, start, length=200)
        return dx * e.np.sum((u - final) ** 2)

    start = np.sin(2 * np.pi * x) + 0.2
    return e.value_and_grad(misfit, (0, 1)), (start, np.array(3e-3), rng.normal(0.7 * start, 0.05))


def barycentre(e, rng):
    """Wasserstein barycentre of 4 histograms, 80 bins, 30 iterations"""
    bins = np.linspace(0, 1, 80)
    K = np.exp(-((bins[:, None] - bins) ** 2) / 0.01)

    def loss(logits, histograms, target):
        weights = e.softmax(logits)
        v = np.ones((4, 80))
        for _ in range(30):
            spread = (histograms / (v @ K)) @ K
            centre = e.np.exp(weights @ e.np.log(spread))
            v = centre / spread
        return e.np.sum(target * e.np.log(target / centre))

    bumps = np.exp(-((bins - rng.uniform(0.2, 0.8, (5, 1))) ** 2) / 0.02) + 1e-3
    bumps /= bumps.sum(1, keepdims=True)
    return e.value_and_grad(loss), (rng.normal(size=4), bumps[:4], bumps[4])


def cloth(e, rng):
    """Stretching and bending of a cloth, 1,682 triangles"""

    def energy(points, lower, upper):
        total, normals = 9.81e-3 * points[:, 2].sum(), []
        for faces in (lower, upper):
            a, b, c = points[faces[:, 0]], points[faces[:, 1]], points[faces[:, 2]]
            for edge, rest in ((b - a, 1), (c - a, 1), (c - b, 2**0.5)):
                total = total + 25 * e.np.sum((e.np.linalg.norm(edge, axis=1) - rest) ** 2)
            normal = e.np.cross(b - a, c - a)
            normals.append(normal / e.np.linalg.norm(normal, axis=1, keepdims=True))
        return total + e.np.sum(1 - e.np.sum(normals[0] * normals[1], axis=1))

    corner = np.arange(900).reshape(30, 30)[:-1, :-1].reshape(-1, 1)
    points = rng.normal(np.indices((30, 30, 1)).reshape(3, -1).T, 0.1)
    faces = corner + np.array([0, 30, 1]), corner + np.array([31, 1, 30])
    return e.value_and_grad(energy), (points, *faces)


def character_model(e, rng):
    """GRU on characters, width 48, 32 steps, batch 8"""

    def loss(params, text):
        def layer(name, *inputs):
            return e.np.concatenate(inputs, axis=-1) @ params[name][0] + params[name][1]

        def cell(h, x):
            update, reset = e.sigmoid(layer("update", x, h)), e.sigmoid(layer("reset", x, h))
            h = (1 - update) * h + update * e.np.tanh(layer("candidate", x, reset * h))
            return h, h

        _, states = e.scan(cell, np.zeros((8, 48), np.float32), params["embedding"][text[:-1]])
        scores = e.log_softmax(layer("output", states)).reshape(-1, 65)
        return -scores[np.arange(len(scores)), text[1:].ravel()].mean()

    params = {name: _dense(rng, 64, 48) for name in ("update", "reset", "candidate")}
    params |= {"embedding": _singles(rng, 65, 16), "output": _dense(rng, 48, 65)}
    return e.value_and_grad(loss), (params, rng.integers(65, size=(33, 8)))


def graph_attention(e, rng):
    """Two graph attention layers, 120 nodes, 4 heads"""

    def loss(layers, x, linked, classes):
        for W, source, target in layers:
            h = e.np.einsum("nf,hfd->hnd", x, W)
            scores = h @ source + (h @ target).transpose(0, 2, 1)
            scores = e.np.where(linked, e.np.maximum(scores, 0.2 * scores), -1e9)
            heads = e.softmax(scores, axis=-1) @ h
            x = e.relu(heads.transpose(1, 0, 2).reshape(len(x), -1))
        return -(classes * e.log_softmax(heads.mean(0))).sum(1).mean()

    shapes = (4, 32, 8), (4, 8, 1), (4, 8, 1)
    layers = [[0.3 * _singles(rng, *shape) for shape in shapes] for _ in range(2)]
    linked = rng.random((120, 120)) < 0.04
    linked = linked | linked.T | np.eye(120, dtype=bool)
    classes = np.eye(8, dtype=np.float32)[rng.integers(8, size=120)]
    return e.value_and_grad(loss), (layers, _singles(rng, 120, 32), linked, classes)


def regulator(e, rng):
    """Inverse optimal control, 8 states, 3 inputs, 50 Riccati steps"""

    def loss(log_costs, A, B, starts, shown):
        Q, R = (e.np.diag(e.np.exp(costs)) for costs in log_costs)

        def earlier(P, _):
            gain = e.np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)
            closed = A - B @ gain
            return Q + gain.T @ R @ gain + closed.T @ P @ closed, gain

        def later(x, gain):
            u = -gain @ x
            return A @ x + B @ u, u

        _, gains = e.scan(earlier, Q, length=50)
        return e.np.mean((e.scan(later, starts, gains[::-1])[1] - shown) ** 2)

    system = rng.normal(np.eye(8), 0.05), rng.normal(0, 0.3, (8, 3))
    data = rng.normal(size=(8, 10)), rng.normal(size=(50, 3, 10))
    return e.value_and_grad(loss), ((np.zeros(8), np.zeros(3)), *system, *data)


def digit_classifier(e, rng):
    """SGD step of two convolutions with pooling, 16 images of 16 × 16"""

    def block(x, kernel, bias):
        n, size = x.shape[:2]
        x = e.np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        patches = [x[:, i : i + size, j : j + size] for i in range(3) for j in range(3)]
        x = e.relu(e.np.concatenate(patches, axis=-1) @ kernel + bias)
        return x.reshape(n, size // 2, 2, size // 2, 2, -1).max(axis=(2, 4))

    def loss(layers, images, labels):
        x = block(block(images, *layers[0]), *layers[1])
        logits = x.reshape(len(x), -1) @ layers[2][0] + layers[2][1]
        return (e.logsumexp(logits, axis=1) - logits[np.arange(len(x)), labels]).mean()

    def step(layers, images, labels):
        pairs = zip(layers, e.grad(loss)(layers, images, labels), strict=True)
        return [(W - 0.1 * dW, b - 0.1 * db) for (W, b), (dW, db) in pairs]

    layers = [_dense(rng, 9, 8), _dense(rng, 72, 16), _dense(rng, 256, 10)]
    return step, (layers, _singles(rng, 16, 16, 16, 1), rng.integers(10, size=16))


def skinning(e, rng):
    """Jacobian of a skinned hand, 15 joints, 100 vertices"""
    offsets, vertices = rng.normal(size=(15, 3)), rng.normal(size=(100, 3))
    weights = rng.dirichlet(np.full(15, 0.2), 100)
    generators = np.cross(np.eye(3), rng.normal(size=(15, 1, 3)))
    generators /= np.linalg.norm(generators, axis=(1, 2), keepdims=True) / 2**0.5

    def residuals(angles, seen):
        rotations, origins = [], []
        for joint, K in enumerate(generators):
            if joint % 3 == 0:  # each finger starts at the palm
                R, origin = np.eye(3), np.zeros(3)
            origin = origin + R @ offsets[joint]
            angle = angles[joint]
            R = R @ (np.eye(3) + e.np.sin(angle) * K + (1 - e.np.cos(angle)) * K @ K)
            rotations.append(R)
            origins.append(origin)
        turned = e.np.einsum("vj,jab,vb->va", weights, e.np.stack(rotations), vertices)
        return (turned + weights @ e.np.stack(origins) - seen).ravel()

    return e.jacobian(residuals), (rng.uniform(0, 1, 15), rng.normal(size=(100, 3)))


def argon(e, rng):
    """Lennard-Jones forces, 125 atoms in a periodic box"""

    def energy(positions, box):
        apart = positions[:, None] - positions[None]
        apart = apart - box * e.np.round(apart / box)
        r2 = e.np.sum(apart**2, axis=-1) + np.eye(len(positions))
        pairs = e.np.where(r2 < 2.5**2, 4 * (r2**-6 - r2**-3), 0.0)
        return e.np.triu(pairs, 1).sum()

    positions = rng.normal(1.1 * np.indices((5, 5, 5)).reshape(3, -1).T, 0.04)
    return e.value_and_grad(energy), (positions, np.array(5.5))


def leapfrog(e, rng):
    """Hamiltonian Monte Carlo, 800 answers in 30 groups, 16 leapfrog steps"""

    def log_posterior(q, X, groups, y):
        slopes, effects, log_scale = q[:6], q[6:-1], q[-1]
        logits = X @ slopes + e.np.exp(log_scale) * effects[groups]
        return e.np.sum(y * logits - e.np.logaddexp(0, logits)) + e.stats.norm.logpdf(q).sum()

    def propose(q, p, *data):
        force = e.grad(lambda q: log_posterior(q, *data))

        def step(state, _, h=0.02):
            q, p, push = state
            q = q + h * (p + h / 2 * push)
            new_push = force(q)
            return (q, p + h / 2 * (push + new_push), new_push), None

        (end, momentum, _), _ = e.scan(step, (q, p, force(q)), length=16)
        gain = log_posterior(end, *data) - log_posterior(q, *data)
        return end, gain + (p @ p - momentum @ momentum) / 2

    data = rng.normal(size=(800, 6)), rng.integers(30, size=800), rng.integers(2, size=800) * 1.0
    return propose, (rng.normal(0, 0.2, 37), rng.normal(size=37), *data)


def physics_informed(e, rng):
    """Physics-informed network for Poisson's equation, 2-20-20-1, 200 points"""

    def u(layers, x):
        for W, b in layers[:-1]:
            x = e.np.tanh(x @ W + b)
        return (x @ layers[-1][0] + layers[-1][1])[0]

    def loss(layers, inside, boundary):
        def residual(x):
            return e.np.trace(e.hessian(u, 1)(layers, x)) + e.np.prod(e.np.sin(np.pi * x))

        edge = e.vmap(u, (None, 0))(layers, boundary)
        return e.np.mean(e.vmap(residual)(inside) ** 2) + e.np.mean(edge**2)

    layers = [_dense(rng, 2, 20), _dense(rng, 20, 20), _dense(rng, 20, 1)]
    inside, boundary = rng.random((200, 2), np.float32), rng.random((40, 2), np.float32)
    boundary[:20, 0], boundary[20:, 1] = boundary[:20, 0].round(), boundary[20:, 1].round()
    return e.value_and_grad(loss), (layers, inside, boundary)


def survival(e, rng):
    """Newton step of a Cox model, 1,000 patients, 10 covariates"""

    def cost(beta, X, times, died):
        order = e.np.argsort(-times)
        risk = X[order] @ beta
        return -e.np.sum(died[order] * (risk - e.np.log(e.np.cumsum(e.np.exp(risk)))))

    def step(beta, *data):
        return beta - e.np.linalg.solve(e.hessian(cost)(beta, *data), e.grad(cost)(beta, *data))

    data = rng.normal(size=(1000, 10)), rng.exponential(size=1000), rng.random(1000) < 0.7
    return step, (rng.normal(0, 0.1, 10), *data)


PROGRAMS = (
    robot_tracking, epidemic, mixture_density, sparse_process, burgers, barycentre, cloth,
    character_model, graph_attention, regulator, digit_classifier, skinning, argon, leapfrog,
    physics_informed, survival,
)  # fmt: skip
