# One neuron
# Drag an underlined number sideways: the
# values and gradients follow.
import numpy as np

import tinygrad_it as ti

x = ti.Tensor(2.0)
w = ti.Tensor(0.8, requires_grad=True)
b = ti.Tensor(-1.0, requires_grad=True)

z = w * x + b
h = np.tanh(z)
loss = (h - 1) ** 2

loss.backward()
print(f"loss     = {loss:.4f}")
print(f"∂loss/∂w = {w.grad:.4f}")
print(f"∂loss/∂b = {b.grad:.4f}")
