# A gradient vanishes
# Each layer multiplies the gradient by its
# slope, and a sigmoid's is at most ¼. Drag
# the depth up to 12 and read the diagnosis.
# Then try ti.relu.
import tinygrad_it as ti

depth = 4
x = ti.Tensor(0.5, requires_grad=True)

h = x
for _ in range(depth):
    h = ti.sigmoid(h)

h.backward()
print(f"∂h/∂x = {x.grad:.3g}")
ti.draw(h)
