# Backpropagation
# δ = ∂cost/∂z is a neuron's share of the
# blame. Press Start, and step through both
# passes.
import numpy as np

import tinygrad_it as ti

x, Y = np.array([1.0, -0.5]), 1.0
w = ti.Tensor([0.3, 0.8], requires_grad=True)
θ = ti.Tensor(0.2, requires_grad=True)

z = w @ x - θ
y = np.tanh(z)
cost = (y - Y) ** 2 / 2
cost.backward()

δ = (y.item() - Y) * (1 - y.item() ** 2)
print("by hand:   ", δ * x, f"{-δ:.4f}")
print("the engine:", w.grad, f"{θ.grad:.4f}")
ti.draw(cost)
