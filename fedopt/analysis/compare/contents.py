"""From folders of runs to all that a report says of them."""

import logging
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from fedopt.analysis.compare import comparison, differences, summary
from fedopt.analysis.compare.checks import warnings_of
from fedopt.analysis.compare.comparison import Comparison
from fedopt.analysis.compare.differences import Difference
from fedopt.analysis.compare.grouping import scenarios_of
from fedopt.analysis.compare.ranking import Ranking
from fedopt.analysis.compare.rows import MethodRows
from fedopt.analysis.compare.rule import Rule
from fedopt.analysis.compare.scenarios import Scenario
from fedopt.analysis.load import conventions, versions
from fedopt.analysis.load.headings import Hints
from fedopt.analysis.load.reading import read_runs
from fedopt.analysis.load.runs import Run
from fedopt.analysis.options import ReportSettings
from fedopt.analysis.render.tables import TextTable
from fedopt.analysis.render.words import counted, listed, slug, unknown_name
from fedopt.errors import FlagError

if TYPE_CHECKING:
    from fedopt.analysis.render.plots.style import Plot

_log = logging.getLogger(__name__)

MOST_PLOTTED_SCENARIOS = 50


@dataclass(eq=False)
class Section:
    """All that the report says of one scenario."""

    ranking: Ranking
    slug: str
    table: TextTable
    differences: list[Difference]
    warnings: list[str]
    plots: dict[str, "Plot"] = field(default_factory=dict)
    """By the name of their files, less the ending."""

    @property
    def differences_table(self) -> TextTable | None:
        return differences.table_of(self.ranking, self.differences) if self.differences else None


@dataclass(eq=False)
class ComparisonSection:
    comparison: Comparison
    slug: str
    table: TextTable
    cost_table: TextTable | None
    plots: dict[str, "Plot"] = field(default_factory=dict)


@dataclass(frozen=True)
class ReportContents:
    runs: list[Run]
    methods: list[str]
    comparisons: list[ComparisonSection]
    sections: list[Section]
    skipped: list[str]
    """A sentence for each run that could not be read."""
    unplaced: list[str]
    """Sentences on runs of older code, and on another tool's that have no place in our tables."""

    @property
    def warnings(self) -> list[str]:
        """All but those of skipped runs, which were given as they were read."""
        texts = (f"{one.table.title}: {text}" for one in self.sections for text in one.warnings)
        return [*self.unplaced, *texts]

    @property
    def main_tables(self) -> list[TextTable]:
        """The comparisons, or without any, each scenario's own."""
        compared = [table for one in self.comparisons for table in (one.table, one.cost_table)]
        return [table for table in compared if table] or [one.table for one in self.sections]

    @property
    def plots(self) -> dict[str, "Plot"]:
        parts: list[ComparisonSection | Section] = [*self.comparisons, *self.sections]
        return {name: plot for part in parts for name, plot in part.plots.items()}

    @property
    def tally(self) -> str:
        statuses = Counter(run.status for run in self.runs).most_common()
        return f"{counted(len(self.runs), 'run')}: " + ", ".join(f"{n:,} {s}" for s, n in statuses)

    def summary_records(self) -> list[dict[str, Any]]:
        rankings = (section.ranking for section in self.sections)
        return [summary.record_of(one, outcome) for one in rankings for outcome in one.outcomes]

    def difference_records(self) -> list[dict[str, Any]]:
        return [differences.record_of(s.ranking, d) for s in self.sections for d in s.differences]

    def comparison_records(self) -> list[dict[str, Any]]:
        return list(comparison.records_of([part.comparison for part in self.comparisons]))


def gather(
    places: Iterable[str | os.PathLike[str]], asked: ReportSettings, *, keep_figures: bool = False
) -> ReportContents:
    """Writes nothing. `keep_figures` leaves each plot its matplotlib figure, which costs memory."""
    rule = Rule.of(asked)
    hints = Hints(asked.round_column, asked.compare, [measure.name for measure in rule.measures])
    runs, skipped = read_runs(places, rule.needs, hints=hints, skip_damaged=asked.skip_damaged)
    if not asked.count_short_seeds:
        conventions.mark_unfinished(runs)
    outdated = versions.outdated(runs, ignoring=asked.compare)
    runs = [run for run in runs if run not in outdated]
    rule = rule.in_terms_of(runs)
    _check_against_runs(rule, runs)
    scenarios = scenarios_of(runs, asked)
    for name in filter(None, asked.targets()):
        _check_known("target", name, {n: None for s in scenarios for n in (s.task, s.name)}, "task")
    rows = MethodRows(scenarios, asked)
    scenarios = rows.arrange(scenarios)
    if asked.baseline is not None:
        _check_known("baseline", asked.baseline, rows.names, "method")
    if asked.plots and len(scenarios) > MOST_PLOTTED_SCENARIOS:
        raise FlagError(
            "plots",
            f"draws at most {MOST_PLOTTED_SCENARIOS} tasks or partitions, and these runs have "
            f"{len(scenarios)}. Name fewer folders, or add --noplots.",
        )
    if asked.compare != "partition_seed":
        _suggest_pooling(scenarios)
    rankings = [Ranking(scenario, rule) for scenario in scenarios]
    comparisons = []
    if asked.compare:
        # This settles the targets, so it comes before the scenarios' own tables.
        found = comparison.comparisons_of(rankings, asked.compare, rows.compared_flag, rows.names)
        comparisons = list(_comparison_sections(found))
    skips = [f"Skipped the run {name}: {reason}" for name, reason in skipped.items()]
    sections = list(_sections(rankings))
    unplaced = [*versions.sentences(outdated), *_unplaced(scenarios)]
    contents = ReportContents(runs, rows.names, comparisons, sections, skips, unplaced)
    if asked.plots:
        _draw(contents, keep_figures)
    return contents


def _check_known(flag: str, name: str, known: Collection[str], what: str) -> None:
    if name not in known:
        raise unknown_name(flag, name, known, what)


def _check_against_runs(rule: Rule, runs: list[Run]) -> None:
    asked, columns = rule.asked, {column: None for run in runs for column in run.columns}
    for flag, measure in (("select_by", rule.select_by), ("metric", rule.metric)):
        if measure:
            _check_known(flag, measure.column, columns, "metric")
    settings = {name: None for run in runs for name in run.settings}
    compared = () if asked.compare is None else (asked.compare,)
    for flag, names in (("compare", compared), ("by", asked.by), ("replicate", asked.replicate)):
        for name in names:
            _check_known(flag, name, settings, "setting")
    cost = rule.cost
    if not all(column in columns for column in cost.columns):
        lacking = " and ".join(cost.columns)
        raise FlagError("x", f"is {cost.name}, but no run has {lacking}. {cost.remedy}")


def _suggest_pooling(scenarios: Sequence[Scenario]) -> None:
    fixed = (one for one in scenarios if not one.varies_partition)
    if len({str(one.settings.get("partition_seed")) for one in fixed} - {"None"}) > 1:
        _log.info("Each partition_seed has its own table. --replicate=partition_seed pools them.")


def _unplaced(scenarios: Sequence[Scenario]) -> Iterator[str]:
    apart = [one for one in scenarios if all(method.is_imported for method in one.methods)]
    if apart and len(apart) < len(scenarios):
        names = listed({method.name: None for one in apart for method in one.methods})
        yield (
            f"Nothing tells which of our tables is for {names}, which therefore stand apart. Put "
            "their files in a folder that does, named like `task=digits,num_clients=30`."
        )


def _sections(rankings: Sequence[Ranking]) -> Iterator[Section]:
    uses: Counter[str] = Counter()
    for ranking in rankings:
        stem = slug(ranking.scenario.name)
        uses[stem] += 1
        name = stem if uses[stem] == 1 else f"{stem}-{uses[stem]}"
        table, gaps = summary.table_of(ranking), differences.differences_of(ranking)
        yield Section(ranking, name, table, gaps, warnings_of(ranking))


def _comparison_sections(comparisons: Sequence[Comparison]) -> Iterator[ComparisonSection]:
    for number, one in enumerate(comparisons, 1):
        name = "comparison" if number == 1 else f"comparison-{number}"
        yield ComparisonSection(one, name, comparison.table_of(one), comparison.cost_table_of(one))


def _draw(contents: ReportContents, keep_figures: bool) -> None:
    # matplotlib takes a second to load.
    from fedopt.analysis.render import plots
    from fedopt.analysis.render.plots import lines, style

    def kept(plot: style.Plot) -> style.Plot:
        return plot if keep_figures else replace(plot, figure=None)

    looks = style.Looks(contents.methods)
    with style.paper_style():
        for part in contents.comparisons:
            if plot := lines.comparison_lines(part.comparison, looks):
                part.plots[part.slug] = kept(plot)
        for section in contents.sections:
            drawn = filter(None, plots.of_ranking(section.ranking, looks))
            section.plots = {f"{section.slug}-{slug(plot.name)}": kept(plot) for plot in drawn}
