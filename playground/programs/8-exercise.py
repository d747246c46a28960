# Exercise: mend the gradients
# The attempt below has two slips in it.
# Read the marks, mend it, and run it until
# you have all six.
import numpy as np

import nn
import tinygrad_it as ti

x, Y = np.array([1.0, -0.5]), np.array([1.0, 0.0])
W1 = nn.Parameter([[0.1, -0.2], [0.6, 0.3]])
W0 = nn.Parameter([[1.3, 0.9], [-0.7, -1.2]])
t1 = nn.Parameter([-0.5, 0.4])  # the thresholds
t0 = nn.Parameter([0.2, -0.3])

z1 = W1 @ x - t1
y1 = np.tanh(z1)
z0 = W0 @ y1 - t0
y0 = np.tanh(z0)
loss = ((y0 - Y) ** 2).sum() / 2

# The attempt: the loss's gradient in each tensor.
d0 = (y0 - Y) * (1 - y0**2)
d1 = (W0.T @ d0) * (1 - z1**2)
attempt = {
    z0: d0,
    W0: np.outer(d0, y1),
    t0: d0,
    z1: d1,
    W1: np.outer(d1, x),
    t1: -d1,
}
print(ti.testing.grade(loss, attempt))
