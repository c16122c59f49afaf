"""Every notebook runs in a real kernel, and is stored with clean outputs."""

import json
import re
from pathlib import Path

import nbclient
import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
# Each takes ten seconds or more, so only the first runs every time.
TO_RUN = [
    pytest.param(path, id=path.stem, marks=[] if path.name[0] == "1" else pytest.mark.slow)
    for path in NOTEBOOKS
]

RUNNING_CHILDREN = """
import psutil

def running_children():
    family = psutil.Process().children(recursive=True)
    return [child for child in family if child.status() != psutil.STATUS_ZOMBIE]
"""


def execute(notebook, folder):
    """Runs it, and gives the outputs of its cells."""
    resources = {"metadata": {"path": str(folder)}}
    nbclient.NotebookClient(notebook, timeout=240, resources=resources).execute()
    return [cell.get("outputs", []) for cell in notebook.cells]


def complaints(outputs):
    return [out for out in outputs if out.output_type == "error" or out.get("name") == "stderr"]


def test_they_are_numbered_from_one_to_nine():
    assert [path.name[0] for path in NOTEBOOKS] == list("123456789")


@pytest.mark.parametrize("path", TO_RUN)
def test_it_runs_without_a_warning_and_leaves_no_process(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.append(new_code_cell(f"{RUNNING_CHILDREN}\nassert not running_children()"))
    assert [found for outputs in execute(notebook, tmp_path) for found in complaints(outputs)] == []


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_is_stored_as_run_from_top_to_bottom(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert any(kind.startswith("image/") for output in outputs for kind in output.get("data", ()))
    assert not complaints(outputs)
    texts = [output.get("text") or output.data.get("text/plain", "") for output in outputs]
    assert not re.search(r"(?<![\w.])/\w+/\w+|ipykernel", json.dumps(texts)), "It shows a path."


@pytest.mark.slow
def test_running_a_cell_again_leaks_no_process_and_errors_name_the_cell(tmp_path):
    train = """
workers = fl.WorkerSet("CartPole-v1", fl.DQNPolicy, num_workers=2, rollout_fragment_length=8)
actor, learner = fl.ReplayActor(100), fl.LearnerThread(workers)
store = fl.ParallelRollouts(workers, mode="async").for_each(fl.StoreToReplay(actors=[actor]))
feed = fl.Replay(actors=[actor]).for_each(fl.Enqueue(learner.inqueue))
learn = fl.Dequeue(learner.outqueue).for_each(fl.UpdateTargetNetwork(workers, 100))
plan = fl.Concurrently([store, feed, learn], mode="async", output_indexes=[2])
results = plan.take(2)
"""
    fail = """
try:
    next(fl.LocalIterator([0]).for_each(lambda x: 1 / x))
except ZeroDivisionError as error:
    print(error.__notes__[0])
"""
    count = "print(len(running_children()))"
    sources = [f"import flowrl as fl\n{RUNNING_CHILDREN}", train, count, train, count, fail]
    outputs = execute(new_notebook(cells=[new_code_cell(text) for text in sources]), tmp_path)
    *counts, note = (found[0].text.strip() for found in outputs if found)
    assert counts == ["3", "3"]
    assert note == "in for_each(lambda), built at In[6]:2"
