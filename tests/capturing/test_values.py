"""Values are those that the CPU computes, and any that cannot be known is listed."""

import pytest
import torch
from torch.nn import functional as F

import gpusim


def in_place(x, i):
    y = x.clone()
    row = y[1]
    y[i[:2]] = 7.0
    row.mul_(3)
    y[y > 1] = 0
    return y, row


def rows_together(x, i):
    y = x.clone()
    torch._foreach_mul_(list(y), 2)
    return y


def running_statistics(x, i):
    mean, variance = x.new_zeros(16), x.new_ones(16)
    return F.batch_norm(x, mean, variance, training=True), mean, variance


def training(x, i):
    weight = x.clone().requires_grad_()
    optimiser = torch.optim.AdamW([weight], lr=0.1)
    for _ in range(3):
        F.cross_entropy(F.layer_norm(x @ weight.T, [8]), i).backward()
        optimiser.step()
        optimiser.zero_grad()
    return weight.detach()


PROGRAMS = {
    "routing": lambda x, i: torch.bincount(x.softmax(-1).topk(2).indices.flatten()).cumsum(0),
    "masks": lambda x, i: (x[x > 0], (i % 3).nonzero(), i.unique(), i.repeat_interleave(i)),
    "in place": in_place,
    "out": lambda x, i: torch.add(x, 2, out=x.new_empty(0)),
    "attention": lambda x, i: F.scaled_dot_product_attention(*[x[None, None]] * 3, is_causal=True),
    "complex": lambda x, i: torch.view_as_real(torch.fft.ifft(x).conj() * 2),
    "one storage": rows_together,
    "statistics": running_statistics,
    "training": training,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_equal_the_cpus(name):
    torch.manual_seed(0)
    x, i = torch.randn(8, 16), torch.randint(8, (8,))
    expected = PROGRAMS[name](x, i)
    with gpusim.virtual_gpu():
        found = PROGRAMS[name](x.cuda(), i.cuda())
        torch.testing.assert_close(found, expected, check_device=False, atol=1e-4, rtol=1e-4)
        assert gpusim.simulate(gpusim.capture(list)).assumptions == []


def test_random_values_follow_the_seed_and_leave_the_cpus_alone(gpu):
    def drawn():
        torch.manual_seed(3)
        first, second = (torch.randperm(50, device="cuda") for _ in range(2))
        return second.tolist(), first.tolist(), torch.rand(1).item()

    second, first, on_cpu = drawn()
    assert drawn() == (second, first, on_cpu)
    assert sorted(first) == list(range(50)) != first != second
    assert on_cpu == torch.rand(1, generator=torch.Generator().manual_seed(3)).item()


def test_a_long_chain_needs_no_recursion(gpu):
    x = torch.zeros(1, device="cuda")
    for _ in range(3000):
        x = x + 1
    assert x.item() == 3000


def repeats():
    large = torch.ones(5 << 20, device="cuda")
    for _ in range(int(large.mean().clamp(1, 1).item())):
        large.neg_()


def test_a_value_that_cannot_be_known_is_listed_and_can_be_supplied():
    with gpusim.virtual_gpu():
        guessed = gpusim.simulate(gpusim.capture(repeats))
    (guess,) = guessed.assumptions
    assert guess.name == f"test_values.py:{repeats.__code__.co_firstlineno + 2}"
    assert "above 16 MB" in guess.reason
    assert guess.name in str(guessed)
    with gpusim.virtual_gpu(values={guess.name: 4}):
        supplied = gpusim.simulate(gpusim.capture(repeats))
    assert supplied.assumptions == []
    assert len(supplied.launches) == len(guessed.launches) + 3
    refusal = pytest.raises(gpusim.InputError, match="must be one number")
    with refusal, gpusim.virtual_gpu(values={guess.name: [1, 2]}):
        repeats()


def test_routing_by_unknown_scores_is_spread_over_the_experts(gpu):
    x = torch.randn(4096, 4096, device="cuda")
    chosen = (x @ torch.randn(4096, 8, device="cuda")).argmax(-1)
    assert min(torch.bincount(chosen).tolist()) > 400


def test_the_order_of_a_large_tensor_is_still_an_order(gpu):
    order = torch.randn(5 << 10, 1024, device="cuda").argsort(-1)
    assert sorted(order[7].tolist()) == list(range(1024))


def test_an_index_out_of_range_fails_when_its_result_is_needed(gpu):
    picked = torch.ones(3, device="cuda")[torch.tensor([5], device="cuda")]
    with pytest.raises(IndexError):
        picked.item()


def test_a_tensor_that_is_overwritten_is_known_again(gpu):
    total = torch.ones(5 << 20, device="cuda").sum()
    total.fill_(2)
    assert total.item() == 2
    assert gpusim.simulate(gpusim.capture(list)).assumptions == []
