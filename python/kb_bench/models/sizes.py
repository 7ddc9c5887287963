"""What sizes that vary cost: in Programs, in the time of a call, and in a second process."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

import kb.torch
from kb.bench import gpu
from kb_bench.models import large
from kb_bench.models.cases import LARGE_CASES, relative_error
from kb_bench.models.contenders import CONTENDERS
from kb_bench.models.job import Job, first_call
from kb_bench.models.processes import in_new_process
from kb_bench.report import Table

#: Of f32 logits, and of a bf16 network's result.
_EXACT, _ROUGH = 1e-3, 0.1


def _verdict(error: float, limit: float) -> str:
    return f"{'passed' if error <= limit else 'FAILED'}: {error:.0e} from eager"


def _lengths(device: str, small: bool) -> Table:
    """As in a server, every request has a length that has not been seen."""
    lengths = range(5, 8) if small else range(33, 33 + 24 * 19, 19)
    with torch.device(device):
        model, _ = large.text(lambda x: large.bert(x, layers=4), 1, 1, torch.bfloat16, small)
        requests = [large.tokens(2 if small else 8, length) for length in lengths]
    title = f"BERT of four layers at {len(lengths)} lengths"
    table = [[title, "Programs", "median call, ms", "all calls, s", "check"]]
    for backend in ["kb"] if small else ["kb", "inductor"]:
        torch.compiler.reset()
        compiled, times_s, results = torch.compile(model, backend=backend), [], []
        with kb.torch.observe() as report:
            for ids in requests:
                gpu.synchronize()
                start = time.perf_counter()
                results.append(compiled(ids))
                gpu.synchronize()
                times_s.append(time.perf_counter() - start)
        errors = torch.tensor(list(map(relative_error, results, map(model, requests))))
        times = [f"{statistics.median(times_s) * 1e3:.2f}", f"{sum(times_s):.1f}"]
        count, verdict = str(len(report.programs) or "-"), _verdict(float(errors.max()), _ROUGH)
        table.append([backend, count, *(times if device == "cuda" else "--"), verdict])
    return table


def _generate(device: str, small: bool) -> Table:
    """Eager mode reads kb's tokens, so that a tie between two of them decides nothing."""
    count = 5 if small else 200
    with torch.device(device):
        network, prompt = large.llama(small, layers=4).eval(), large.tokens(1, 16, small)
    eager, network.forward = network.forward, torch.compile(network.forward, backend="kb")
    with kb.torch.observe() as report:
        result = network.generate(
            prompt,
            max_new_tokens=count,
            eos_token_id=None,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )
    want = eager(result.sequences[:, :-1]).logits[:, prompt.shape[1] - 1 :]
    verdict = _verdict(relative_error(torch.stack(result.logits, 1), want), _EXACT)
    return [
        ["generate() of a Llama of four layers in f32", "Programs", "check"],
        [f"{len(result.logits)} tokens", str(len(report.programs)), verdict],
    ]


def _restart(device: str, small: bool) -> Table:
    with tempfile.TemporaryDirectory(prefix="kb-models-") as cache:
        job = Job(LARGE_CASES["llama_prefill"], device, small, 1, Path(cache))
        first_s, second_s = (
            in_new_process(first_call, job, CONTENDERS["kb"], Path(cache))["first_call_s"]
            for _ in range(2)
        )
    figures = [f"{x:.2f}" if job.on_gpu else "-" for x in (first_s, second_s, second_s / first_s)]
    return [["first call, s", "first process", "second", "ratio"], [job.case.name, *figures]]


PARTS: dict[str, Callable[[str, bool], Table]] = {
    "lengths": _lengths,
    "generate": _generate,
    "restart": _restart,
}
