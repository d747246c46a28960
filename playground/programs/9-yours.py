# Your own program
# The picture is of `loss`, or of whatever
# you pass to ti.draw. You have numpy,
# tinygrad_it and nn.
import numpy as np

import tinygrad_it as ti

a = ti.Tensor(2.0, requires_grad=True)
loss = a * np.sin(a)
