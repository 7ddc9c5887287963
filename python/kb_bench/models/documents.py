"""The KernelIndex documents that say what a case computes."""

from kb.results.records import digest
from kb.results.writing import VARIABLE, document, signature
from kb_bench.cases import Json
from kb_bench.models.cases import CASES
from kb_bench.models.measure import ERROR_FACTOR

_KERNELBENCH_SHUFFLENET = {
    "uri": "https://github.com/ScalingIntelligence/KernelBench/blob/"
    "423217d9fda91e0c2d67e4a43bf62f96f6d104f1/KernelBench/level3/26_ShuffleNet.py",
    "digest": "sha256:85a6fbc528ae1cfc55b0040a49e87525fac3ad8a2fa707e2fd34bded17da4f9b",
}


def problem(row: Json) -> tuple[Json, Json]:
    """Return the operation and the workload."""
    network = CASES[row["name"]].network
    is_published = network == "shufflenet" and not row["small"]
    title = f"{'small ' if row['small'] else ''}{network}"
    operation, workload = _published_shufflenet(row) if is_published else _own(row, title)
    spec = document("OperationSpec", title, operation)
    workload["operationSpecDigest"] = digest(spec)
    return spec, document("WorkloadCase", row["name"], workload)


def _published_shufflenet(row: Json) -> tuple[Json, Json]:
    """As KernelIndex identifies KernelBench's problem, so that its records and ours match.

    Every field goes into the digest, also those that say less than this benchmark checks.
    """
    (image,) = row["inputs"]
    dtype = image["dtype"].replace("float", "fp")
    axes = ["batch_size", "input_channels", "height", "width"]
    operation = {
        "family": "model",
        "axes": dict.fromkeys([*axes, "out"], VARIABLE),
        "inputs": [{"name": "input_1", "tensor": {"shape": axes, "dtype": dtype}}],
        "outputs": [{"name": "out", "tensor": {"shape": ["out"], "dtype": "float"}}],
        "semantics": {"mutation": "none", "determinism": "unspecified"},
        "reference": {"language": "python", "artifact": _KERNELBENCH_SHUFFLENET},
    }
    return operation, {
        "axes": dict(zip(axes, image["shape"], strict=True)),
        "tensors": {"input_1": {"shape": image["shape"], "dtype": dtype}},
        "scalars": {"num_classes": {"dtype": "int32", "value": row["output"]["shape"][-1]}},
        "correctness": {"comparator": "not_asserted"},
    }


def _own(row: Json, title: str) -> tuple[Json, Json]:
    case = CASES[row["name"]]
    inputs = {f"input{place}": tensor for place, tensor in enumerate(row["inputs"])}
    operation, workload = signature(inputs, {"output": row["output"]})
    mode = "batch norm in training mode" if case.trains else "inference"
    operation["family"] = case.network.replace("_", "-")
    operation["semantics"] = {
        "expression": f"The forward pass of {title}: {mode}, TF32 in convolutions only",
        "mutation": "in_place" if case.trains else "none",
        "determinism": "unspecified",
    }
    correctness = {"comparator": f"rms_within_{ERROR_FACTOR}x_of_eager"}
    return operation, workload | {"correctness": correctness}
