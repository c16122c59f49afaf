"""Writing an experiment file that `flowrl train --config` reads back as it was meant."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from flowrl.experiments.jobs import Job
from flowrl.experiments.record import name_of
from flowrl.reporting.keys import EVALUATION_RETURN
from flowrl.settings import as_data
from flowrl.training.metric import Metric
from flowrl.training.stopping import StopRule

# Unquoted, these are numbers or None to our reader, though text to YAML 1.1.
_NOT_TEXT = re.compile(r"[\d\s+.-].*|.*\s|none|inf|nan|null|true|false|yes|no|on|off", re.I | re.S)
_NOT_IMPORTABLE = re.compile(r"__main__:|<[\w.]|functools\.partial")
_EVALUATIONS = 10


class _Dumper(yaml.SafeDumper):
    def text(self, text: str) -> yaml.Node:
        style = '"' if _NOT_TEXT.fullmatch(text) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def row(self, items: list[Any]) -> yaml.Node:
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(list, _Dumper.row)


def experiment_text(entries: Mapping[str, Any], comment: str) -> str:
    data = as_data({key: value for key, value in entries.items() if value is not None}, False)
    body = yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
    return f"# {' '.join(comment.split())}\n{body}"


def winning_file(
    job: Job, config: Mapping[str, Any], metric: Metric, last_result: Mapping[str, Any], name: str
) -> str:
    """For a study's winner, which ended a run of `job` with `last_result`."""
    is_named = metric != Metric(EVALUATION_RETURN)
    keys = [*StopRule(job.stop).targets, *([metric.key] if is_named else [])]
    if any(Metric(key).needs_evaluation for key in keys) and not config.get("evaluation_interval"):
        interval = max(last_result["training_iteration"] // _EVALUATIONS, 1)
        config = {**config, "evaluation_interval": interval}
    entries: dict[str, Any] = {
        "algorithm": name_of(job.algorithm),
        "env": job.env,
        "preset": False,
        "stop": job.stop,
        **({"metric": metric.key, "mode": metric.mode} if is_named else {}),
        "config": config,
    }
    comment = f"The winner of a study, {name}, by {metric.key} on new seeds."
    is_code = ":" in entries["algorithm"]
    if is_code or _NOT_IMPORTABLE.search(str(as_data(entries))):
        comment += " A file cannot name some of its code: in Python, use the study's `config`."
    return experiment_text(entries, comment)
