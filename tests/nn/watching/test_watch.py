import copy
import pickle
import threading
import weakref

import numpy as np
import pytest

import nn
import tinygrad_it as ti
from benchmarks.bugs.parts import blobs, train
from tinygrad_it.tensors.listeners import listeners

X, y = blobs(np.random.default_rng(0), 128)


def network(lr=0.01):
    nn.manual_seed(0)
    layers = [nn.Linear(20, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 10)]
    model = nn.Sequential(*layers)
    return model, nn.Adam(model.parameters(), lr)


def step_of(model, optimizer):
    def step():
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(X), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def kinds(run):
    return [finding.kind for finding in run.findings]


def everything(model):
    return [*model.state_dict().values(), *(p.grad for p in model.parameters())]


@pytest.mark.parametrize("compiles", [False, True])
def test_watching_changes_no_result(compiles):
    def trained(watches):
        model, optimizer = network()
        step = step_of(model, optimizer)
        step = ti.jit(step, backend="numpy") if compiles else step
        if not watches:
            return [step().item() for _ in range(12)], model, None
        with nn.watch(model, optimizer) as run:
            return [step().item() for _ in range(12)], model, run

    (losses, model, _), (watched_losses, watched, run) = trained(False), trained(True)
    assert losses == watched_losses
    assert all(map(np.array_equal, everything(model), everything(watched)))
    assert kinds(run) == ["compiled"] * compiles


def test_a_step_that_was_compiled_earlier_is_noticed_and_stays_compiled():
    model, optimizer = network()
    step = ti.jit(step_of(model, optimizer), backend="numpy")
    step(), step()
    program = step.program
    with nn.watch(model, optimizer) as run:
        step()
    assert step.program is program
    assert "compiled, so watch cannot see inside" in str(run)
    with pytest.raises(ValueError, match="nothing to plot"):
        run.plot()


def test_a_sample_holds_each_layers_real_numbers():
    model = nn.MLP([20, 8, 10], "tanh", rng=0)
    optimizer, old = nn.SGD(model.parameters(), 0.1), model[0].weight.numpy()
    h = model[:2](X)
    loss = nn.cross_entropy(model[2](h), y)
    loss.backward()
    with nn.watch(model, optimizer) as run:
        step_of(model, optimizer)()
    (sample,) = run.samples
    assert sample.loss == loss.item()
    assert sample.activations["0.weight"] == pytest.approx(h.numpy().std())
    assert sample.gradients["0.weight"] == pytest.approx(h.grad.std())
    change = model[0].weight.numpy() - old
    assert sample.updates["0.weight"] == pytest.approx(np.linalg.norm(change) / np.linalg.norm(old))


def test_a_long_run_keeps_few_samples_and_no_graph():
    w = nn.Parameter([1.0, 2.0])
    optimizer = nn.SGD([w], 0.01)

    def step():
        loss = (w * w).sum()
        loss.backward()
        optimizer.step()
        return weakref.ref(loss.node)

    with nn.watch([w], optimizer) as run:
        nodes = [step() for _ in range(3000)]
    assert len(run.samples) < 200
    assert str(run).startswith("Found nothing wrong in 3,000 steps of 1 parameter.")
    assert "Not checked, since no usual loss" in str(run)
    assert not any(node() for node in nodes)
    assert str(pickle.loads(pickle.dumps(run))) == str(run)


def test_the_report_can_be_read_and_the_model_copied_during_the_run():
    model, optimizer = network()
    with nn.watch(model, optimizer) as run:
        assert kinds(run) == ["no backward"]
        step_of(model, optimizer)()
        assert "Checked: a missing backward()" in str(run)
        best = copy.deepcopy(model)
        best(X)  # in training mode, but not the model that is watched
    assert kinds(run) == []


def test_an_error_ends_the_watch_and_leaves_the_report():
    model, optimizer = network()
    with pytest.raises(KeyboardInterrupt), nn.watch(model, optimizer) as run:
        step_of(model, optimizer)()
        model(X)
        raise KeyboardInterrupt
    assert listeners.get() == ()
    assert str(run).startswith("Found nothing wrong in 1 step")


def test_each_watch_sees_its_own_model_and_thread():
    first, second = network(), network()
    with nn.watch(*first) as a, nn.watch(*second) as b:
        for step in (step_of(*first), step_of(*second), step_of(*second)):
            step()
        thread = threading.Thread(target=step_of(*network()))
        thread.start()
        thread.join()
    assert (len(a.samples), len(b.samples)) == (1, 2)


@pytest.mark.parametrize("keeps", ["graphs", "losses", "garbage", "one epoch"])
def test_only_graphs_that_really_pile_up_are_reported(keeps):
    model, kept = nn.MLP([20, 10], rng=0), []
    steps = train(np.random.default_rng(0), model, (X, y), steps=12)
    with nn.watch(*next(steps)) as run:
        for step, loss in enumerate(steps):
            if keeps == "garbage":
                circle = [model(X)]
                circle.append(circle)
            elif keeps == "one epoch":
                kept = [model(X) for _ in range(10 * (step > 2))]
            else:
                kept.append(model(X) if keeps == "graphs" else loss)
    expected = ["Graphs are kept alive by kept"] * (keeps == "graphs")
    assert [finding.headline for finding in run.findings] == expected


def test_wrong_arguments():
    model, optimizer = network()
    for arguments, error, words in [
        ((optimizer, model), TypeError, r"nn.watch\(model, optimizer\)"),
        ((model, 0.1), TypeError, "leave it out"),
        ((nn.ReLU(),), ValueError, "no parameters"),
    ]:
        with pytest.raises(error, match=words), nn.watch(*arguments):
            pass


def fitted(model, optimizer, loss=nn.cross_entropy, target=y, **options):
    settings = {"epochs": 4, "batch_size": 16, "rng": 0, "progress": False} | options
    return nn.fit(model, X, target, loss=loss, optimizer=optimizer, **settings)


@pytest.mark.parametrize("compiles", [False, True])
def test_fit_is_watched_even_when_compiled_and_gives_the_same_result(compiles):
    model, optimizer = network()
    plain = fitted(model, optimizer, compile=compiles, validation=(X, y))
    watched, optimizer = network()
    history = fitted(watched, optimizer, compile=compiles, validation=(X, y), watch=True)
    assert (history, history.compiled, plain.run) == (plain, compiles, None)
    assert all(map(np.array_equal, everything(model), everything(watched)))
    assert str(history.run).startswith("Found nothing wrong in 32 steps")
    assert ("ran compiled" in str(history.run)) == compiles
    assert sum(sample.update > 0 for sample in history.run.samples) >= 4


def test_a_fit_that_diverges_says_why():
    model = nn.MLP([20, 16, 20], rng=0)
    with pytest.raises(nn.DivergenceError, match="far too large") as caught:
        fitted(model, nn.SGD(model.parameters(), 50), nn.mse_loss, X, watch=True)
    assert kinds(caught.value.history.run) == ["large updates"]


def test_the_plot_has_a_line_for_each_layer():
    plt = pytest.importorskip("matplotlib.pyplot")
    run = fitted(*network(), watch=True).run
    loss, activations, gradients, updates = run.plot()
    assert list(loss.lines[0].get_ydata()) == [sample.loss for sample in run.samples]
    for panel, measure in [(activations, "activations"), (gradients, "gradients")]:
        assert [line.get_label() for line in panel.lines] == ["0", "4"]
        assert panel.lines[1].get_ydata()[3] == getattr(run.samples[3], measure)["4.weight"]
    assert updates.lines[0].get_ydata()[0] == run.samples[0].updates["0.weight"]
    with pytest.raises(ValueError, match="four"):
        run.plot(ax=loss)
    plt.close("all")
