# The perceptron
# Its correction, adding y·x to w after a
# mistake, is one step down this loss. Drag
# w until the example is on the right side,
# and the gradient is gone.
import numpy as np

import tinygrad_it as ti

x = np.array([1.0, 2.0, 1.0])
y = 1.0
w = ti.Tensor([0.5, -0.8, 0.2], requires_grad=True)

score = w @ x
loss = ti.relu(-y * score)

loss.backward()
print("a mistake" if loss > 0 else "no mistake")
print("the correction is", 0 - w.grad)
