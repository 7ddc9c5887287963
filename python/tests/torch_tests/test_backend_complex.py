"""Complex arithmetic runs in kb as arithmetic on the two parts."""

import os

import pytest
import torch
from backend_helpers import check, fresh_compiler, under_kb  # noqa: F401

import kb.torch

DEVICE = "cuda" if os.environ.get("KB_TEST_GPU") else "cpu"


def normal(*shape, dtype=torch.complex64):
    return torch.randn(shape, dtype=dtype).to(DEVICE)


def rotary(x, turns):
    pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
    turns = turns[1 : 1 + x.shape[1]].view(1, x.shape[1], 1, -1)
    return torch.view_as_real(pairs * turns).flatten(3).type_as(x)


def test_rotary_embeddings_train_in_one_program_each_way():
    def layers(x, turns):
        return rotary(rotary(x * 2, turns).tanh(), turns)

    def run(function):
        y = function(x, turns)
        return y, *torch.autograd.grad(y, [x, turns], x.detach().cos())

    x, turns = normal(2, 5, 3, 8, dtype=torch.float32), normal(9, 4)
    x.requires_grad_(), turns.requires_grad_()
    with kb.torch.observe() as report:
        torch.testing.assert_close(run(under_kb(layers)), run(layers))
    assert len(report.programs) == 2


def test_rotary_embeddings_from_angles():
    def turned(x, angles):
        return rotary(x, torch.polar(torch.ones_like(angles), angles))

    x, angles = normal(1, 5, 2, 8, dtype=torch.bfloat16), normal(6, 4, dtype=torch.float32)
    assert len(check(turned, x, angles).programs) == 1


CALLS = {
    "numbers": lambda z, x: (z * 2j + 1.5, z - x, x * z[0], -z),
    "conjugates": lambda z, x: (z.conj() * z, z.conj()[1:].t() + 1, z.conj_physical()),
    "parts": lambda z, x: (torch.complex(z.imag, x) * z).real + 1,
    "types": lambda z, x: (z.to(torch.complex128) * x, x.to(torch.complex64)),
    "gathers": lambda z, x: (torch.cat([z, x]), z[x.argmax(0)], z.sum(1), z.sum(), z[:0] * 2),
    "aliases": lambda z, x: (y := z.t() * 2, torch.view_as_real(y)[1], y[:, 1:], z[0]),
    "changed parts": lambda z, x: torch.view_as_complex(x.view(3, 2, 2)).mul_(z[:, :2]) + 1,
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_agrees_with_eager(name):
    check(CALLS[name], normal(3, 4), normal(3, 4, dtype=torch.float32))


def test_a_conjugated_input():
    z = normal(4).conj()
    torch.testing.assert_close(under_kb(lambda z: z * 1j)(z), z * 1j)


def test_a_changed_input_is_read_before_the_change():
    def scaled(z):
        before = z * 2
        return before + z.mul_(1j)

    with pytest.warns(kb.torch.FallbackWarning):
        check(scaled, normal(4), strict=False)


def test_what_kb_lacks_stays_in_pytorch_beside_it():
    def filtered(x, z):
        spectrum = torch.fft.fft(x) * z
        chosen = torch.cond(x.sum() > 0, torch.sin, torch.cos, [x])
        return torch.fft.ifft(spectrum).real + chosen, spectrum[x > 0] * 2, z.add(z, alpha=2j)

    with (
        torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True),
        pytest.warns(kb.torch.FallbackWarning),
    ):
        check(filtered, normal(8, dtype=torch.float32), normal(8), strict=False)
