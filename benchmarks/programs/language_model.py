"""A character-level transformer that learns to count in English."""

import numpy as np

import nn
import tinygrad_it as ti

CONTEXT, WIDTH, HEADS, DEPTH, BATCH, RATE = 32, 48, 4, 2, 16, 5e-3
UNITS = ["", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
TEXT = "".join(f"{tens}-{unit}".rstrip("-") + ", " for tens in TENS for unit in UNITS)
ALPHABET = sorted(set(TEXT))


def encode(text):
    return np.array([ALPHABET.index(character) for character in text])


def batches(size=BATCH):
    """Endless pieces of the text, each with the characters that follow."""
    rng, codes = np.random.default_rng(0), encode(TEXT)
    while True:
        places = rng.integers(len(codes) - CONTEXT, size=(size, 1)) + np.arange(CONTEXT)
        yield codes[places], codes[places + 1]


class Block(nn.Module):
    def __init__(self, width, **options):
        self.norm1 = nn.LayerNorm(width, **options)
        self.qkv = nn.Linear(width, 3 * width, **options)
        self.mix = nn.Linear(width, width, **options)
        self.norm2 = nn.LayerNorm(width, **options)
        self.mlp = nn.MLP([width, 4 * width, width], "gelu", **options)

    def attend(self, x):
        batch, length, width = x.shape
        q, k, v = self.qkv(x).reshape(batch, length, 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
        scores = q @ k.mT / (width // HEADS) ** 0.5
        weights = ti.softmax(np.where(np.tri(length, dtype=bool), scores, -np.inf))
        return self.mix((weights @ v).swapaxes(1, 2).reshape(x.shape))

    def forward(self, x):
        x = x + self.attend(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Model(nn.Module):
    def __init__(self, width=WIDTH, dtype=np.float32):
        options = {"rng": np.random.default_rng(0), "dtype": dtype}
        self.characters = nn.Embedding(len(ALPHABET), width, **options)
        self.places = nn.Embedding(CONTEXT, width, **options)
        self.blocks = nn.Sequential(*[Block(width, **options) for _ in range(DEPTH)])
        self.norm = nn.LayerNorm(width, **options)
        self.head = nn.Linear(width, len(ALPHABET), **options)

    def forward(self, codes):
        x = self.characters(codes) + self.places(np.arange(codes.shape[1]))
        return self.head(self.norm(self.blocks(x)))


def loss_of(model, codes, following):
    return nn.cross_entropy(model(codes), following)


def training_step(model):
    optimizer = nn.AdamW(model.parameters(), lr=RATE)

    def step(codes, following):
        optimizer.zero_grad()
        loss = loss_of(model, codes, following)
        loss.backward()
        nn.clip_grad_norm(model.parameters(), 1.0)
        optimizer.step()
        return loss

    return step


@ti.no_grad()
def continued(model, text, length):
    for _ in range(length):
        text += ALPHABET[model(encode(text[-CONTEXT:])[None])[0, -1].argmax()]
    return text


if __name__ == "__main__":
    model = Model()
    step = ti.jit(training_step(model))
    for _, batch in zip(range(500), batches(), strict=False):
        loss = step(*batch)
    print(f"loss {loss:.3f}:", continued(model, "forty-seven, ", 80))
