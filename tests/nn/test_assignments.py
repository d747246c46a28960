"""Assignments of a first course, as someone who knows PyTorch writes them. Each must learn."""

import math

import numpy as np
import pytest

import nn
import tinygrad_it as ti


@pytest.fixture(autouse=True)
def seeded():
    nn.manual_seed(0)


def randn(*s):
    return ti.Random().standard_normal(s).astype(np.float32)


def assert_learns(params, f, n=30, lr=1e-2):
    opt = nn.Adam(params, lr=lr)
    losses = []
    for _ in range(n):
        opt.zero_grad(set_to_none=True)
        loss = f()
        loss.backward()
        opt.step()
        losses.append(loss.item())
    assert losses[-1] < 0.8 * losses[0], (losses[0], losses[-1])


def images(n=16, c=1):
    y = np.arange(n) % 2
    x = randn(n, c, 8, 8) * 0.3
    x[y == 1, :, :4] += 1
    return ti.Tensor(x), ti.Tensor(y)


def text(b=8, t=6, v=7):
    s = (np.arange(t + 1) + np.arange(b)[:, None]) % v
    return ti.Tensor(s[:, :-1]), ti.Tensor(s[:, 1:])


def blobs():
    y = np.arange(30) % 3
    return ti.Tensor(randn(30, 4) * 0.3 + np.eye(4, dtype=np.float32)[y]), ti.Tensor(y)


def test_bigram():
    x, y = text()
    xs, ys = x.view(-1), y.view(-1)
    W = ti.Tensor(randn(7, 7), requires_grad=True)
    for _ in range(30):
        counts = (nn.one_hot(xs, num_classes=7).float() @ W).exp()
        probs = counts / counts.sum(1, keepdim=True)
        loss = -probs[np.arange(len(ys)), ys].log().mean() + 0.01 * (W**2).mean()
        W.grad = None
        loss.backward()
        W.data += -10 * W.grad
    assert loss.item() < 0.5
    assert 0 <= probs[0].multinomial(num_samples=1, replacement=True).item() < 7


def test_causal_conv():
    e, c = nn.Embedding(7, 4), nn.Conv1d(4, 7, 2, dilation=2)
    x, y = text()
    assert_learns(
        [*e.parameters(), *c.parameters()],
        lambda: nn.cross_entropy(c(np.pad(e(x).mT, ((0, 0), (0, 0), (2, 0)))).mT, y),
        lr=0.05,
    )


def test_gpt():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.ln = nn.LayerNorm(8, bias=False)
            self.qkv = nn.Linear(8, 24)
            self.c_proj = nn.Linear(8, 8)
            self.mlp = nn.Sequential(
                nn.Linear(8, 16), nn.GELU(approximate="tanh"), nn.Linear(16, 8), nn.Dropout(0.0)
            )
            self.register_buffer("bias", ti.Tensor(np.tril(np.ones((6, 6)))).view(1, 1, 6, 6))

        def forward(self, x):
            B, L, C = x.shape
            q, k, v = (
                t.view(B, L, 2, 4).swapaxes(1, 2) for t in self.qkv(self.ln(x)).split(8, dim=2)
            )
            att = (q @ k.swapaxes(-2, -1)) / math.sqrt(k.shape[-1])
            y = ti.softmax(att.masked_fill(self.bias[:, :, :L, :L] == 0, float("-inf")), dim=-1) @ v
            y2 = nn.scaled_dot_product_attention(
                q, k, v, attn_mask=None, dropout_p=0.0, is_causal=True
            )
            assert np.allclose(y.detach().numpy(), y2.detach().numpy(), atol=1e-5)
            x = x + self.c_proj(y.swapaxes(1, 2).contiguous().view(B, L, C))
            return x + self.mlp(x)

    class GPT(nn.Module):
        def __init__(self):
            super().__init__()
            self.t = nn.ModuleDict(
                {
                    "wte": nn.Embedding(7, 8),
                    "wpe": nn.Embedding(6, 8),
                    "h": nn.ModuleList([Block()]),
                }
            )
            self.head = nn.Linear(8, 7, bias=False)
            self.t.wte.weight = self.head.weight
            self.apply(self._init)

        def _init(self, m):
            if isinstance(m, (nn.Linear, nn.Embedding)):
                nn.init.normal_(m.weight, mean=0.0, std=0.02)
            if isinstance(m, nn.Linear) and m.bias is not None:
                nn.init.zeros_(m.bias)

        def forward(self, i):
            x = self.t.wte(i) + self.t.wpe(np.arange(i.shape[1]))
            for b in self.t.h:
                x = b(x)
            return self.head(x)

    m = GPT()
    ps = dict(m.named_parameters())
    x, y = text()
    opt = nn.AdamW(
        [
            {"params": [p for p in ps.values() if p.dim() >= 2], "weight_decay": 0.1},
            {"params": [p for p in ps.values() if p.dim() < 2], "weight_decay": 0.0},
        ],
        lr=0.03,
        betas=(0.9, 0.95),
    )
    for i in range(60):
        for g in opt.param_groups:
            g["lr"] = 0.03 * min(1, (i + 1) / 5)
        z = m(x)
        loss = nn.cross_entropy(z.view(-1, z.shape[-1]), y.view(-1), ignore_index=-1)
        loss.backward()
        nn.clip_grad_norm(m.parameters(), 1.0)
        opt.step()
        opt.zero_grad(set_to_none=True)
    assert loss.item() < 1

    @ti.no_grad()
    def generate(idx):
        for _ in range(3):
            z = m(idx[:, -6:])[:, -1, :] / 0.8
            v, _ = z.topk(3)
            z[z < v[:, [-1]]] = -float("Inf")
            idx = np.concatenate((idx, ti.softmax(z, dim=-1).multinomial(num_samples=1)), axis=1)
        return idx

    assert len(generate(x[:1, :1])[0].tolist()) == 4


def test_svm():
    x, y = blobs()
    W = nn.Parameter(ti.Tensor(randn(4, 3) * 0.01))

    def f():
        s = x.mm(W)
        m = (s - s.gather(1, y.view(-1, 1)) + 1).clamp(min=0)
        m[np.arange(30), y] = 0
        return m.sum() / 30 + 1e-3 * np.sum(W * W)

    assert_learns([W], f, lr=0.05)


class CNN(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(in_channels=1, out_channels=4, kernel_size=3, padding=1)
        self.drop = nn.Dropout2d(0.1)
        self.fc = nn.Linear(64, 2)

    def forward(self, x):
        return self.fc(nn.max_pool2d(ti.relu(self.drop(self.conv(x))), 2).flatten(start_dim=1))


def test_saliency_fooling():
    x, y = images()
    m = CNN()
    assert_learns(m.parameters(), lambda: nn.cross_entropy(m(x), y))
    m.eval()
    for p in m.parameters():
        p.requires_grad = False
    x.requires_grad_()
    m(x).gather(1, y.view(-1, 1)).squeeze().backward(np.ones(16))
    sal = abs(x.grad).max(1)
    assert sal.shape == (16, 8, 8)
    f = x[:1].detach().clone().requires_grad_()
    for _ in range(50):
        s = m(f)
        if s.argmax(1).item() == 1:
            return
        s[0, 1].backward()
        f.data += f.grad / np.linalg.norm(f.grad)
        f.grad = None
        f.data = f.data.clip(-3, 3)
    pytest.fail("the image never fooled the network")


def test_captioner():
    x, y = text()
    feat = ti.Tensor(randn(8, 5))
    p, e, c, o = ms = nn.ModuleList(
        [nn.Linear(5, 8), nn.Embedding(7, 4, padding_idx=0), nn.LSTMCell(4, 8), nn.Linear(8, 7)]
    )

    def f():
        h = p(feat)
        s = np.zeros_like(h)
        hs = []
        for w in e(x).unbind(1):
            h, s = c(w, (h, s))
            hs.append(h)
        return nn.cross_entropy(o(np.stack(hs, axis=1)), y, ignore_index=0)

    assert_learns(ms.parameters(), f, lr=0.03)


def test_transformer():
    x, y = text()
    e, o = nn.Embedding(7, 8), nn.Linear(8, 7)
    a = nn.MultiheadAttention(8, 2, batch_first=True)
    t = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(
            d_model=8, nhead=2, dim_feedforward=16, dropout=0.1, batch_first=True
        ),
        num_layers=2,
    )
    pe = ti.Tensor(np.zeros((6, 8), np.float32))
    pe[:, 0::2] = np.sin(ti.Tensor(np.arange(6)).unsqueeze(1).float() * np.ones(4, np.float32))
    mask = np.triu(np.ones((6, 6), bool), 1)

    def f():
        h = t(e(x) + pe, mask=mask, src_key_padding_mask=x == 99)
        h, _ = a(h, h, h, attn_mask=mask)
        return nn.cross_entropy(o(h).reshape(-1, 7), y.reshape(-1))

    assert_learns(nn.ModuleList([e, o, a, t]).parameters(), f)


def test_lstm_lm():
    x, y = (t.t().contiguous() for t in text())
    e, r, o = ms = nn.ModuleList(
        [nn.Embedding(7, 8), nn.LSTM(8, 8, num_layers=2, dropout=0.1), nn.Linear(8, 7)]
    )
    nn.init.uniform_(e.weight, -0.1, 0.1)
    w = ms.parameters()[0]
    hid = (w.new_zeros(2, 8, 8), w.new_zeros(2, 8, 8))

    def f():
        nonlocal hid
        out, hid = r(e(x), tuple(h.detach() for h in hid))
        return nn.NLLLoss()(nn.LogSoftmax(dim=1)(o(out).view(-1, 7)), y.view(-1))

    assert_learns(ms.parameters(), f, lr=0.05)


def test_seq2seq():
    x, y = text(t=3)
    e, enc, dec, o = ms = nn.ModuleList(
        [
            nn.Embedding(7, 8),
            nn.GRU(8, 8, batch_first=True),
            nn.GRU(16, 8, batch_first=True),
            nn.Linear(8, 7),
        ]
    )

    def f():
        mem, h = enc(e(x))
        tok = x.new_zeros((8, 1))
        loss = 0
        for t in range(3):
            w = h.permute(1, 0, 2).bmm(mem.swapaxes(1, 2)).softmax(dim=-1)
            out, h = dec(np.concatenate([e(tok), w.bmm(mem)], axis=2), h)
            z = o(out)
            loss += nn.cross_entropy(z.squeeze(1), y[:, t])
            _, top = z.topk(1)
            tok = top.squeeze(-1).detach()
        return loss

    assert_learns(ms.parameters(), f, lr=0.03)


def test_vae():
    x = ti.Tensor(images()[0] > 0.5).float().view(-1, 64)
    e, d = nn.Linear(64, 4), nn.Linear(2, 64)

    def f():
        mu, lv = e(x).chunk(2, dim=-1)
        z = mu + np.exp(0.5 * lv) * randn(*mu.shape)
        return nn.binary_cross_entropy(ti.sigmoid(d(z)), x, reduction="sum") - 0.5 * np.sum(
            1 + lv - mu.pow(2) - lv.exp()
        )

    assert_learns([*e.parameters(), *d.parameters()], f, lr=0.03)
