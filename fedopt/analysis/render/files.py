"""A report's contents as files."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedopt.analysis.compare.contents import ReportContents, gather
from fedopt.analysis.options import ReportSettings
from fedopt.analysis.render import markup, page
from fedopt.analysis.render.folder import ReportFolder
from fedopt.analysis.render.tables import TextTable
from fedopt.records.tables import as_text, records_text

PAGE = "index.html"
_ALWAYS_WRITTEN = (PAGE, "summary.csv", "summary.md", "summary.tex")


def write_report(
    places: Iterable[str | os.PathLike[str]], asked: ReportSettings, *, keep_figures: bool = False
) -> ReportContents:
    """Nothing is written unless all of it can be, or if no folder is asked for."""
    if asked.out is None:
        return gather(places, asked, keep_figures=keep_figures)
    folder = ReportFolder(Path(asked.out).expanduser())
    folder.check(_ALWAYS_WRITTEN)
    contents = gather(places, asked, keep_figures=keep_figures)
    folder.write(_files(contents))
    return contents


def _files(contents: ReportContents) -> dict[str, bytes]:
    sections, comparisons = contents.sections, contents.comparisons
    warnings = contents.skipped + contents.warnings
    texts = {PAGE: page.as_html(contents), "summary.csv": _csv(contents.summary_records())}
    texts |= _marked_up("summary", {one.slug: one.table for one in sections}, warnings)
    if records := contents.difference_records():
        tables = {f"{one.slug}-differences": one.differences_table for one in sections}
        texts |= {"differences.csv": _csv(records), **_marked_up("differences", tables)}
    if comparisons:
        texts["comparison.csv"] = _csv(contents.comparison_records())
        texts |= _marked_up("comparison", {one.slug: one.table for one in comparisons}, warnings)
        costs = {f"{one.slug}-to-target": one.cost_table for one in comparisons}
        texts |= _marked_up("to_target", costs)
    files = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    for name, plot in contents.plots.items():
        files |= {f"{name}.png": plot.png, f"{name}.pdf": plot.pdf}
    return files


def _marked_up(
    name: str, by_label: Mapping[str, TextTable | None], warnings: Sequence[str] = ()
) -> dict[str, str]:
    tables = {label: table for label, table in by_label.items() if table}
    if not tables:
        return {}
    return {
        f"{name}.md": markup.as_markdown(tables.values(), warnings),
        f"{name}.tex": markup.as_latex(tables, warnings),
    }


def _csv(records: Sequence[Mapping[str, Any]]) -> str:
    def cell(value: Any) -> Any:
        return None if isinstance(value, float) and math.isnan(value) else value

    return records_text([{as_text(k): cell(v) for k, v in one.items()} for one in records])
