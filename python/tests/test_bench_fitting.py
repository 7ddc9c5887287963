"""The graphs that the cost model is fitted to."""

import json

from helpers import kb_run
from kb_bench import fitting


def test_each_seed_gives_other_cases_of_every_kind(tmp_path, capsys):
    texts = []
    for seed in (0, 0, 1):
        assert fitting.main([f"--seed={seed}", "--cases=2"]) == 0
        texts.append(capsys.readouterr().out)
    assert texts[0] == texts[1] != texts[2].replace("_1_", "_0_")

    path = tmp_path / "fitting.mlir"
    path.write_text(texts[2])
    listed = kb_run(path, "--list-cases").stdout.splitlines()
    assert [json.loads(line)["name"] for line in listed] == [
        f"{kind.__name__}_1_{number}" for number in range(2) for kind in fitting.KINDS
    ]
