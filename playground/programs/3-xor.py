# A network learns XOR
# Drag the width down, and then drag the
# seed: with few hidden neurons, not every
# start gets there.
import numpy as np

import nn
import tinygrad_it as ti

width, seed, steps = 4, 0, 150

X = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])
y = np.array([[0.0], [1], [1], [0]])
model = nn.MLP([2, width, 1], "tanh", rng=seed)
sgd = nn.SGD(model.parameters(), 0.5, momentum=0.9)
cost = nn.binary_cross_entropy_with_logits

for _ in range(steps):
    cost(model(X), y).backward()
    sgd.step()
    sgd.zero_grad()

logits = model(X)
loss = cost(logits, y)
p = ti.sigmoid(logits).numpy()
for (a, b), (answer,) in zip(X, p, strict=True):
    print(f"{a:.0f} xor {b:.0f} = {answer:.3f}")
