"""Real tensors. `make check` has no PyTorch, and leaves this file out."""

import gc

import pytest
import torch
from support import PATIENCE, background, blocked, run_snippet, snippets


def as_bytes(tensor):
    return tensor.detach().reshape(-1).view(torch.uint8)


@pytest.mark.parametrize("shape", [(), (0,), (1,), (37, 53)])
@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn", "bool", "complex128"])
def test_each_type_arrives_in_place(pair, name, shape):
    source = (torch.rand(shape) * 9 + 1).to(getattr(torch, name))
    destination = torch.zeros_like(source)
    address = destination.data_ptr()
    for _ in "first use", "once its storage is unresizable":
        as_bytes(destination).zero_()
        pair[0].start_send(source)
        pair[1].broadcast(destination)
        assert torch.equal(as_bytes(destination), as_bytes(source))
        assert destination.data_ptr() == address


def test_a_slice_is_filled_and_its_neighbours_are_not(pair):
    whole = torch.zeros(4, 3, dtype=torch.bfloat16)
    pair[0].start_send(torch.ones(7, dtype=torch.bfloat16))
    pair[1].broadcast([whole[1:3], whole[3, 1::5]])
    assert whole.flatten().tolist() == [0] * 3 + [1] * 6 + [0, 1, 0]


@pytest.mark.parametrize("weights", ["state_dict", "parameters"])
def test_a_model_is_synced_in_one_call(pair, weights):
    def make():
        return torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range(200))).bfloat16()

    trained, served, x = make(), make(), torch.randn(16, dtype=torch.bfloat16)
    assert not torch.equal(trained(x), served(x))
    sent = background(pair[0].broadcast, getattr(trained, weights)())
    pair[1].broadcast(getattr(served, weights)())
    sent.result(PATIENCE)
    assert all(map(torch.equal, trained.parameters(), served.parameters()))


def test_a_tensor_in_use_is_neither_resized_nor_freed(job, pair):
    tensor = torch.zeros(4, dtype=torch.bfloat16)
    received = blocked(pair[1].broadcast, tensor)
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.untyped_storage().resize_(0)
    pair[0].broadcast(torch.full((4,), 3, dtype=torch.bfloat16))
    received.result(PATIENCE)
    assert tensor.tolist() == [3] * 4

    context, large = job(1).root, torch.full((64 << 20,), 5, dtype=torch.uint8)
    context.register(large).close()
    region, last = context.register(large), bytearray(1)
    large.set_(torch.zeros(1, dtype=torch.uint8))
    gc.collect()
    context.register(last).get(region.handle, remote_offset=region.length - 1)
    assert last == b"\5"


@pytest.mark.parametrize(
    "make, words",
    [
        (lambda: torch.zeros(4, device="meta"), "on the device meta, not in host memory"),
        (lambda: torch.zeros(3, 4).T, "not contiguous"),
        (lambda: torch.zeros(1).expand(4), "not contiguous"),
        (lambda: torch.zeros(4).to_sparse(), "sparse"),
        (lambda: torch.zeros(4, dtype=torch.complex64).conj(), "conjugated"),
    ],
)
def test_refusals(pair, make, words):
    with pytest.raises(BufferError, match=f"^item 'w' .* {words}"):
        pair[0].send({"w": make()})


def test_a_gpu_tensor_is_refused(pair):
    from torch._subclasses.fake_tensor import FakeTensorMode

    with FakeTensorMode():  # which needs no GPU
        tensor = torch.empty(4, device="cuda")
    with pytest.raises(BufferError, match="on the device cuda:0, not in host memory"):
        pair[0].send(tensor)


@pytest.mark.parametrize("snippet", snippets(with_torch=True))
def test_the_manual(snippet):
    run_snippet(snippet)
