"""FP8, int8, quantised weights and grouped products under `torch.compile`."""

import pytest
import torch
from backend_helpers import check, fresh_compiler, under_kb  # noqa: F401
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
N, K = 64, 256


def whole(*shape, low=-3, high=4, dtype=torch.bfloat16):
    return torch.randint(low, high, shape, device=DEVICE).to(dtype)


def powers(*shape, dtype=torch.bfloat16):
    return 2 ** whole(*shape, low=-4, high=0, dtype=dtype)


def schedules(report):
    return [launch.schedule for program in report.programs for launch in program.launches]


def test_casts_to_e5m2_overflow_as_in_pytorch():
    x = torch.tensor([0.3, -1e-3, 464, 465, 61439, 61440, -1e9, float("inf")], device=DEVICE)
    check(lambda x: x.to(torch.float8_e5m2).float(), x)


def test_casts_to_e4m3_saturate():
    # The versions of PyTorch differ here.
    x = torch.tensor([0.3, -1e-3, 464, 465, -1e9, float("inf")], device=DEVICE)
    cast = under_kb(lambda x: x.to(torch.float8_e4m3fn).float())
    assert cast(x).tolist() == [0.3125, -(2**-9), 448, 448, -448, 448]


def test_activations_are_quantised_where_they_are_made():
    def layer(x, weights, scales):
        x = x.float().relu()
        scale = x.amax(-1, keepdim=True) / 448
        codes = (x / scale).to(torch.float8_e4m3fn)
        return torch._scaled_mm(codes, weights.T, scale, scales, out_dtype=torch.bfloat16)

    x = whole(16, K, high=3)
    report = check(
        layer, x, whole(N, K, dtype=torch.float8_e4m3fn), powers(1, N, dtype=torch.float)
    )
    assert schedules(report) == ["reduction", "contraction"]


def nibbles(x, codes, scales):
    levels = torch.stack((codes >> 4, codes & 15), -1).view(N, -1, 128)
    return functional.linear(x, ((levels.to(x.dtype) - 8) * scales[..., None]).view(N, K))


def signed_nibbles(x, codes, scales):
    codes = codes.view(torch.int8)
    levels = torch.stack((codes << 4 >> 4, codes >> 4), -1).view(N, K)
    return x @ (levels * scales.repeat_interleave(128, 1)).T


def words(x, codes, scales):
    shifts = torch.arange(0, 32, 4, device=x.device, dtype=torch.int32)
    levels = (codes[:, None] >> shifts[:, None] & 15).view(-1, 128, N)
    return x @ ((levels - 7) * scales.T[:, None]).view(K, N)


def table(x, codes, scales):
    levels = torch.stack((codes & 15, codes >> 4), -1).view(N, K)
    return functional.linear(x, scales.view(-1)[:16][levels.long()])


@pytest.mark.parametrize(
    ("layer", "rows"), [(nibbles, 1), (signed_nibbles, 16), (words, 1), (table, 16)]
)
def test_weights_of_4_bits_are_decoded_in_the_product(layer, rows):
    codes = whole(N, K // 2, low=0, high=256, dtype=torch.uint8)
    if layer is words:
        codes = codes.view(torch.int32).T.contiguous()
    report = check(layer, whole(rows, K), codes, powers(N, K // 128))
    assert schedules(report) == ["contraction"]


def test_products_of_int8_and_of_groups():
    codes = whole(N, K, low=-128, high=128, dtype=torch.int8)
    check(lambda a, b: torch._int_mm(a, b.T), codes, codes.flip(0))
    check(lambda x, s: torch._weight_int8pack_mm(x, codes, s), whole(4, K), powers(N))
    offsets = torch.tensor([10, 10, 48], dtype=torch.int32, device=DEVICE)
    check(lambda x, w, o: torch._grouped_mm(x, w.mT, o), whole(48, 32), whole(3, 16, 32), offsets)


def test_a_mixture_of_experts_compiles_whole():
    """As transformers writes it. No token picks the last expert."""

    def experts(x, chosen, weights):
        ids, order = chosen.flatten().sort(stable=True)
        ends = torch.histc(ids.float(), bins=4, min=0, max=3).cumsum(0, dtype=torch.int32)
        rows = torch._grouped_mm(x[order // 2], weights.mT, ends)
        return torch.empty_like(rows).index_copy_(0, order, rows).view(-1, 2, 16).sum(1)

    check(experts, whole(24, 32), whole(24, 2, low=0, high=3, dtype=torch.long), whole(4, 16, 32))
