import json
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def log():
    def read(folder):
        lines = (Path(folder) / "progress.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    return read
