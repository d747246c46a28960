"""A ResNet-18 that was trained with PyTorch gives the same numbers here.

It downloads 47 MB, so it runs only with TINYGRAD_IT_DOWNLOADS=1, `huggingface_hub` and PyTorch.
"""

import os

import numpy as np
import pytest

import nn
import tinygrad_it as ti

pytestmark = pytest.mark.skipif(
    not os.environ.get("TINYGRAD_IT_DOWNLOADS"), reason="set TINYGRAD_IT_DOWNLOADS=1 to download"
)


def resnet18(nn, **dtype):
    """The same source for both libraries."""

    def conv(n_in, n_out, size, stride):
        return nn.Conv2d(n_in, n_out, size, stride, size // 2, bias=False, **dtype)

    class Block(nn.Module):
        def __init__(self, n_in, n_out):
            super().__init__()
            self.conv1, self.bn1 = (
                conv(n_in, n_out, 3, n_out // n_in),
                nn.BatchNorm2d(n_out, **dtype),
            )
            self.conv2, self.bn2 = conv(n_out, n_out, 3, 1), nn.BatchNorm2d(n_out, **dtype)
            self.downsample = nn.Identity()
            if n_in != n_out:
                self.downsample = nn.Sequential(
                    conv(n_in, n_out, 1, 2), nn.BatchNorm2d(n_out, **dtype)
                )

        def forward(self, x):
            change = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
            return (self.downsample(x) + change).relu()

    class ResNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv1, self.bn1 = conv(3, 64, 7, 2), nn.BatchNorm2d(64, **dtype)
            self.layer1, self.layer2, self.layer3, self.layer4 = (
                nn.Sequential(Block(max(n // 2, 64), n), Block(n, n)) for n in (64, 128, 256, 512)
            )
            self.maxpool, self.avgpool = nn.MaxPool2d(3, 2, 1), nn.AdaptiveAvgPool2d(1)
            self.fc = nn.Linear(512, 1000, **dtype)

        def forward(self, x):
            x = self.maxpool(self.bn1(self.conv1(x)).relu())
            x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
            return self.fc(self.avgpool(x)[:, :, 0, 0])

    return ResNet().eval()


# In float32, rounding can put a ReLU on the other side of its kink, which moves the gradient.
@pytest.mark.parametrize(
    ("dtype", "limits"), [("float64", (1e-12, 1e-12)), ("float32", (1e-5, 1e-2))]
)
def test_logits_and_input_gradient(dtype, limits):
    torch, hub = pytest.importorskip("torch"), pytest.importorskip("huggingface_hub")
    from safetensors.torch import load_file

    path = hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    ours, theirs = resnet18(nn, dtype=dtype), resnet18(torch.nn, dtype=getattr(torch, dtype))
    nn.load(ours, path)
    theirs.load_state_dict(load_file(path))
    image = np.random.default_rng(0).normal(size=(1, 3, 224, 224)).astype(dtype)
    a, b = ti.Tensor(image, requires_grad=True), torch.tensor(image, requires_grad=True)
    logits, expected = ours(a), theirs(b)
    logits.max().backward()
    expected.max().backward()
    pairs = (logits.numpy(), expected.detach().numpy()), (a.grad, b.grad.numpy())
    for (found, wanted), limit in zip(pairs, limits, strict=True):
        assert found.dtype == dtype
        assert np.linalg.norm(found - wanted) < limit * np.linalg.norm(wanted)
