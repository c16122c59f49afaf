import contextlib
import io
import math
import os
from types import SimpleNamespace

import pytest
from rich.console import Console

from flowrl.reporting import progress
from flowrl.reporting.progress import (
    Curve,
    NotebookDisplay,
    PlainDisplay,
    TerminalDisplay,
    progress_display,
)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    return clock


def result(iteration):
    return {
        "training_iteration": iteration,
        "timesteps_total": 1000 * iteration,
        "time_total_s": iteration / 100,
        "episodes_total": iteration - 1,
        "episode_reward_mean": iteration / 2 if iteration > 1 else math.nan,
    }


def standing(result):
    return {"[red]steps": (result.get("timesteps_total", math.nan), 1e6)}


def play(display, clock, iterations):
    with display:
        for iteration in range(1, iterations + 1):
            clock.now = iteration / 100
            display(result(iteration))


def test_plain_lines_are_rate_limited_and_end_with_the_last(capsys, clock):
    play(progress_display("PPO", standing), clock, 300)
    assert capsys.readouterr().out.splitlines() == [
        "iteration 1  steps 1,000  steps/s 100,000  episodes 0  time 0:00:00  reward -",
        "iteration 201  steps 201,000  steps/s 100,000  episodes 200  time 0:00:02  reward 100.5",
        "iteration 300  steps 300,000  steps/s 100,000  episodes 299  time 0:00:03  reward 150",
    ]


def test_the_last_line_is_shown_after_an_error_and_results_may_lack_keys(capsys, clock):
    with pytest.raises(KeyboardInterrupt), progress_display("PPO", standing) as display:
        display({"evaluation": {"episode_reward_mean": -12.5}})
        display({"training_iteration": 2})
        raise KeyboardInterrupt
    last = capsys.readouterr().out.splitlines()[-1]
    assert last.startswith("iteration 2  steps -") and last.endswith("evaluation -12.5")


@pytest.mark.parametrize(("term", "kind"), [("xterm", TerminalDisplay), ("dumb", PlainDisplay)])
def test_a_real_terminal_gets_the_panel_unless_it_is_dumb(monkeypatch, term, kind):
    monkeypatch.setenv("TERM", term)
    near, far = os.openpty()
    with open(near, "rb"), open(far, "w") as terminal, contextlib.redirect_stdout(terminal):
        assert type(progress_display("PPO", standing)) is kind


def test_a_terminal_gets_a_few_drawings_and_its_cursor_back(clock):
    console = Console(file=io.StringIO(), force_terminal=True, width=80, _environ={})
    play(TerminalDisplay("[bold]PPO", standing, console), clock, 100)
    output = console.file.getvalue()
    assert 4 <= output.count("[bold]PPO") <= 8
    last = output.rpartition("[bold]PPO")[2]
    for text in ("[red]steps", "100,000 / 1,000,000", "▁", "█", "\x1b[?25h"):
        assert text in last


def test_a_notebook_gets_one_output_that_is_updated(monkeypatch, clock):
    outputs, updates = [], []

    def display(panel, display_id):
        outputs.append(panel)
        return SimpleNamespace(update=updates.append)

    monkeypatch.setattr(pytest.importorskip("IPython.display"), "display", display)
    play(NotebookDisplay("<b>PPO", standing), clock, 100)
    assert (len(outputs), len(updates)) == (1, 3)
    html = updates[-1]._repr_mimebundle_([], [])["text/html"]
    assert "&lt;b&gt;PPO" in html and "100,000" in html


@pytest.mark.parametrize(
    ("values", "drawn"),
    [([], ""), ([5, 5], "▁▁"), ([math.nan, -7, 0, -6, math.inf], "▁█▂")],
)
def test_sparklines(values, drawn):
    curve = Curve()
    for value in values:
        curve.add(value)
    assert curve.sparkline() == drawn


def test_a_sparkline_covers_all_of_a_long_run():
    curve = Curve()
    for step in range(20_000):
        curve.add(min(step, 20_000 - step))
    line = curve.sparkline()
    assert (len(line), line[0], line[16], line[-1]) == (32, "▁", "█", "▁")
