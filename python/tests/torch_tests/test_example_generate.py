"""examples/generate, on a tiny Llama that is saved to a folder."""

import re
import runpy
from pathlib import Path

import pytest
import torch
from backend_helpers import fresh_compiler  # noqa: F401

transformers = pytest.importorskip("transformers")

EXAMPLE = Path(__file__).parents[3] / "examples/generate/generate.py"


@pytest.fixture
def folder(tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(models.WordLevel({f"w{i}": i for i in range(64)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "vocab_size": 64}
    config = transformers.LlamaConfig(
        num_attention_heads=2, num_key_value_heads=1, initializer_range=0.2, **sizes
    )
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    return tmp_path


@torch.no_grad()
def test_each_token_is_the_likeliest_by_transformers_own_model(folder, capsys):
    example = runpy.run_path(str(EXAMPLE))
    example["main"]([str(folder), "w5 w9 w33 w7 w2 ", "--tokens", "6"])
    texts = re.findall(r"^(w.*)\n(bf16|int4): ", capsys.readouterr().out, re.MULTILINE)
    assert [weights for _, weights in texts] == ["bf16", "int4"]
    for text, weights in texts:
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
        if weights == "int4":
            example["quantize"](model)
        ids = torch.tensor([int(word[1:]) for word in text.split()])
        logits = model.float()(ids[None, :-1]).logits[0, 4:]
        assert len(logits) == 6
        # In bf16, two logits that are this close may change places.
        assert (logits.amax(1) - logits[torch.arange(6), ids[5:]]).max() < 0.1


def test_int4_weights_are_within_a_level_of_the_originals():
    linear = torch.nn.Linear(64, 8, bias=False)
    linear.weight.data[0] = 0
    narrow = runpy.run_path(str(EXAMPLE))["Int4Linear"](linear)
    level = linear.weight.abs().max() / 8
    assert (narrow(torch.eye(64)).T - linear.weight).abs().max() <= level
