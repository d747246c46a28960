"""A weight that nothing trains is refused, and one that is left out on purpose is not.

Each program yields the steps to take, and changes its model between them.
"""

import copy
import pickle

import numpy as np
import pytest

import nn
import tinygrad_it as ti

X = np.random.default_rng(0).normal(size=(8, 2))
HEALTHY, BROKEN = [], []
healthy = HEALTHY.append


def broken(words):
    return lambda program: BROKEN.append(pytest.param(program, words, id=program.__name__))


class Net(nn.Module):
    def __init__(self):
        self.ls, self.head, self.extra = [layer()], layer(), None

    def forward(self, x):
        for each in self.ls:
            x = each(x)
        return self.head(x) + (0 if self.extra is None else self.more(x))

    def more(self, x):
        return self.extra(x) if callable(self.extra) else self.extra * x


class Pair(nn.Module):
    def __init__(self, body, head):
        self.body, self.head = body, head

    def forward(self, x):
        return self.head(self.body(x))


def layer():
    return nn.Linear(2, 2)


def sgd(*parts):
    return nn.SGD([x for part in parts for x in part.parameters()], 0.01)


def net():
    return (model := Net()), sgd(model)


def step(model, *optimizers, before=None, after=None):
    def take(x):
        for optimizer in optimizers:
            optimizer.zero_grad()
        (model(x) ** 2).mean().backward()
        if before:
            before()
        for optimizer in optimizers:
            optimizer.step()
        if after:
            after()

    return take


def by_hand(*weights):
    def update():
        for weight in weights:
            weight.data, weight.grad = weight.data - 0.01 * weight.grad, None

    return update


def pickled(x):
    return pickle.loads(pickle.dumps(x))


def loaded():
    (new := layer()).load_state_dict(layer().state_dict())
    return new


def pretrained():
    step(new := layer(), sgd(new))(X)
    return new


def each(*values):
    """One program for each value."""

    def programs(register):
        def with_values(program):
            for i, value in enumerate(values):
                one = lambda value=value: program(value)  # noqa: E731
                one.__name__ = f"{program.__name__}{i}"
                register(one)

        return with_values

    return programs


# Healthy


@each(lambda m: m.head.parameters(), lambda m: m.parameters()[2:], lambda m: [m.head.bias])(healthy)
def a_part(choose):
    model = Net()
    yield step(model, nn.SGD(choose(model), 0.01))


@each(pretrained, loaded, lambda: pickled(pretrained()))(healthy)
def a_head_on_an_older_backbone(make):
    backbone, optimizer = make(), sgd(head := layer())
    yield step(nn.Sequential(backbone, head), optimizer)


@each(loaded, pretrained)(healthy)
def an_older_critic_in_one_module(make):
    critic, (model, optimizer) = make(), net()
    yield step(Pair(model, critic), optimizer)


@each(layer, pretrained, Net, lambda: copy.deepcopy(Net()))(healthy)
def a_fresh_critic_in_each_round(make):
    model = Net()
    model.spare, temperature = layer(), nn.Parameter(1.0)
    optimizer = nn.SGD([*model.parameters(), temperature], 0.01)
    for _ in range(2):
        critic = make()
        yield step(lambda x, critic=critic: critic(model(x)), optimizer)


@healthy
def a_fresh_critic_is_an_attribute_and_its_optimizer_has_gone():
    optimizer = sgd(model := Pair(Net(), None))
    for _ in range(2):
        model.head = pretrained()
        yield step(model, optimizer)


@each(layer, Net)(healthy)
def a_fixed_critic_in_the_loss(make):
    (model, optimizer), critic = net(), make()
    yield step(lambda x: critic(model(x)), optimizer)


@each(copy.deepcopy, pickled)(healthy)
def a_copy_of_a_head_on_an_older_backbone(copied):
    backbone, optimizer = loaded(), sgd(head := layer())
    yield step(*copied((Pair(backbone, head), optimizer)))


@healthy
def a_global_critic_has_its_own_optimizer():
    class Judged(Net):
        def forward(self, x):
            return critic(self.head(x))

    yield step(critic := layer(), _its := sgd(critic))
    yield step(model := Judged(), sgd(model))


@healthy
def a_gan():
    (g, for_g), (d, for_d) = net(), net()
    both = nn.Sequential(g, d)
    yield lambda x: (step(lambda x: d(g(x).detach()), for_d)(x), step(both, for_g)(x))


@healthy
def a_gan_whose_critic_is_frozen_in_turns():
    model = Pair(Net(), Net().requires_grad_(False))
    for_g = nn.SGD([x for x in model.parameters() if x.requires_grad], 0.01)
    model.head.requires_grad_()
    for_d = sgd(model.head)
    yield step(model, for_d, for_g)


@each(copy.deepcopy, pickled)(healthy)
def a_frozen_target_network(make):
    model, optimizer = net()
    for _ in range(2):
        model.extra = make(model.head).requires_grad_(False)
        yield step(model, optimizer)


@healthy
def an_agent_that_holds_its_optimizer():
    class Agent(nn.Module):
        def __init__(self):
            self.online, self.optimizer = net()
            self.target = Net()

    agent = Agent()
    yield step(lambda x: agent.online(x) - agent.target(x), agent.optimizer)


@healthy
def a_moving_average():
    model, optimizer = net()
    model.extra = average = layer()

    def follow():
        for own, theirs in zip(average.parameters(), model.head.parameters(), strict=True):
            own.data = 0.9 * own.data + 0.1 * theirs.data

    yield step(model, optimizer, after=follow)


@each("before", "after")(healthy)
def a_later_weight_that_is_updated_by_hand(when):
    model, optimizer = net()
    for _ in range(2):
        model.extra = nn.Parameter(np.ones(2))
        yield step(model, optimizer, **{when: by_hand(model.extra)})


@healthy
def a_probe_whose_gradient_is_read():
    model, optimizer = net()
    model.extra = nn.Parameter(np.ones(2))
    yield lambda x: (step(model, optimizer)(x), model.extra.grad * 1)[1]


@each(nn.Parameter, lambda x: ti.Tensor(x, requires_grad=True))(healthy)
def an_input_that_needs_a_gradient(make):
    (model, optimizer), z = net(), make(X)
    yield step(lambda x: model(x + z), optimizer)
    yield step(lambda x: model(x + z), nn.SGD([z], 0.01))


@healthy
def an_input_is_optimized_for_a_model_without_an_optimizer():
    model, z = Net(), nn.Parameter(X)
    yield step(lambda x: model(x + z), nn.SGD([z], 0.01))


@each(True, False)(healthy)
def growing(has_own_optimizer):
    model, optimizer = net()
    optimizers = [optimizer]
    for _ in range(2):
        model.ls.append(new := layer())
        if has_own_optimizer:
            optimizers.append(sgd(new))
        else:
            optimizer.add_param_group({"params": new.parameters()})
        yield step(model, *optimizers)


@healthy
def a_new_layer_that_is_frozen_or_unused():
    model, optimizer = net()
    model.ls.append(layer().requires_grad_(False))
    model.spare = layer()
    yield step(model, optimizer)


@healthy
def a_layer_is_dropped():
    model = Pair(nn.Sequential(layer(), layer(), layer()), layer())
    yield (take := step(model, sgd(model.body[2], model.head)))
    model.body.layers.insert(0, nn.Tanh())
    yield take


@healthy
def accumulation():
    model, optimizer = net()
    yield lambda x: (step(model)(x), step(model)(x), optimizer.step())


@healthy
def tasks_that_take_turns_on_a_fixed_trunk():
    trunk, first, second = loaded(), layer(), nn.Linear(2, 3)
    optimizers = sgd(first), sgd(second)
    for head in (first, second):
        yield step(Pair(trunk, head), *optimizers)


@each(True, False)(healthy)
def a_clone_learns_while_the_optimizer_idles(is_by_hand):
    model, optimizer = net()
    clone = copy.deepcopy(model)
    if is_by_hand:
        yield step(clone, optimizer, after=by_hand(*clone.parameters()))
    else:
        yield step(clone, optimizer, sgd(clone))


@healthy
def a_copy_had_a_gradient_once():
    model, optimizer = net()
    step(clone := copy.deepcopy(model))(X)
    yield lambda x: (optimizer.step(), clone.training)[1]


@healthy
def first_order_meta_learning():
    model, optimizer = net()
    clone = copy.deepcopy(model)

    def hand_over():
        for own, theirs in zip(model.parameters(), clone.parameters(), strict=True):
            own.grad, theirs.grad = theirs.grad, None

    yield step(clone, optimizer, before=hand_over)


@each(copy.deepcopy, pickled)(healthy)
def a_copied_pair(copied):
    yield step(*copied(net()))
    model = Net()
    yield step(*copied((model, sgd(model.head))))


@healthy
def a_teacher_outside_the_model():
    teacher = loaded()

    class Student(Net):
        def forward(self, x):
            return self.head(x) - teacher(x).detach()

    yield step(model := Student(), sgd(model))


@healthy
def a_layer_is_made_in_the_first_forward():
    class Lazy(Net):
        def forward(self, x):
            self.extra = self.extra or layer()
            return super().forward(x)

    (model := Lazy())(X)
    yield step(model, sgd(model))


@healthy
def a_model_makes_the_optimizer_for_a_part_of_itself():
    class Agent(nn.Module):
        def __init__(self):
            self.online, self.optimizer = net()
            self.target = Net()

        def forward(self, x):
            return self.online(x) - self.target(x)

    yield step(agent := Agent(), agent.optimizer)


@each(layer, lambda: nn.MLP([2, 2]))(healthy)
def a_spare_layer_and_a_fixed_critic(make):
    (model := Net()).spare = layer()
    optimizer, critic = sgd(model), make()
    yield step(lambda x: critic(model(x)), optimizer)


@healthy
def heads_take_turns_under_one_optimizer():
    trunk, *heads = layer(), layer(), layer()
    teacher, optimizer = loaded(), sgd(trunk, *heads)
    for head in heads:
        yield step(lambda x, head=head: head(trunk(x)) - teacher(x), optimizer)


@healthy
def weights_are_picked_by_hand_after_a_listing_and_a_swap():
    (model := Net()).parameters()
    model.head = layer()
    yield step(model, nn.SGD([model.ls[0].weight, model.ls[0].bias]))


# Broken


@each(Pair, nn.Sequential)(broken(r"(head|1)\.weight was added"))
def a_head_that_is_older_than_the_optimizer_is_wrapped_in_later(wrap):
    head, (model, optimizer) = layer(), net()
    yield step(wrap(model, head), optimizer)


@each(copy.deepcopy, pickled, lambda _: loaded(), lambda _: layer().eval())(broken("extra.*added"))
def a_layer_that_looks_like_a_teacher_gets_gradients(make):
    model, optimizer = net()
    model.extra = make(model.head)
    yield step(model, optimizer)


@each(loaded, lambda: copy.deepcopy(layer()))(broken(r"head\.weight was added"))
def a_model_is_wrapped_with_a_ready_made_head(make):
    model, optimizer = net()
    yield step(Pair(model, make()), optimizer)


@broken(r"extra\.weight was added")
def a_model_of_which_a_part_is_trained_grows():
    optimizer = sgd((model := Net()).head)
    model.extra = layer()
    yield step(model, optimizer)


@broken(r"body\.weight was added, replaced or unfrozen")
def a_backbone_is_frozen_after_the_optimizer_and_unfrozen():
    optimizer = sgd((model := Pair(layer(), layer())).head)
    model.body.requires_grad_(False)
    yield (take := step(model, optimizer))
    model.requires_grad_()
    yield take


@each(False, True)(broken("another model"))
def the_wrong_optimizer_steps(is_newer):
    first, second = net(), net()
    yield step(second[0], first[1]) if is_newer else step(first[0], second[1])


@broken(r"body\.weight was added, replaced or unfrozen")
def a_backbone_is_unfrozen_while_its_old_optimizer_lives():
    model = Pair(layer(), layer())
    yield step(model, _old := sgd(model))
    model.body.requires_grad_(False)
    yield (take := step(model, sgd(model.head)))
    model.requires_grad_()
    yield take


@broken("another model")
def one_part_is_pickled_apart_from_the_optimizer():
    body, head = Net(), layer()
    optimizer, head = sgd(body, head), pickled(head)
    body, optimizer = pickled((body, optimizer))
    yield step(lambda x: head(body(x)), optimizer)


@each(layer, loaded, Net, lambda: nn.MLP([2, 3, 2]), lambda: nn.Parameter(np.ones(2)))(
    broken("another model")
)
def only_the_decoder_is_built_again(make):
    def decoded(x):
        return decoder(encoder(x)) if callable(decoder) else decoder * encoder(x)

    encoder, decoder = Net(), make()
    weights = decoder.parameters() if callable(decoder) else [decoder]
    yield (take := step(decoded, nn.SGD([*encoder.parameters(), *weights], 0.01)))
    decoder = make()
    yield take


@each(layer, pretrained, loaded)(broken(r"ls\.1\.weight was added"))
def an_older_layer_is_appended(make):
    older, (model, optimizer) = make(), net()
    yield (take := step(model, optimizer))
    model.ls.append(older)
    yield take


@each(layer, lambda: copy.deepcopy(layer()))(broken(r"1\.weight was added"))
def a_part_that_is_trained_whole_grows(make):
    model = Pair(layer(), nn.MLP([2, 2]))
    yield (take := step(model, sgd(model.head)))
    model.head.append(make())
    yield take


@each(tuple, copy.deepcopy)(broken(r"0\.weight was added, replaced"))
def an_older_layer_of_another_size_takes_over(copied):
    older, model = nn.Linear(2, 5), nn.MLP([2, 3])
    model, optimizer = copied((model, sgd(model)))
    model[0] = older
    yield step(model, optimizer)


@each(copy.deepcopy, lambda _: layer())(broken(r"ls\.0\.weight was added"))
def a_layer_is_inserted(make):
    model, optimizer = net()
    model.ls.insert(0, make(model.head))
    yield step(model, optimizer)


@each(layer, lambda: nn.Parameter(np.ones(2)))(broken(r"extra\S* was added"))
def an_attribute_is_added_and_all_gradients_are_logged(make):
    older, (model, optimizer) = make(), net()
    model.extra = older
    yield step(model, optimizer, before=lambda: [x.grad.sum() for x in model.parameters()])


@broken(r"extra\.weight was added")
def a_model_in_groups_grows_and_is_clipped_and_cleared():
    model = Net()
    optimizer = nn.SGD([{"params": x.parameters()} for x in (model.ls[0], model.head)])
    model.extra = layer()
    weights = model.parameters()
    yield step(
        model, optimizer, before=lambda: nn.clip_grad_norm(weights, 1), after=model.zero_grad
    )


@broken(r"extra\.weight was added")
def a_model_that_two_optimizers_share_grows():
    model = Net()
    optimizers = sgd(model.ls[0]), sgd(model.head)
    model.extra = layer()
    yield step(model, *optimizers)


@broken(r"1\.weight was added")
def a_model_is_listed_with_a_new_head():
    model, optimizer = net()
    both = nn.ModuleList([model, layer()])
    yield step(lambda x: both[1](both[0](x)), optimizer)


@each(Pair, nn.Sequential, lambda *x: nn.Sequential().extend(x))(broken(r"(head|1)\.weight was"))
def a_model_is_wrapped_with_a_new_head(wrap):
    model, optimizer = net()
    yield step(model, optimizer)
    yield step(wrap(model, layer()), optimizer)


@each(tuple, copy.deepcopy, pickled, lambda x: pickled(x[::-1])[::-1])(
    broken(r"ls\.0\.weight was added, replaced")
)
def a_layer_in_a_list_is_replaced(copied):
    model, optimizer = copied(net())
    model.ls[0] = layer()
    yield step(model, optimizer)


@each(copy.deepcopy, lambda x: pickled(x[::-1])[::-1])(broken(r"ls\.1\.weight was added"))
def a_copied_pair_grows(copied):
    model, optimizer = copied(net())
    model.ls.append(layer())
    yield step(model, optimizer)


@each(layer, loaded)(broken(r"head\.weight was added, replaced"))
def the_trained_part_is_replaced(make):
    optimizer = sgd((model := Net()).head)
    model.head = make()
    yield step(model, optimizer)


@each(layer, loaded)(broken(r"body\.weight was added, replaced or unfrozen"))
def a_backbone_is_unfrozen(make):
    model = Pair(make().requires_grad_(False), layer())
    yield (take := step(model, nn.SGD([x for x in model.parameters() if x.requires_grad])))
    model.requires_grad_()
    yield take


@each(pickled, copy.deepcopy, lambda _: Net(), lambda _: nn.MLP([2, 5]))(broken("another model"))
def the_model_is_built_again(again):
    yield step(*(pair := net()))
    yield step(again(pair[0]), pair[1])


@broken(r"ls\.0\.weight of another model")
def model_and_optimizer_are_pickled_apart():
    yield step(*map(pickled, net()))


@broken("another model")
def one_half_of_a_gan_is_built_again():
    (_, for_g), (d, for_d) = net(), net()
    yield step(Pair(Net(), d), for_g, for_d)


@each(layer, loaded, lambda: nn.Parameter(np.ones(2)))(
    broken("uses 'outer'.*neither trained nor saved")
)
def a_weight_outside_the_model_is_forgotten(make):
    outer = make()

    class Reading(Net):
        def forward(self, x):
            return self.head(outer(x) if callable(outer) else outer * x)

    yield step(model := Reading(), sgd(model))


@each(False, True)(broken("in __init__"))
def a_weight_is_made_in_each_forward(is_kept):
    class Making(Net):
        def forward(self, x):
            new = nn.Parameter(np.ones(2))
            self.extra = new if is_kept else None
            return new * self.head(x)

    yield step(model := Making(), sgd(model))


@broken("another model")
def the_old_models_gradients_are_zeroed():
    yield step(*(pair := net()))
    yield step(Net(), before=lambda: pair[1].zero_grad(set_to_none=False), after=pair[1].step)


@broken(r"body\.weight was added, replaced or unfrozen")
def the_only_frozen_part_is_unfrozen():
    model = Pair(loaded().requires_grad_(False), layer())
    yield (take := step(model, sgd(model.head)))
    model.requires_grad_()
    yield take


@broken("another model")
def a_model_is_built_again_and_its_gradients_are_logged():
    optimizer, model = net()[1], Net()
    yield step(model, optimizer, before=lambda: [x.grad.sum() for x in model.parameters()])


@broken(r"ls\.1\.weight was added")
def a_copy_joins_a_module_list():
    model = Net()
    model.ls = nn.ModuleList(model.ls)
    optimizer = sgd(model)
    model.ls.append(copy.deepcopy(model.head))
    yield step(model, optimizer)


@broken(r"extra\.weight was added")
def a_model_is_put_into_an_empty_one():
    (inner, optimizer), outer = net(), Pair(None, lambda x: x)
    outer.body, outer.extra = inner, layer()
    yield step(lambda x: outer.extra(outer(x)), optimizer)


@broken(r"ls\.1\.weight was added")
def the_parameters_were_listed_too_early():
    weights = (model := Net()).parameters()
    model.ls.append(layer())
    yield step(model, nn.SGD(weights))


@broken(r"ws\.1 was added")
def a_plain_tensor_joins_a_list_of_them():
    model = Net()
    model.ws = [ti.Tensor(1.0, requires_grad=True)]
    optimizer = sgd(model)
    model.ws.append(ti.Tensor(1.0, requires_grad=True))
    yield step(lambda x: model(x) * sum(model.ws), optimizer)


WAYS = pytest.mark.parametrize("way", [lambda f: f, lambda f: ti.jit(f, backend="numpy")])


def run(program, way):
    known = {}
    for take in program():
        take = known.setdefault(take, way(take))
        for _ in range(3):
            take(X)


@WAYS
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("program", HEALTHY)
def test_a_healthy_program_runs(program, way):
    run(program, way)


@WAYS
@pytest.mark.filterwarnings("ignore::tinygrad_it.compiler.EagerWarning")
@pytest.mark.parametrize(("program", "words"), BROKEN)
def test_a_broken_program_is_refused(program, words, way):
    with pytest.raises(ValueError, match=words):
        run(program, way)


@WAYS
def test_a_refused_step_moves_nothing_and_can_be_repeated_after_the_fix(way):
    model, optimizer = net()
    model.extra = layer()
    (take := way(step(model, optimizer)))(X)
    before = model.state_dict()
    for _ in range(2):
        with pytest.raises(ValueError, match="add_param_group"):
            take(X)
    np.testing.assert_equal(model.state_dict(), before)
    optimizer.add_param_group({"params": model.extra.parameters()})
    take(X)
    assert all((x != before[name]).all() for name, x in model.state_dict().items())


def test_so_it_is_when_only_the_backward_pass_is_compiled():
    older, optimizer = layer(), sgd(model := nn.MLP([2, 2]))
    backward = ti.jit(step(model), backend="numpy")
    takes = [lambda x: (backward(x), optimizer.step())]
    run(lambda: takes, lambda f: f)
    model.append(older)
    with pytest.raises(ValueError, match=r"1\.weight was added"):
        run(lambda: takes, lambda f: f)


def test_forward_may_optimize_a_parameter_of_its_own():
    class Inferring(Net):
        def forward(self, x):
            optimizer = nn.SGD([z := nn.Parameter(x)], 0.1)
            (z**2).sum().backward()
            optimizer.step()
            return self.head(z)

    take = step(model := Inferring(), sgd(model))
    before = model.head.bias.numpy()
    run(lambda: [take], lambda f: f)
    assert (model.head.bias != before).all()


@pytest.mark.parametrize("part", ["backward", "step"])
@pytest.mark.parametrize("first", [0, 3])
@pytest.mark.parametrize("new", ["model", "optimizer"])
def test_the_optimizer_of_another_model_is_refused_when_a_part_is_compiled(part, first, new):
    now = {"model": (model := nn.MLP([2, 2])), "optimizer": sgd(model)}
    parts = {
        "backward": lambda x: now["model"](x).sum().backward(),
        "step": lambda: now["optimizer"].step(),
    }
    parts[part] = ti.jit(parts[part], backend="numpy")

    def train(steps):
        for _ in range(steps):
            now["optimizer"].zero_grad()
            parts["backward"](X)
            parts["step"]()

    train(first)
    now[new] = nn.MLP([2, 2]) if new == "model" else sgd(nn.MLP([2, 2]))
    with pytest.raises(ValueError, match="of another model"):
        train(4)
