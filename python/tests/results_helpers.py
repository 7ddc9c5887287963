"""Made-up timed results, since the simulator gives none."""

import json

from kb.commands import main


def kb(capsys, *args):
    """Run the `kb` command. Returns its status, standard output and standard error."""
    try:
        status = main([str(arg) for arg in args])
    except SystemExit as stop:
        status = stop.code
    return status, *capsys.readouterr()


def document(kind, title, spec):
    metadata = {"name": "x", "title": title}
    return {
        "apiVersion": "kernelindex.dev/v1alpha1",
        "kind": kind,
        "metadata": metadata,
        "spec": spec,
    }


def record(name, us=None, spread=0.001, status="passed", **fields):
    """`spread` is half of the confidence interval, as a share of the time."""
    given = {"gpu": "H100", "protocol": "replay", "threads": 128, "day": 1, "source": "kb"}
    given |= {"workload": name, "driver": "580", **fields}
    spec = {
        "status": status,
        "observedAt": f"2026-01-{given['day']:02}T00:00:00.000Z",
        "sourceNative": {"source": given["source"]},
        "workloadDigest": f"sha256:{given['workload']}",
        "protocolDigest": f"sha256:{given['protocol']}",
        "environmentDigest": f"sha256:{given['gpu']}{given['driver']}",
        "implementationDigest": "sha256:0",
    }
    if us is not None:
        ends = [round(us * 1000 * (1 + sign * spread)) for sign in (-1, 1)]
        latency = {"median": round(us * 1000), "mean": round(us * 1000), "confidence95": ends}
        spec["timing"] = {"primaryStatistic": "median", "latencyNs": latency}
    machine = {"hardware": {"product": given["gpu"]}, "software": {"driver": given["driver"]}}
    knobs = {"launches": "1", "kernel0": "scan", "kernel0_threads": str(given["threads"])}
    return {
        "run": document("BenchmarkRun", name, spec),
        "protocol": document("BenchmarkProtocol", given["protocol"], {}),
        "environment": document("ExecutionEnvironment", given["gpu"], machine),
        "implementation": document(
            "ImplementationRevision", given["source"], {"buildVariants": [{"requirements": knobs}]}
        ),
    }


def write_records(folder, records):
    folder.mkdir(exist_ok=True)
    for place, item in enumerate(records):
        (folder / f"{place}.record.json").write_text(json.dumps(item, indent=2))
    return folder
