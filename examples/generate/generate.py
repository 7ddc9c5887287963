"""Generates text with a pretrained language model, and compares the speed with memory's limit.

    python generate.py HuggingFaceTB/SmolLM2-135M-Instruct "The tallest mountain is"

The model is a name on Hugging Face's hub or a folder, and needs `transformers`. PyTorch reads the
prompt, and kb compiles the step that gives each further token. With no GPU that step runs on kb's
simulator, which takes seconds for a token and says nothing of speed.
"""

import argparse
import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, StaticCache

import kb.torch

GROUP = 32


class Int4Linear(nn.Module):
    """Two weights in a byte, and a scale for each group of a row. kb fuses the unpacking."""

    packed: Tensor
    scales: Tensor

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        groups = linear.weight.detach().float().unflatten(1, (-1, GROUP))
        # The weight furthest from 0 becomes -8, so that all 16 levels are of use.
        furthest = groups.gather(2, groups.abs().argmax(2, keepdim=True))
        scales = (furthest / -8).to(linear.weight.dtype)
        levels = (groups / scales).nan_to_num(0).round().clamp(-8, 7) + 8
        nibbles = levels.to(torch.uint8).flatten(1)
        self.register_buffer("packed", nibbles[:, ::2] | nibbles[:, 1::2] << 4)
        self.register_buffer("scales", scales)
        self.bias = linear.bias

    def forward(self, x: Tensor) -> Tensor:
        nibbles = torch.stack([self.packed & 15, self.packed >> 4], dim=-1)
        groups = (nibbles.view(len(self.packed), -1, GROUP).to(x.dtype) - 8) * self.scales
        return nn.functional.linear(x, groups.flatten(1), self.bias)


def quantize(model: Any) -> None:
    """The output layer stays as it is: it is often the embedding too, and suffers most."""
    for parent in list(model.base_model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear) and child.in_features % GROUP == 0:
                setattr(parent, name, Int4Linear(child))


def weight_bytes(model: Any) -> int:
    """Return what a token must read. Of an embedding that is only looked up, that is one row."""
    table = model.get_input_embeddings().weight
    is_looked_up = table is not model.get_output_embeddings().weight
    total: int = sum(x.nbytes for x in (*model.parameters(), *model.buffers()))
    return total - int(table[1:].nbytes if is_looked_up else 0)


def seconds_on_gpu(work: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def bytes_per_second() -> float:
    """Time copies that are too large for the L2."""
    source, target = torch.empty(2, 1 << 28, dtype=torch.uint8, device="cuda")
    target.copy_(source)
    seconds = seconds_on_gpu(lambda: [target.copy_(source) for _ in range(20)])
    return 40 * int(source.nbytes) / seconds


@dataclass
class Generation:
    tokens: list[int]
    launches: int
    #: None on the simulator.
    tokens_per_second: float | None


def generate(model: Any, prompt: Tensor, count: int) -> Generation:
    """Take the likeliest token `count` times. The host never waits for one."""
    length = prompt.shape[1]
    cache = StaticCache(config=model.config, max_cache_len=length + count)
    # Later versions of transformers have renamed the argument.
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

    def step(ids: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        logits = model(ids, position_ids=positions, **{name: cache}).logits
        return logits[:, -1:].argmax(-1), positions[:, -1:] + 1

    token, position = step(prompt, torch.arange(length, device=prompt.device)[None])
    tokens, compiled = [token], torch.compile(step, backend="kb", dynamic=False, fullgraph=True)

    def decode(steps: int) -> None:
        nonlocal position
        for _ in range(steps):
            token, position = compiled(tokens[-1], position)
            tokens.append(token)

    # The first steps compile, and build a CUDA graph.
    with kb.torch.observe() as report:
        decode(min(count - 1, 3))
    rest, speed = count - len(tokens), None
    # Nothing changes from here on, and PyTorch's guards would be most of the host's work.
    with torch.compiler.set_stance(skip_guard_eval_unsafe=True):
        if prompt.is_cuda and rest:
            speed = rest / seconds_on_gpu(lambda: decode(rest))
        else:
            decode(rest)
    launches = sum(len(program.launches) for program in report.programs)
    return Generation(torch.cat(tokens, 1)[0].tolist(), launches, speed)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a name on the hub, or a folder")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=128, help="how many to generate")
    parser.add_argument("--weights", nargs="+", choices=["bf16", "int4"], default=["bf16", "int4"])
    options = parser.parse_args(arguments)
    if options.tokens < 2:
        parser.error(f"--tokens is {options.tokens}, must be at least 2")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    prompt = tokenizer(options.prompt, return_tensors="pt").input_ids.to(device)
    if prompt.numel() == 0:
        parser.error("the prompt has no tokens")

    for weights in options.weights:
        torch.compiler.reset()
        model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
        if weights == "int4":
            quantize(model)
        with torch.no_grad():
            result = generate(model.to(device).eval(), prompt, options.tokens)
        size = weight_bytes(model)
        print(f"{options.prompt}{tokenizer.decode(result.tokens)}")
        figures = f"{weights}: {size / 1e6:.1f} MB of weights, {result.launches} launches a token"
        if result.tokens_per_second:
            limit = bytes_per_second() / size
            figures += f", {result.tokens_per_second:.0f} tokens/s; memory allows {limit:.0f}"
        print(figures, end="\n\n")


if __name__ == "__main__":
    main()
