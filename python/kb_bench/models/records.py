"""A case's results as KernelIndex records, one for each contender."""

import json
import math
import statistics
from pathlib import Path

from kb.results.records import digest
from kb_bench.cases import Json
from kb_bench.models.cases import CASES
from kb_bench.models.contenders import CONTENDERS
from kb_bench.models.measure import ERROR_FACTOR, SAMPLES, WARMUPS

_COMPARATOR = f"rms_within_{ERROR_FACTOR}x_of_eager"
_STATUSES = {"passed": "passed", "failed": "incorrect_numerical", "error": "runtime_error"}


def _document(kind: str, title: str, spec: Json) -> Json:
    name = "-".join("".join(c if c.isalnum() else " " for c in title.lower()).split())
    metadata = {"name": name, "title": title}
    return {
        "apiVersion": "kernelindex.dev/v1alpha1",
        "kind": kind,
        "metadata": metadata,
        "spec": spec,
    }


def _problem(row: Json) -> tuple[Json, Json]:
    case = CASES[row["name"]]
    inputs = {f"input{place}": tensor for place, tensor in enumerate(row["inputs"])}
    axes = {
        name: {f"{name}_d{axis}": size for axis, size in enumerate(tensor["shape"])}
        for name, tensor in {**inputs, "output": row["output"]}.items()
    }
    sizes = {axis: size for named in axes.values() for axis, size in named.items()}

    def argument(name: str, tensor: Json) -> Json:
        return {"name": name, "tensor": {"shape": list(axes[name]), "dtype": tensor["dtype"]}}

    network = f"{'small ' if row['small'] else ''}{case.network}"
    mode = "batch norm in training mode" if case.trains else "inference"
    operation = {
        "family": case.network.replace("_", "-"),
        "axes": {axis: {"role": "variable", "type": "integer"} for axis in sizes},
        "inputs": [argument(*item) for item in inputs.items()],
        "outputs": [argument("output", row["output"])],
        "semantics": {
            "expression": f"The forward pass of {network}: {mode}, TF32 in convolutions only",
            "mutation": "in_place" if case.trains else "none",
            "determinism": "unspecified",
        },
    }
    spec = _document("OperationSpec", network, operation)
    workload = {
        "operationSpecDigest": digest(spec),
        "axes": sizes,
        "tensors": inputs,
        "correctness": {"comparator": _COMPARATOR},
    }
    return spec, _document("WorkloadCase", row["name"], workload)


def _environment(facts: Json) -> Json:
    hardware = {"vendor": "kb", "product": "simulator", "architecture": "simulated"}
    software: Json = {"framework": {"name": "pytorch", "version": facts["torch"]}}
    if "arch" in facts:
        hardware = {"vendor": "nvidia", "product": facts["device"], "architecture": facts["arch"]}
        hardware["memoryBytes"] = facts["memory_bytes"]
        software["cudaToolkit"] = facts["cuda"]
    spec = {"hardware": hardware, "software": software}
    return _document("ExecutionEnvironment", hardware["product"], spec)


def _protocol(is_timed: bool) -> Json:
    measurement: Json = {"timer": "none", "primaryStatistic": "none"}
    family, notes = "kb_check_only_v1", "The run has no time."
    if is_timed:
        measurement = {"timer": "cuda_events", "primaryStatistic": "mean", "samples": SAMPLES}
        measurement |= {"warmupIterations": WARMUPS, "compileIncluded": False}
        family = "kb_events_v1"
        notes = (
            "As KernelBench times a model: the L2 is flushed, and a sample is the time between "
            "events around one call from Python."
        )
    spec = {"harness": {"name": "kb_bench.models"}, "measurement": measurement}
    return _document(
        "BenchmarkProtocol", family, spec | {"comparability": {"family": family, "notes": notes}}
    )


def _timing(samples_us: list[float]) -> Json:
    samples = [us * 1000 for us in samples_us]
    mean, deviation = statistics.mean(samples), statistics.pstdev(samples)
    margin = 1.96 * deviation / math.sqrt(len(samples))
    latency = {
        "mean": round(mean),
        "median": round(statistics.median(samples)),
        "minimum": round(min(samples)),
        "maximum": round(max(samples)),
        "confidence95": [round(max(mean - margin, min(samples))), round(mean + margin)],
    }
    spread = {"metric": "latency", "unit": "ns", "statistic": "std", "value": round(deviation)}
    return {
        "timing": {"primaryStatistic": "mean", "samples": len(samples), "latencyNs": latency},
        "measurements": [spread],
    }


def record(row: Json, name: str) -> Json:
    contender, entry = CONTENDERS[name], row["contenders"][name]
    project = "kb" if contender.is_kb else "pytorch"
    title = f"torch.compile {name}" if contender.backend == "inductor" else name
    operation, workload = _problem(row)
    environment = _environment(row["environment"])
    version = row["environment"]["kb" if contender.is_kb else "torch"]
    implementation = {
        "projectRevision": {"version": version},
        "operation": {"specDigest": digest(operation)},
        "callable": {"language": "mlir" if contender.is_kb else "python", "symbol": title},
        "support": {
            "hardwareArchitectures": [environment["spec"]["hardware"]["architecture"]],
            "dtypes": sorted({x["dtype"] for x in [*row["inputs"], row["output"]]}),
        },
        "licensing": {},
    }
    is_timed = entry["status"] == "passed" and "samples_us" in entry
    linked = {
        "implementation": _document("ImplementationRevision", title, implementation),
        "workload": workload,
        "protocol": _protocol(is_timed),
        "environment": environment,
    }
    metrics = {key: entry[key] for key in ("launches", "peak_bytes") if key in entry}
    run = {
        **{f"{role}Digest": digest(document) for role, document in linked.items()},
        **(_timing(entry["samples_us"]) if is_timed else {}),
        "status": _STATUSES[entry["status"]],
        "observedAt": row["observed_at"].replace("+00:00", "Z"),
        "sourceNative": {"source": project, "externalId": row["name"], "metrics": metrics},
    }
    return {
        "run": _document("BenchmarkRun", f"{row['name']}: {title}", run),
        **linked,
        "operation": operation,
        "project": _document("SoftwareProject", project, {"name": project}),
    }


def write(row: Json, folder: Path) -> None:
    """The time is in each name, so that no earlier record is lost."""
    folder.mkdir(exist_ok=True)
    when = "".join(filter(str.isdigit, row["observed_at"].partition("+")[0]))
    for name in row["contenders"]:
        path = folder / f"{row['name']}-{name}-{when}.record.json"
        path.write_text(json.dumps(record(row, name), indent=2) + "\n")
