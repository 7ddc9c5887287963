"""A case's results as KernelIndex records, one for each contender."""

import json
import math
import statistics
from pathlib import Path

from kb._files import write_whole
from kb.results.records import digest
from kb_bench.cases import Json
from kb_bench.models.contenders import CONTENDERS
from kb_bench.models.documents import document, problem
from kb_bench.models.measure import SAMPLES, WARMUPS

_STATUSES = {"passed": "passed", "failed": "incorrect_numerical", "error": "runtime_error"}


def _environment(facts: Json) -> Json:
    hardware = {"vendor": "kb", "product": "simulator", "architecture": "simulated"}
    software: Json = {"framework": {"name": "pytorch", "version": facts["torch"]}}
    if "arch" in facts:
        hardware = {"vendor": "nvidia", "product": facts["device"], "architecture": facts["arch"]}
        hardware["memoryBytes"] = facts["memory_bytes"]
        software["cudaToolkit"] = facts["cuda"]
    spec = {"hardware": hardware, "software": software}
    return document("ExecutionEnvironment", hardware["product"], spec)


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


def record(row: Json, name: str) -> Json:
    contender, entry = CONTENDERS[name], row["contenders"][name]
    project = "kb" if contender.is_kb else "pytorch"
    title = f"torch.compile {name}" if contender.backend == "inductor" else name
    operation, workload = problem(row)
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
        "implementation": document("ImplementationRevision", title, implementation),
        "workload": workload,
        "protocol": _protocol(is_timed),
        "environment": environment,
    }
    metrics = {key: entry[key] for key in ("launches", "peak_bytes") if key in entry}
    run = {
        **{f"{role}Digest": digest(each) for role, each in linked.items()},
        **(_timing(entry["samples_us"]) if is_timed else {}),
        "status": _STATUSES[entry["status"]],
        "observedAt": row["observed_at"].replace("+00:00", "Z"),
        "sourceNative": {"source": project, "externalId": row["name"], "metrics": metrics},
    }
    return {
        "run": document("BenchmarkRun", f"{row['name']}: {title}", run),
        **linked,
        "operation": operation,
        "project": document("SoftwareProject", project, {"name": project}),
    }


def write(row: Json, folder: Path) -> None:
    """The time is in each name, so that no earlier record is lost."""
    folder.mkdir(exist_ok=True)
    when = "".join(filter(str.isdigit, row["observed_at"].partition("+")[0]))
    for name in row["contenders"]:
        path = folder / f"{row['name']}-{name}-{when}.record.json"
        write_whole(path, json.dumps(record(row, name), indent=2) + "\n")
