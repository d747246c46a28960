"""Saving, loading, resuming, and files that are wrong."""

import json
import os
import pickle
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy

import nn

VERSION_1 = Path(__file__).parents[2] / "fixtures" / "checkpoint_v1.safetensors"
VERSION_2 = VERSION_1.with_name("checkpoint_v2.safetensors")
X = np.random.default_rng(0).normal(size=(20, 2))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def build(seed, kind=nn.Adam, hidden=3, activation=nn.Tanh, dtype=np.float64, **settings):
    options = {"rng": np.random.default_rng(seed), "dtype": dtype}
    dropout = nn.Dropout(0.25, rng=seed)
    layers = nn.Linear(2, hidden, **options), activation(), dropout, nn.Linear(hidden, 1, **options)
    model = nn.Sequential(*layers)
    return model, kind(model.parameters(), **{"lr": 0.1} | settings)


def take_steps(model, optimizer, count):
    for _ in range(count):
        nn.mse_loss(model(X), X[:, :1] ** 2).backward()
        optimizer.step()


def assert_refused(path, message, model, optimizer=None):
    before = pickle.dumps((model, optimizer))
    with pytest.raises(ValueError, match=message):
        nn.load(model, path, optimizer)
    assert pickle.dumps((model, optimizer)) == before


def edit_metadata(path, **changes):
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    safetensors.numpy.save_file(safetensors.numpy.load(path.read_bytes()), path, metadata | changes)
    return metadata


def test_any_layout_and_rank_comes_back(path):
    def holder(matrix, scalar):
        model = nn.Module()
        model.parts = [nn.Parameter(matrix.T), nn.Parameter(scalar), nn.Parameter(np.zeros((0, 2)))]
        return model

    saved, loaded = holder(np.arange(6.0).reshape(2, 3), 7.0), holder(np.zeros((2, 3)), 0.0)
    nn.save(saved, str(path))
    nn.load(loaded, str(path))
    assert [p.tolist() for p in loaded.parts] == [[[0, 3], [1, 4], [2, 5]], 7, []]
    assert edit_metadata(path)["format_version"] == "2"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (nn.SGD, {"momentum": 0.9, "weight_decay": 0.1}),
        (nn.Inertia, {"inertia": 0.3}),
        (nn.Adam, {"betas": (0.5, 0.7)}),
        (nn.AdamW, {"weight_decay": 0.2}),
        (nn.RMSprop, {"momentum": 0.5, "centered": True}),
    ],
)
@pytest.mark.parametrize("through_fit", [False, True])
def test_resumed_training_equals_uninterrupted_training(path, kind, settings, dtype, through_fit):
    def fit(model, optimizer, epochs):
        options = {"epochs": epochs, "batch_size": 8, "rng": 3, "progress": False}
        nn.fit(model, X, X[:, :1] ** 2, loss=nn.mse_loss, optimizer=optimizer, **options)

    train = fit if through_fit else take_steps
    whole, first = (build(0, kind, dtype=dtype, **settings) for _ in range(2))
    train(*whole, 5)
    train(*first, 2)
    nn.save(first[0], path, first[1])
    model, optimizer = build(1, kind, dtype=dtype, lr=9)
    nn.load(model, path, optimizer)
    train(model, optimizer, 3)
    np.testing.assert_equal(model.state_dict(), whole[0].state_dict())


def test_version_1_opens_and_resumes():
    model, optimizer = build(1, lr=9)
    nn.load(model, VERSION_1, optimizer)
    assert model.eval()([1, 2]).item() == pytest.approx(-0.22832853934873648, rel=1e-12)
    take_steps(model.train(), optimizer, 2)
    assert model.eval()([1, 2]).item() == pytest.approx(-0.02925660255589191, rel=1e-10)


def test_version_1_opens_in_a_model_with_arrays_that_it_never_held():
    model, optimizer = build(1)
    model.mean, model.rng = np.ones(2), np.random.default_rng(0)
    nn.load(model, VERSION_1, optimizer)
    assert model.eval()([1, 2]).item() == pytest.approx(-0.22832853934873648, rel=1e-12)
    assert model.mean.tolist() == [1, 1]
    model.helper = SimpleNamespace(w=nn.Parameter(1.0))
    with pytest.warns(UserWarning, match=r"did not hold \['helper.w'\]"):
        nn.load(model, VERSION_1)


def scheduled(seed):
    model = build(seed)[0]
    groups = [{"params": model[0].parameters(), "eps": 0.1}, {"params": model[3].parameters()}]
    optimizer = nn.Adam(groups, lr=0.1)
    return model, optimizer, nn.StepLR(optimizer, 2, 0.5)


def test_version_2_opens_and_resumes():
    model, optimizer, scheduler = scheduled(1)
    nn.load(model, VERSION_2, optimizer)
    assert model.notes["mean"].tolist() == [1, 2] and model.notes["words"].tolist() == ["a", "bc"]
    assert (scheduler.last_epoch, optimizer.lr) == (3, 0.05)
    take_steps(model, optimizer, 2)
    expected = scheduled(0)
    for _ in range(3):
        take_steps(*expected[:2], 1)
        expected[2].step()
    take_steps(*expected[:2], 2)
    assert model.eval()([1, 2]).item() == pytest.approx(expected[0].eval()([1, 2]).item(), 1e-10)
    assert_refused(VERSION_2, "groups", *build(0))


@pytest.mark.parametrize("stored", [VERSION_1, VERSION_2], ids=["1", "2"])
@pytest.mark.parametrize("at", [0, -1])
def test_a_changed_dtype_is_refused(path, stored, at):
    whole = stored.read_bytes()
    start = [found.start() for found in re.finditer(b'"F64"', whole)][at]
    path.write_bytes(whole[:start] + b'"I64"' + whole[start + 5 :])
    assert_refused(path, "damaged", *(build(1) if stored is VERSION_1 else scheduled(1)[:2]))


def test_no_changed_byte_loads(path):
    whole, (model, optimizer, _) = VERSION_2.read_bytes(), scheduled(1)
    for at in range(0, len(whole), 7):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(ValueError, match="damaged"):
            nn.load(model, path, optimizer)


def test_a_numpy_generator_in_a_model_resumes(path):
    (model, optimizer), (again, its_optimizer) = build(0), build(1)
    model.rng, again.rng = np.random.default_rng(0), np.random.default_rng(1)
    nn.save(model, path, optimizer)
    nn.load(again, path, its_optimizer)
    assert again.rng.random() == model.rng.random()


def test_weights_go_to_pytorch_and_back(path):
    torch = pytest.importorskip("torch")
    import safetensors.torch

    def network(lib):
        front = lib.Conv2d(1, 2, 3), lib.ReLU(), lib.MaxPool2d(2), lib.Flatten(), lib.LayerNorm(8)
        return lib.Sequential(
            *front, lib.Sequential(lib.Linear(8, 4), lib.Tanh(), lib.Linear(4, 2))
        )

    images = np.random.default_rng(0).normal(size=(3, 1, 6, 6))
    for to_pytorch in (True, False):
        ours, theirs = network(nn), network(torch.nn).double()
        if to_pytorch:
            nn.save(ours, path)
            theirs.load_state_dict(safetensors.torch.load_file(path))
        else:
            safetensors.torch.save_file(theirs.state_dict(), path)
            nn.load(ours, path)
        expected = theirs(torch.tensor(images)).detach()
        np.testing.assert_allclose(ours(images).numpy(), expected, atol=1e-9)
    safetensors.torch.save_file(theirs.bfloat16().state_dict(), path)
    nn.load(ours, path)
    for name, tensor in theirs.state_dict().items():
        np.testing.assert_array_equal(ours.state_dict()[name], tensor.double())
    safetensors.torch.save_file(theirs.to(torch.float8_e5m2).state_dict(), path)
    assert_refused(path, "Save it as float32", ours)


def test_a_file_cut_anywhere_is_refused(path):
    whole, parts = VERSION_1.read_bytes(), build(1)
    for size in [*range(0, len(whole), 37), len(whole) - 1]:
        path.write_bytes(whole[:size])
        assert_refused(path, "truncated", *parts)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (build(1, hidden=4), r"has shape \(4,.*in the model, but \(3,"),
        (build(1, activation=nn.ReLU), r"layer '1' is ReLU\(\) in the model, but was Tanh\(\)"),
        (build(1, nn.AdamW), "optimizer Adam, not AdamW"),
        ((nn.MLP([2, 3, 1]),), r"missing \['2.weight', '2.bias'\], unexpected"),
    ],
)
def test_another_model_is_refused(parts, message):
    assert_refused(VERSION_1, message, *parts)


def test_a_file_of_full_length_that_ends_in_zeros_is_refused(path):
    path.write_bytes(VERSION_1.read_bytes()[:-16] + bytes(16))
    assert_refused(path, "checksum", build(1)[0])


def test_another_programs_metadata_is_ignored(path):
    model = nn.Linear(1, 1, bias=False)
    safetensors.numpy.save_file({"weight": np.full((1, 1), 3.0)}, path, {"layers": "one"})
    nn.load(model, path)
    assert model.weight.item() == 3


def test_another_stride_is_refused(path):
    nn.save(nn.Conv2d(1, 1, 3, stride=2), path)
    assert_refused(path, r"stride is \(1, 1\).*but was \(2, 2\)", nn.Conv2d(1, 1, 3))


def test_weights_alone_cannot_resume_but_a_full_file_gives_its_weights(path):
    model = build(1)[0]
    nn.load(model, VERSION_1)
    nn.save(model, path)
    assert_refused(path, "no optimizer state", *build(2))


def test_a_later_format_or_damaged_metadata_is_refused(path):
    path.write_bytes(VERSION_1.read_bytes())
    training = json.loads(edit_metadata(path)["training"])
    for changes, message in [
        ({"format_version": "3"}, "version 3.*Upgrade"),
        ({"training": "{"}, "damaged"),
        ({"training": "[]"}, "damaged"),
        ({"layers": "3"}, "damaged"),
        ({"training": json.dumps(training | {"dropout": {"2": -1}})}, "damaged"),
        ({"training": json.dumps(training).replace('"lr": ', '"lr": -')}, "checksum"),
    ]:
        path.write_bytes(VERSION_1.read_bytes())
        edit_metadata(path, **changes)
        assert_refused(path, message, *build(1))


def test_a_pickle_is_not_run(path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (path.with_name("ran"),)

    path.write_bytes(pickle.dumps(MakesAFolder()))
    assert_refused(path, "not a safetensors file", *build(0))
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("error", [OSError("the disk is full"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_and_no_litter(path, monkeypatch, error):
    def fail(descriptor):
        raise error

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        nn.save(build(0)[0], path)
    assert path.read_bytes() == b"old" and os.listdir(path.parent) == [path.name]


@pytest.mark.skipif(os.name != "posix", reason="links and modes")
def test_saving_keeps_links_and_permissions(path):
    path.touch(0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    nn.save(build(0)[0], link)
    assert link.is_symlink() and path.stat().st_size and path.stat().st_mode & 0o777 == 0o600


def test_misuse(path):
    model, optimizer = build(0)
    with pytest.raises(TypeError, match="Module first"):
        nn.save(path, model)
    with pytest.raises(TypeError, match="optimizer must"):
        nn.load(model, VERSION_1, nn.Adam)
    with pytest.raises(FileNotFoundError, match="create the folder"):
        nn.save(model, path / "inner")
    with pytest.raises(OSError, match="not a file"):
        nn.save(model, path.parent)
    with pytest.raises(FileNotFoundError):
        nn.load(model, path)
    with pytest.raises(ValueError, match="not in the model"):
        nn.save(build(1)[0], path, optimizer)
    assert not os.listdir(path.parent)
