# Where did the NaN begin?
# Read the diagnosis. Then drag a number
# until there is nothing left to find.
import numpy as np

import tinygrad_it as ti

w = ti.Tensor([0.9, 0.2, 0.7], requires_grad=True)

with ti.record_lines(), np.errstate(all="ignore"):
    p = w - 0.3
    surprise = -np.log(p)
    loss = surprise.mean()

print(f"loss = {loss:.4f}")
