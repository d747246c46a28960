"""Schedules and groups: against PyTorch, compiled, and resumed."""

import copy

import numpy as np
import pytest

import nn
import tinygrad_it as ti

SCHEDULES = [
    ("StepLR", {"step_size": 3, "gamma": 0.5}),
    ("LambdaLR", {"lr_lambda": [lambda n: 0.9**n, lambda n: (n + 1) / 20]}),
    ("CosineAnnealingLR", {"T_max": 5, "eta_min": 0.001}),
    ("ReduceLROnPlateau", {"patience": 1, "factor": 0.5, "cooldown": 2, "min_lr": [0.02, 0]}),
    (
        "ReduceLROnPlateau",
        {"mode": "max", "patience": 0, "threshold": 0.5, "threshold_mode": "abs"},
    ),
]
NAMES = [name for name, _ in SCHEDULES]
X = np.random.default_rng(0).normal(size=(20, 2))


@pytest.fixture
def resume(tmp_path):
    """Takes one optimizer's state to another, through a checkpoint."""

    def holder(optimizer):
        (model := nn.Module()).weights = optimizer.params
        return model

    def resume(optimizer, saved):
        nn.save(holder(saved), tmp_path / "saved", saved)
        nn.load(holder(optimizer), tmp_path / "saved", optimizer)
        return optimizer

    return resume


def in_groups(kind, first, second):
    groups = [{"params": first}, {"params": second, "lr": 0.03, "momentum": 0.5, "weight_decay": 1}]
    return kind(groups, lr=0.1, momentum=0.9)


def stepper(library, schedulers, params, name, settings):
    optimizer = in_groups(library.SGD, *[[p] for p in params])
    scheduler = getattr(schedulers, name)(optimizer, **settings)

    def step(metric):
        optimizer.zero_grad()
        (params[0] * params[1]).sum().backward()
        optimizer.step()
        scheduler.step(*[metric] * (name == "ReduceLROnPlateau"))

    return step, scheduler


def run(step, scheduler, params):
    rows = []
    for i, metric in enumerate(np.random.default_rng(0).normal(3, size=(24, 1))):
        step(metric.reshape(()))
        if i == 7:
            scheduler.optimizer.param_groups[0]["lr"] *= 0.7
        rates = [group["lr"] for group in scheduler.optimizer.param_groups]
        rows.append([*rates, *[p.item() for p in params], scheduler.last_epoch])
    return rows


@pytest.mark.parametrize(("name", "settings"), SCHEDULES, ids=NAMES)
def test_agrees_with_pytorch(name, settings):
    torch = pytest.importorskip("torch")
    ours = [nn.Parameter([1.0]), nn.Parameter([2.0])]
    theirs = [torch.tensor(p.numpy(), requires_grad=True) for p in ours]
    expected = run(*stepper(torch.optim, torch.optim.lr_scheduler, theirs, name, settings), theirs)
    np.testing.assert_allclose(run(*stepper(nn, nn, ours, name, settings), ours), expected, 1e-10)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "settings"), SCHEDULES, ids=NAMES)
def test_a_step_under_jit_follows_the_schedule(name, settings):
    results = []
    for wrap in (ti.jit, lambda step: step):
        params = [nn.Parameter([1.0], dtype=np.float32), nn.Parameter([2.0])]
        step, scheduler = stepper(nn, nn, params, name, settings)
        results.append(run(wrap(step), scheduler, params))
        assert params[0].dtype == np.float32
    np.testing.assert_allclose(*results, 1e-5, 1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "settings"), SCHEDULES[:4], ids=NAMES[:4])
def test_fit_follows_the_schedule_and_resumes_it(name, settings, tmp_path):
    def build(seed):
        model = nn.MLP([2, 3, 1], "tanh", rng=seed)
        optimizer = in_groups(nn.SGD, model[0].parameters(), model[2].parameters())
        return model, optimizer, getattr(nn, name)(optimizer, **settings)

    def fit(model, optimizer, scheduler, epochs, compile=False):
        parts = {"loss": nn.mse_loss, "optimizer": optimizer, "scheduler": scheduler}
        options = {"batch_size": 5, "rng": 0, "progress": False, "compile": compile}
        nn.fit(
            model,
            X,
            X[:, :1] ** 2,
            epochs=epochs,
            validation=(X, -(X[:, :1] ** 2)),
            **parts,
            **options,
        )
        return optimizer.param_groups[1]["lr"], model(X).numpy()

    whole, first, second = build(0), build(0), build(1)
    expected = fit(*whole, 9)
    assert expected[0] != 0.03
    fit(*first, 4)
    nn.save(first[0], tmp_path / "model", first[1])
    nn.load(second[0], tmp_path / "model", second[1])
    np.testing.assert_equal(fit(*second, 5), expected)
    np.testing.assert_allclose(fit(*first, 5, compile=True)[1], expected[1], 1e-9)


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: ti.jit(f, backend="numpy")])
@pytest.mark.parametrize("loads_scheduler", [True, False])
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "settings"), SCHEDULES[:4], ids=NAMES[:4])
def test_a_scheduler_may_be_made_after_the_load(name, settings, loads_scheduler, wrap, resume):
    def rates(scheduler):
        def step(metric):
            sum(x.sum() for x in scheduler.optimizer.params).backward()
            scheduler.optimizer.step()
            scheduler.step(*[metric] * (name == "ReduceLROnPlateau"))

        take = wrap(step)
        return [(scheduler.get_last_lr(), take(np.array(1.0 + i)))[0] for i in range(4)]

    first, second = (in_groups(nn.SGD, [nn.Parameter(1.0)], [nn.Parameter(1.0)]) for _ in "ab")
    rates(scheduler := getattr(nn, name)(first, **settings))
    if loads_scheduler:
        second.load_state_dict(first.state_dict())
    else:
        resume(second, first)
        resume(second, second)
        second.load_state_dict(second.state_dict())
    resumed = getattr(nn, name)(second, **settings)
    if loads_scheduler:
        resumed.load_state_dict(scheduler.state_dict())
    assert rates(resumed) == rates(scheduler)


def test_a_schedule_goes_on_only_in_its_like(resume):
    def sgd(saved=None):
        optimizer = nn.SGD([nn.Parameter(1.0)], 1)
        return resume(optimizer, saved or optimizer)

    (saved := nn.CosineAnnealingLR(sgd(), 2)).step()
    state, other = saved.optimizer, nn.CosineAnnealingLR(sgd(), 3)
    with pytest.raises(ValueError, match=r"T_max=2.*T_max=3"):
        other.load_state_dict(saved.state_dict())
    with pytest.raises(ValueError, match=r"T_max=2.*T_max=3"):
        resume(other.optimizer, state)
    (stepped := sgd(state)).step()
    for new in (nn.CosineAnnealingLR(sgd(state), 3), nn.CosineAnnealingLR(stepped, 2)):
        assert (new.last_epoch, new.base_lrs) == (0, [0.5])
    other.optimizer.load_state_dict(sgd().state_dict())  # saved with no schedule
    other.step()
    assert other.get_last_lr() == [0.75]


@pytest.mark.parametrize(
    "story",
    [
        "load",  # back to the best epoch
        "load load_scheduler",
        "optimizer load scheduler",  # to tune a trained model
        "optimizer load rate scheduler",
        "optimizer load scheduler load_scheduler",
        "optimizer scheduler load catch_up",
        "optimizer scheduler catch_up load",
        "optimizer scheduler load rate load_scheduler",
    ],
)
@pytest.mark.filterwarnings("ignore:Detected call of")
@pytest.mark.parametrize(("name", "settings"), SCHEDULES[:4], ids=NAMES[:4])
def test_an_optimizers_state_dict_leaves_the_schedule_as_in_pytorch(name, settings, story):
    torch = pytest.importorskip("torch")

    def rates(library, schedulers, weight):
        found = []

        def advance(steps, trains=True):
            for _ in range(steps):
                if trains:
                    optimizer.step()
                scheduler.step(*[abs(len(found) - 1.5)] * (name == "ReduceLROnPlateau"))
                found.append([group["lr"] for group in optimizer.param_groups])

        optimizer = in_groups(library.SGD, [weight()], [weight()])
        scheduler = getattr(schedulers, name)(optimizer, **settings)
        advance(2)
        saved = copy.deepcopy((optimizer.state_dict(), scheduler.state_dict()))
        advance(1)
        for event in story.split():
            if event == "optimizer":
                optimizer = in_groups(library.SGD, [weight()], [weight()])
            elif event == "scheduler":
                scheduler = getattr(schedulers, name)(optimizer, **settings)
            elif event == "load":
                optimizer.load_state_dict(saved[0])
            elif event == "load_scheduler":
                scheduler.load_state_dict(saved[1])
            elif event == "rate":
                optimizer.param_groups[0]["lr"] = 0.07
            else:
                advance(2, trains=False)
        advance(5)
        return found

    expected = rates(torch.optim, torch.optim.lr_scheduler, lambda: torch.ones(1).requires_grad_())
    np.testing.assert_allclose(rates(nn, nn, lambda: nn.Parameter([1.0])), expected, 1e-10)


def test_two_schedulers_of_one_kind_resume_each_its_own(resume):
    def both(optimizer):
        return [nn.LambdaLR(optimizer, f) for f in (lambda n: (n + 1) / 4, lambda n: 0.9**n)]

    both(saved := plain_sgd())[0].step()
    warm_up, decay = both(optimizer := resume(plain_sgd(), saved))
    assert (warm_up.last_epoch, decay.last_epoch, optimizer.lr) == (1, 0, 0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda o: nn.StepLR(o.params, 1), "an optimizer first"),
        (lambda o: nn.StepLR(o, 0), "step_size"),
        (lambda o: nn.LambdaLR(o, [abs, abs]), "list of 1"),
        (lambda o: nn.LambdaLR(o, lambda n: -1), "lr must"),
        (lambda o: nn.ReduceLROnPlateau(o, factor=1), "factor"),
        (lambda o: nn.ReduceLROnPlateau(o).step([1, 2]), "one number"),
    ],
)
def test_bad_settings(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(nn.SGD([nn.Parameter(1.0)], 1))


def plain_sgd(**group):
    return nn.SGD([{"params": [nn.Parameter(1.0)], **group}], 1)


def test_a_schedulers_own_state_has_its_settings_and_the_rate():
    (saved := nn.StepLR(plain_sgd(), 1, 0.5)).step()
    (new := nn.StepLR(plain_sgd(), 7)).load_state_dict(saved.state_dict())
    new.step()
    assert new.get_last_lr() == [0.25]
    new.optimizer.load_state_dict(saved.optimizer.state_dict())
    new.optimizer.lr = 3
    new.load_state_dict(saved.state_dict())
    assert new.get_last_lr() == [3]


def test_what_is_assigned_to_a_schedule_counts(resume):
    assert nn.LambdaLR(plain_sgd(initial_lr=4), lambda n: 0.5).get_last_lr() == [2]
    (plateau := nn.ReduceLROnPlateau(plain_sgd(), patience=0)).best = 1
    plateau.step(2)
    assert plateau.get_last_lr() == [0.1]
    (longer := nn.CosineAnnealingLR(plain_sgd(), 2)).T_max = 5
    longer.step()
    assert nn.CosineAnnealingLR(resume(plain_sgd(), longer.optimizer), 5).last_epoch == 1
    with pytest.raises(TypeError, match="fixed"):
        longer.base_lrs[0] = 2


def test_a_schedule_after_plateaus_starts_from_the_rate_that_they_left():
    optimizer = nn.SGD([nn.Parameter(1.0)], lr=1)
    plateau = nn.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
    for metric in 1, 1:
        plateau.step(metric)
    nn.LambdaLR(optimizer, lambda epoch: 0.5)
    assert optimizer.lr == 0.25


@pytest.mark.parametrize("wrap", [lambda f: f, ti.jit])
def test_a_warm_up_from_the_last_rate_does_not_compound(wrap, resume):
    scheduler, rates = nn.StepLR(optimizer := plain_sgd(), 1, 0.5), []
    wrap(scheduler.step)()
    for share in 0.25, 0.5:
        optimizer.lr = scheduler.get_last_lr()[0] * share
        rates.append(optimizer.lr)
    assert rates == [0.125, 0.25]
    resumed = resume(plain_sgd(), optimizer)
    assert (nn.StepLR(resumed, 1, 0.5).get_last_lr(), resumed.lr) == ([0.5], 0.25)
    optimizer.add_param_group({"params": [nn.Parameter(1.0)]})
    assert scheduler.get_last_lr() == [0.5, 1]
    wrap(scheduler.step)()
    assert scheduler.get_last_lr() == [0.125, 0.5]


@pytest.mark.parametrize("is_model_new", [False, True])
def test_a_scheduler_refuses_an_optimizer_that_was_replaced(is_model_new):
    def train(model, optimizer):
        model(np.ones(1)).sum().backward()
        optimizer.step()

    model = nn.Linear(1, 1)
    scheduler = nn.StepLR(nn.SGD(model.parameters()), 1)
    for _ in range(2):
        scheduler.step()
        train(model, scheduler.optimizer)
    old = scheduler.optimizer
    model = nn.Linear(1, 1) if is_model_new else model
    train(model, nn.SGD(model.parameters()))
    scheduler.step()  # it may get its turn again
    del old
    with pytest.raises(ValueError, match="has been replaced"):
        scheduler.step()
