"""Train a small network on handwritten digits, and serve a pad on which it reads yours."""

import argparse
import errno
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from digit_data import Digits, load_digits
from digit_ink import SIDE, as_mnist
from digit_reader import accuracy, new_network, read, train
from digit_server import PadServer, Strokes

import nn

STEPS_ON_SAMPLE, STEPS_ON_FOLDER = 2500, 12_000


def answer(model: nn.MLP, strokes: Strokes, pen: float) -> dict[str, Any]:
    image = as_mnist(strokes, pen)
    if image is None:
        return {"digit": None}
    probabilities, gradients = read(model, image)
    return {
        "digit": int(probabilities.argmax()),
        "probabilities": probabilities.tolist(),
        "image": image.astype(float).round(3).tolist(),
        "gradients": gradients.astype(float).round(4).tolist(),
    }


def digits_in(folder: str | None) -> Digits:
    digits = load_digits(folder)
    if (pixels := digits.X_train.shape[1]) != SIDE**2:
        raise ValueError(f"the images in {folder} have {pixels} pixels, not {SIDE} × {SIDE}.")
    return digits


def network(folder: str | None, file: Path | None) -> nn.MLP:
    """The one kept in `file`, or else a new one, which is then kept there."""
    if file and file.exists():
        nn.load(model := new_network(), file)
        print(f"Loaded {file}. Delete it to train again.")
        if folder:
            report(model, digits_in(folder))
        return model
    if file and not file.parent.is_dir():
        raise NotADirectoryError(f"cannot keep the model in {file}: its folder does not exist.")
    start, digits = time.perf_counter(), digits_in(folder)
    print(f"Training on {len(digits.X_train):,} digits...", flush=True)
    model = train(digits.X_train, digits.y_train, STEPS_ON_FOLDER if folder else STEPS_ON_SAMPLE)
    print(f"Trained in {time.perf_counter() - start:.1f} s.")
    report(model, digits)
    if file:
        nn.save(model, file)
        print(f"Saved {file}.")
    return model


def report(model: nn.MLP, digits: Digits) -> None:
    share = accuracy(model, digits.X_test, digits.y_test)
    print(f"Accuracy on {len(digits.y_test):,} held-out digits: {share:.2%}")


def listen(port: int) -> PadServer:
    try:
        return PadServer(port)
    except OSError as error:
        problem = "is in use" if error.errno == errno.EADDRINUSE else f"is not open to us ({error})"
        raise OSError(f"port {port} {problem}. Pass another --port, or 0 for a free one.") from None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", metavar="FOLDER", help="all of MNIST, as IDX files (default: a packaged sample)"
    )
    parser.add_argument(
        "--model", metavar="FILE", type=Path, help="load the network from here, or train and save"
    )
    parser.add_argument("--port", type=int, default=8000, help="default: 8000; 0 for a free one")
    args = parser.parse_args()
    if not 0 <= args.port < 2**16:
        parser.error("--port must be from 0 to 65535")
    try:
        # The port comes first, so that a busy one does not waste the training.
        with suppress(KeyboardInterrupt), listen(args.port) as server:
            model = network(args.data, args.model and args.model.expanduser())
            server.answer = partial(answer, model)
            print(f"Draw at {server.url} (Ctrl-C stops the server)", flush=True)
            server.serve_forever()
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
