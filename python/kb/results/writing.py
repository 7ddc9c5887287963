"""Runs of whole models as KernelIndex records."""

import json
import math
import re
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from kb._files import write_numbered
from kb.results.records import API_VERSION, digest
from kb.results.text import Json

# KernelBench's protocol.
WARMUPS, SAMPLES = 3, 100
VARIABLE = {"role": "variable", "type": "integer"}
_STATUSES = {"passed": "passed", "failed": "incorrect_numerical", "error": "runtime_error"}


@dataclass(frozen=True)
class Run:
    case: str
    implementation: str
    is_kb: bool
    observed_at: str
    #: Its "status", and any of "samples_us", "launches" and "peak_bytes".
    facts: Json


def _slug(text: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", text.lower()))[:120].rstrip("-") or "unnamed"


def document(kind: str, title: str, spec: Json) -> Json:
    metadata = {"name": _slug(title), "title": title}
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def signature(inputs: Mapping[str, Json], outputs: Mapping[str, Json]) -> tuple[Json, Json]:
    """The parts of an operation and of a workload that follow from tensors' types and shapes."""
    axes = {
        name: {f"{name}_d{axis}": size for axis, size in enumerate(tensor["shape"])}
        for name, tensor in {**inputs, **outputs}.items()
    }
    sizes = {axis: size for named in axes.values() for axis, size in named.items()}

    def arguments(tensors: Mapping[str, Json]) -> list[Json]:
        return [
            {"name": name, "tensor": {"shape": list(axes[name]), "dtype": tensor["dtype"]}}
            for name, tensor in tensors.items()
        ]

    operation: Json = {"axes": dict.fromkeys(sizes, VARIABLE)}
    return (
        operation | {"inputs": arguments(inputs), "outputs": arguments(outputs)},
        {"axes": sizes, "tensors": dict(inputs)},
    )


def _environment(facts: Json) -> Json:
    hardware = {"vendor": "kb", "product": "simulator", "architecture": "simulated"}
    software: Json = {"framework": {"name": "pytorch", "version": facts["torch"]}}
    if "arch" in facts:
        hardware = {"vendor": "nvidia", "product": facts["device"], "architecture": facts["arch"]}
        hardware["memoryBytes"] = facts["memory_bytes"]
        software["cudaToolkit"] = facts["cuda"]
    spec = {"hardware": hardware, "software": software}
    return document("ExecutionEnvironment", hardware["product"], spec)


def _protocol(is_timed: bool, harness: str) -> Json:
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
    spec = {"harness": {"name": harness}, "measurement": measurement}
    return document(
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


def record(run: Run, operation: Json, workload: Json, facts: Json, *, harness: str) -> Json:
    """`operation` and `workload` are documents, and `facts` describe the environment."""
    project, title, entry = "kb" if run.is_kb else "pytorch", run.implementation, run.facts
    environment, version = _environment(facts), facts["kb" if run.is_kb else "torch"]
    implementation = {
        "projectRevision": {"version": version},
        "operation": {"specDigest": digest(operation)},
        "callable": {"language": "mlir" if run.is_kb else "python", "symbol": title},
        "support": {
            "hardwareArchitectures": [environment["spec"]["hardware"]["architecture"]],
            "dtypes": sorted({x["dtype"] for x in workload["spec"]["tensors"].values()}),
        },
        "licensing": {},
    }
    is_timed = entry["status"] == "passed" and "samples_us" in entry
    linked = {
        "implementation": document("ImplementationRevision", title, implementation),
        "workload": workload,
        "protocol": _protocol(is_timed, harness),
        "environment": environment,
    }
    metrics = {key: entry[key] for key in ("launches", "peak_bytes") if key in entry}
    spec = {
        **{f"{role}Digest": digest(each) for role, each in linked.items()},
        **(_timing(entry["samples_us"]) if is_timed else {}),
        "status": _STATUSES[entry["status"]],
        "observedAt": run.observed_at.replace("+00:00", "Z"),
        "sourceNative": {"source": project, "externalId": run.case, "metrics": metrics},
    }
    return {
        "run": document("BenchmarkRun", f"{run.case}: {title}", spec),
        **linked,
        "operation": operation,
        "project": document("SoftwareProject", project, {"name": project}),
    }


def write(record: Json, folder: Path, title: str) -> str:
    """Return the name of the new file."""
    folder.mkdir(exist_ok=True)
    data = (json.dumps(record, indent=2) + "\n").encode()
    return write_numbered(folder, _slug(title), {".record.json": data}) + ".record.json"
