# The marble
# A bowl has its bottom at 0, and a dent
# near −2. Drag the momentum up until the
# marble rolls through.
import numpy as np

import nn

rate, momentum = 0.10, 0.5
w = nn.Parameter(-4.0)
sgd = nn.SGD([w], rate, momentum=momentum)

for step in range(81):
    dent = np.exp(-8 * (w + 2) ** 2)
    loss = 0.15 * w**2 - 0.35 * dent
    if step % 10 == 0:
        track = "·" * round(6 * (w.item() + 4))
        print(f"{step:3} {w:6.2f} {track[:40]}●")
    sgd.zero_grad()
    loss.backward()
    sgd.step()
