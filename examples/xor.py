"""A network learns XOR, and its computation graph is saved as a picture in ./output."""

from pathlib import Path

import numpy as np

import nn
import tinygrad_it as ti

STEPS = 500


def main() -> None:
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    y = np.array([[0], [1], [1], [0]])
    model = nn.MLP([2, 4, 1], activation="tanh", rng=0)
    optimizer = nn.SGD(model.parameters(), lr=0.5, momentum=0.9)
    print(model, end="\n\n")

    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        loss = nn.binary_cross_entropy_with_logits(model(X), y)
        loss.backward()
        optimizer.step()
        if step in (1, 10, 25, 50) or step % 100 == 0:
            print(f"step {step:3}  loss {loss:.4f}")

    probabilities = ti.sigmoid(model(X)).numpy()
    print("\ninput  target  output")
    for (a, b), (target,), (probability,) in zip(X, y, probabilities, strict=True):
        print(f" {a} {b}     {target}     {probability:.3f}")
    print(f"{np.sum((probabilities > 0.5) == y)} of {len(y)} correct")

    picture, folder = ti.draw(loss), Path("output").resolve()
    folder.mkdir(exist_ok=True)
    print("\nThe last step's graph, with its values and gradients:")
    for path in (folder / "xor.svg", folder / "xor.png"):
        picture.save(path)
        print(f"  {path}")


if __name__ == "__main__":
    main()
