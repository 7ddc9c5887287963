"""Small models of the transformers library with random weights, against eager mode."""

import copy

import pytest
import torch
from backend_helpers import fresh_compiler, under_kb  # noqa: F401

import kb.torch

transformers = pytest.importorskip("transformers")

SIZES = {
    "vocab_size": 64,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "initializer_range": 0.2,
}


def build(kind, **sizes):
    network = getattr(transformers, kind)
    return network(network.config_class(**SIZES, **sizes)).eval()


@torch.no_grad()
def check_in_bf16(model, tokens=..., **inputs):
    """kb compiles it whole, and is about as near to f32 as eager mode. Returns the schedules."""
    want = copy.deepcopy(model).float()(**inputs)[0][tokens]
    with kb.torch.observe() as report:
        got = under_kb(model)(**inputs)[0][tokens]
    assert (got - want).norm() < 1.5 * (model(**inputs)[0][tokens] - want).norm()
    (program,) = report.programs
    return [launch.schedule for launch in program.launches]


def test_generate_with_a_growing_cache_compiles_a_few_times():
    model, prompt = build("LlamaForCausalLM"), torch.randint(64, (1, 16))
    settings = {"max_new_tokens": 200, "eos_token_id": None, "do_sample": False}
    want = model.generate(prompt, **settings)
    assert len(want[0, 16:].unique()) > 16
    model.forward = torch.compile(model.forward, backend="kb", options={"strict": True})
    with kb.torch.observe() as report:
        assert model.generate(prompt, **settings).tolist() == want.tolist()
    assert len(report.programs) <= 6


def test_bert_with_padding_has_fused_attention():
    mask = torch.arange(40) < torch.tensor([[40], [23]])
    inputs = {"input_ids": torch.randint(64, (2, 40)), "attention_mask": mask.long()}
    assert check_in_bf16(build("BertModel").bfloat16(), **inputs).count("chain") == 1


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("MixtralModel", {"num_local_experts": 4}),
        ("Qwen3MoeModel", {"num_experts": 4, "moe_intermediate_size": 32}),
    ],
)
def test_a_mixture_of_experts_compiles_whole(kind, sizes):
    model, ids = build(kind, num_experts_per_tok=2, **sizes).bfloat16(), torch.randint(64, (2, 12))
    (scores,) = copy.deepcopy(model).float()(ids, output_router_logits=True).router_logits
    # Near a tie, rounding decides which expert a token goes to.
    _, second, third = scores.topk(3).values.T
    is_clear = (second - third > 0.05).view(ids.shape)
    assert is_clear.sum() >= 20
    check_in_bf16(model, is_clear, input_ids=ids, use_cache=False)
