"""MkDocs hooks: they add the reference, and the files outside docs/ that the guides link to."""

import re
import runpy
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parents[1]
OUTSIDE = re.compile(r"\]\(\.\./([^)#]+)\)")

reference = runpy.run_path(str(ROOT / "tools" / "reference.py"))


def on_config(config: Any) -> None:
    (section,) = (entry["Reference"] for entry in config.nav if "Reference" in entry)
    (settings,) = (entry for entry in section if isinstance(entry, dict))
    settings["Settings"] = list(reference["SETTINGS_PAGES"])


def on_files(files: Files, config: Any) -> None:
    guides = [file.content_string for file in files.documentation_pages()]
    for path in {path for text in guides for path in OUTSIDE.findall(text)}:
        source = ROOT / path
        if source.suffix == ".ipynb":
            files.append(File.generated(config, path, abs_src_path=str(source)))
            continue
        code = f"````{source.suffix[1:]}\n{source.read_text(encoding='utf-8')}````"
        page = f"---\nsearch: {{exclude: true}}\n---\n# `{path}`\n\n{code}\n"
        files.append(
            File.generated(config, f"{path}.md", content=page, inclusion=InclusionLevel.NOT_IN_NAV)
        )
    for path, text in reference["pages"]().items():
        files.append(File.generated(config, path, content=text))


def on_page_markdown(markdown: str, page: Any, **context: Any) -> str:
    if "/" in page.file.src_uri:
        return markdown
    return OUTSIDE.sub(lambda m: f"]({m[1]}{'' if m[1].endswith('.ipynb') else '.md'})", markdown)
