"""Writing an experiment file that `flowrl train --config` reads back as it was meant."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from flowrl.settings import as_data

# Unquoted, these are numbers or None to our reader, though text to YAML 1.1.
_NOT_TEXT = re.compile(r"[\d\s+.-].*|.*\s|none|inf|nan|null|true|false|yes|no|on|off", re.I | re.S)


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
