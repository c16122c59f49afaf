"""A comparison as HTML, with no script and no other file."""

import html
from collections.abc import Iterable
from pathlib import Path

from flowrl.errors import ConfigError
from flowrl.reporting.comparison import charts
from flowrl.reporting.comparison.estimates import BAND_RESAMPLES, RESAMPLES
from flowrl.reporting.comparison.figures import ENOUGH_RUNS, Figures, Wording
from flowrl.reporting.text import key_title, printable, shortened

_LABEL_WIDTH = 60  # In the table. The legend has each in full.

# After Okabe and Ito, whose colours stay apart under colour blindness.
_LIGHT = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777", "#a39800")
_DARK = ("#3d9be0", "#f0782a", "#1fbf92", "#dd8fba", "#f0b030", "#a5dcfa", "#aaaaaa", "#f0e442")


def _palette(colours: Iterable[str]) -> str:
    return "".join(f".flowrl-comparison .s{n}{{--series:{c}}}" for n, c in enumerate(colours))


# All under one class, and with the text's own colour, so that it suits any notebook's theme.
_STYLE = (
    """
& { font: 14px/1.45 system-ui, sans-serif; max-width: 880px; overflow-wrap: anywhere }
& h1 { font-size: 22px; margin: 0 0 2px }
& h2 { font-size: 16px; margin: 28px 0 8px }
& p { margin: 0 }
& .caption { font-size: 12.5px; opacity: .78; margin-top: 8px }
& .notes { margin: 16px 0 0; padding: 8px 12px 8px 28px; background: #e69f0022;
  border-left: 3px solid #e69f00 }
& .scroll { overflow-x: auto }
& table { border-collapse: collapse; width: 100%; font-size: inherit; table-layout: auto;
  font-variant-numeric: tabular-nums; border-block: 1.5px solid }
& thead { border-bottom: 1px solid }
& tbody tr + tr { border-top: 1px solid #8883 }
& th, & td { padding: 4px 0 4px 16px; text-align: right; white-space: nowrap }
& tr > :first-child { padding-left: 0; text-align: left; white-space: normal; min-width: 8em }
& thead th { font-weight: 600 }
& tbody th { font-weight: 400 }
& tr > .chart { width: 27%; min-width: 150px; padding: 0 14px 0 24px }
& .settings td, & .settings th { text-align: left; white-space: normal; vertical-align: top }
& .settings td, & .settings thead { overflow-wrap: normal }
& .settings tbody th { min-width: 9em }
& .name { display: inline-flex; gap: 6px; align-items: baseline }
& .name b { white-space: nowrap }
& .sample { flex: none }
& .over { margin: 0 5px; opacity: .7 }
& .legend { display: flex; flex-wrap: wrap; gap: 2px 20px; margin-bottom: 10px }
& .axis-title { font-size: 12.5px }
& .curves { padding: 8px 30px 0 0 }
& .curves + p { text-align: center }
& svg { display: block; overflow: visible; font-size: 12px; font-weight: 400 }
& text { fill: currentColor }
& .end { font-weight: 700 }
& .grid { stroke: #8884 }
& .axis { stroke: currentColor }
& .line { fill: none; stroke: var(--series); stroke-width: 2; stroke-linejoin: round;
  vector-effect: non-scaling-stroke }
& circle, & rect, & .band { fill: var(--series) }
& .band { opacity: .17 }
& .crowded .band { opacity: .09 }
& .leader { stroke: var(--series); stroke-width: .6; opacity: .7 }
& rect { opacity: .5 }
& .run { opacity: .65 }
& .mark { stroke: currentColor; stroke-width: 2 }
@media (max-width: 640px) {
  & table { font-size: 12px }
  & .figures tr { display: grid; grid-auto-flow: column; grid-auto-columns: 1fr;
    grid-template-columns: 1fr 1fr 2fr }
  & .figures tr > :first-child { grid-area: 1 / 1 / 2 / 6; padding-bottom: 0 }
  & .figures tr > :not(:first-child) { grid-row: 2; padding-left: 0; white-space: normal;
    overflow-wrap: normal }
  & .figures.pairs tr { grid-template-columns: 1fr 2fr 2fr; grid-auto-columns: 0 }
  & .figures .chart { display: none }
}
""".replace("&", ".flowrl-comparison")
    + _palette(_LIGHT)
)

_PAGE_STYLE = f"""
:root {{ color-scheme: light dark }}
body {{ margin: 0; padding: 28px 16px; background: #fff; color: #1b1b1b }}
body .flowrl-comparison {{ margin: auto }}
@media screen and (prefers-color-scheme: dark) {{
  body {{ background: #16181c; color: #e6e6e6 }}
  {_palette(_DARK)}
}}
@media print {{ section {{ break-inside: avoid }} }}
"""


def as_html(figures: Figures) -> str:
    """A fragment, for a notebook."""
    return f"<style>{_STYLE}</style>\n{_body(figures)}"


def write_page(figures: Figures, file: Path) -> None:
    if file.suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"A comparison's file must end in .html, unlike {file}.")
    file.parent.mkdir(parents=True, exist_ok=True)
    page = f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Comparison of runs</title>
<style>{_STYLE}{_PAGE_STYLE}</style>
</head>
<body>
{_body(figures)}
</body>
</html>
"""
    file.write_text(page, encoding="utf-8")


def _body(figures: Figures) -> str:
    words = Wording(figures)
    parts = ["<h1>Comparison of runs</h1>", f"<p>{_text(words.summary)}</p>"]
    if figures.notes:
        items = "".join(f"<li>{_text(note)}</li>" for note in figures.notes)
        parts.append(f'<ul class="notes">{items}</ul>')
    parts += [_scores(words), _curves(words)]
    if words.pairs:
        parts.append(_pairs(words))
    if figures.settings:
        parts.append(_settings(words))
    return "\n".join(['<div class="flowrl-comparison">', *parts, "</div>"])


def _scores(words: Wording) -> str:
    groups = words.figures.groups
    scale = charts.Scale((score for group in groups.values() for score in group.scores), 3)
    rows = [
        (
            _name(words, label, shortened(label, _LABEL_WIDTH)),
            words.group_cells(label),
            charts.estimate(scale, index, group.iqm, group.interval, group.scores),
        )
        for index, (label, group) in enumerate(groups.items())
    ]
    head = "Group", ["Runs", "IQM", "95% interval", "Mean", "Median"], charts.ruler(scale)
    return _section(
        "Final scores",
        _table("scores", head, rows),
        "A run's score, drawn as a dot, is its last value within the budget. The interquartile "
        "mean (IQM) is the mean of the middle half of the runs. Intervals are percentile "
        f"bootstraps of {RESAMPLES:,} resamples, and tend to be too narrow with under 10 runs.",
    )


def _curves(words: Wording) -> str:
    figures = words.figures
    legend = "".join(_name(words, label, label) for label in figures.groups)
    chart = charts.curves([g.curve for g in figures.groups.values()], list(words.letters.values()))
    y, x = (f'<p class="axis-title">{_text(key_title(k))}</p>' for k in (figures.metric, figures.x))
    return _section(
        "Learning curves",
        f'<div class="legend">{legend}</div>{y}{chart}{x}',
        "Each line is the IQM of a group's runs. A group of several runs has a pointwise 95% "
        f"bootstrap band, from {BAND_RESAMPLES:,} resamples.",
    )


def _pairs(words: Wording) -> str:
    scale = charts.Scale([0, 1], 2, margin=0)
    rows = []
    for pair in words.pairs:
        found, index = words.figures.improvement[pair], list(words.letters).index(pair[0])
        first, second = (_brief_name(words, label) for label in pair)
        chart = charts.estimate(scale, index, found.probability, found.interval)
        rows.append(
            (f'{first} <span class="over">over</span> {second}', words.pair_cells(pair), chart)
        )
    return _section(
        words.pairs_title,
        _table("pairs", ("Pair", ["P", "95% interval", "Verdict"], charts.ruler(scale)), rows),
        "P is the chance that a run of the first group beats a run of the second, with a tie as a "
        f"half (Mann–Whitney). It does not say by how much. A verdict needs {ENOUGH_RUNS} runs a "
        "group and an interval that excludes 0.5, and is not corrected for the number of pairs.",
    )


def _settings(words: Wording) -> str:
    names = "".join(f'<th scope="col">{_brief_name(words, label)}</th>' for label in words.letters)
    rows = "".join(
        f'<tr><th scope="row">{_text(name)}</th>{_cells(words.setting_cells(name))}</tr>\n'
        for name in words.figures.settings
    )
    table = (
        f'<div class="scroll"><table class="settings"><thead><tr><th scope="col">Setting</th>'
        f"{names}</tr></thead>\n<tbody>{rows}</tbody></table></div>"
    )
    return _section(
        "Settings that differ",
        table,
        "Seeds, and settings that only say where a run is computed or how often it reports, are "
        "not shown.",
    )


_Row = tuple[str, list[str], str]  # A heading in HTML, cells of text, and a chart.


def _table(kind: str, head: _Row, rows: list[_Row]) -> str:
    titles = "".join(f'<th scope="col">{title}</th>' for title in (head[0], *head[1]))
    body = "".join(
        f'<tr><th scope="row">{name}</th>{_cells(cells)}<td class="chart">{chart}</td></tr>\n'
        for name, cells, chart in rows
    )
    return (
        f'<div class="scroll"><table class="figures {kind}"><thead><tr>{titles}'
        f'<td class="chart">{head[2]}</td></tr></thead>\n<tbody>{body}</tbody></table></div>'
    )


def _cells(texts: list[str]) -> str:
    return "".join(f"<td>{_text(text)}</td>" for text in texts)


def _section(title: str, content: str, caption: str) -> str:
    return f'<section><h2>{title}</h2>\n{content}\n<p class="caption">{caption}</p></section>'


def _name(words: Wording, label: str, text: str) -> str:
    sample = charts.line_sample(list(words.letters).index(label))
    letter = words.letters[label]
    return f'<span class="name">{sample}<b>{letter}</b><bdi>{_text(text)}</bdi></span>'


def _brief_name(words: Wording, label: str) -> str:
    return _name(words, label, label if words.has_short_labels else "")


def _text(text: str) -> str:
    # A notebook would typeset what stands between two dollar signs of one text node.
    return html.escape(printable(text)).replace("$", "<span>$</span>")
