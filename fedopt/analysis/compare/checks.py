"""What a reader should know before trusting a table."""

import math
from collections import defaultdict
from collections.abc import Iterator

from fedopt.analysis.compare.measures import mean
from fedopt.analysis.compare.outcome import MethodResult
from fedopt.analysis.compare.ranking import Ranking
from fedopt.analysis.compare.scenarios import LENGTHS, UNKNOWN_TASK, Candidate, eval_split_of
from fedopt.analysis.render import tables
from fedopt.analysis.render.captions import halving_metrics_on_test_data
from fedopt.analysis.render.words import counted, is_number, listed, natural_order, shown
from fedopt.analysis.sweeps import duplicate_methods


def warnings_of(ranking: Ranking) -> list[str]:
    runs_by_method = {method.name: method.runs for method in ranking.scenario.methods}
    found = [
        *_of_the_rule(ranking),
        *_of_untuned_methods(ranking),
        *_of_the_runs(ranking),
        *_of_imported_runs(ranking),
        *_of_seeds(ranking),
        *duplicate_methods(runs_by_method),
    ]
    for outcome in ranking.outcomes:
        found += [*_of_the_winner(ranking, outcome), *_of_ties(outcome), *_of_edges(outcome)]
    return list(dict.fromkeys(found))


def _of_the_rule(ranking: Ranking) -> Iterator[str]:
    for asked, used in ranking.substitutes:
        yield f"These runs have no {asked.column}, so {used.column} stands in for it."
    for outcome in (outcome for outcome in ranking.outcomes if outcome.is_tuned):
        rule, split = outcome.select_by, eval_split_of(outcome.method.runs)
        if rule.split == "test" or (rule.split == "eval" and split != "validation"):
            verb = "is" if "test" in (rule.split, split) else "may be"
            yield (
                f"Settings were selected on test data, which flatters the results: {rule.column} "
                f"{verb} measured on it. Drop --select_by."
            )
    for metric in halving_metrics_on_test_data(ranking):
        yield (
            f"Halving ranked settings on test data, which flatters the results: {metric} is "
            "measured on it. Sweep with --validation_fraction, or rank by a train/ metric."
        )


def _of_untuned_methods(ranking: Ranking) -> Iterator[str]:
    for family in {method.family: None for method in ranking.scenario.methods if method.is_apart}:
        yield (
            f"{family} has a row for each setting, as there are no validation rows to tune it on. "
            "To pick the best row is to select on test data. Run it with --validation_fraction."
        )


def _of_ties(outcome: MethodResult) -> Iterator[str]:
    if outcome.winner is None or not outcome.tied:
        return
    why = "has the lowest loss" if outcome.is_settled_by_loss else "comes first"
    others = listed(f"({outcome.described(one)})" for one in outcome.tied)
    yield (
        f"{outcome.method.name}'s best setting ({outcome.described(outcome.winner)}) ties on "
        f"{outcome.select_by.flag_value} with {others}. It is shown since it {why}."
    )


def _of_the_runs(ranking: Ranking) -> Iterator[str]:
    scenario = ranking.scenario
    if scenario.task == UNKNOWN_TASK and len(scenario.runs) > 1:
        yield (
            f"These runs record no task, and are compared as if they shared one: "
            f"{listed(run.name for run in scenario.runs)}. If they do not, report them apart."
        )
    if scenario.repeats:
        pairs = (f"{run.name} (as {kept.name})" for run, kept in scenario.repeats)
        yield f"Left out, since each repeats another run's setting and seed: {listed(pairs)}."
    by_length = defaultdict(list)
    for run in ranking.scored_runs:
        by_length[run.planned_length].append(run)
    if len(by_length) > 1:
        kinds = []
        for length, (first, *others) in sorted(by_length.items()):
            more = f" and {len(others):,} more" if others else ""
            kinds.append(f"{counted(length, 'round')} ({first.name}{more})")
        yield f"Runs of unequal length are compared: {listed(kinds)}."


def _of_imported_runs(ranking: Ranking) -> Iterator[str]:
    methods = ranking.scenario.methods
    imported = [method.name for method in methods if method.is_imported]
    if 0 < len(imported) < len(methods):
        yield (
            f"From another tool: {listed(imported)}. Nothing shows that it used the same data and "
            "the same evaluation."
        )
    for method in methods:
        for note in (note for run in method.runs for note in run.notes):
            yield f"{method.name}: {note}"


def _of_seeds(ranking: Ranking) -> Iterator[str]:
    scenario = ranking.scenario
    # Another tool's seeds need not be ours.
    seeded = (run for run in scenario.runs if run.seed is not None and not run.is_imported)
    every = set(map(scenario.seed_name, seeded))

    def missing(candidate: Candidate) -> list[str]:
        return sorted(every - set(map(scenario.seed_name, candidate.counted)), key=natural_order)

    for outcome in ranking.outcomes:
        name, winner = outcome.method.name, outcome.winner
        if winner is None or outcome.method.is_imported:
            continue
        if lacking := missing(winner):
            yield f"{name} has missing seeds: its best setting lacks seed {listed(lacking)}."
        open_rivals = [
            candidate
            for candidate in outcome.method.candidates
            if candidate is not winner and candidate.status not in ("diverged", "stopped")
        ]
        if short := [one for one in open_rivals if one.status != "done" or missing(one)]:
            yield (
                f"{name} has missing or unfinished seeds in "
                f"{counted(len(short), 'other setting')}, such as that of {short[0].runs[0].name}, "
                "so its best setting may yet change."
            )
    if {len(outcome.runs) for outcome in ranking.outcomes} - {0} == {1}:
        yield "Each figure rests on one seed, so there is no spread."


def _of_the_winner(ranking: Ranking, outcome: MethodResult) -> Iterator[str]:
    name, metric, cost = outcome.method.name, ranking.metric, ranking.cost
    runs = outcome.method.runs
    if outcome.failure == "diverged":
        yield _of_divergence(ranking, outcome)
    elif outcome.method.is_imported and not any(map(metric.is_measured_in, runs)):
        own = listed({column: None for run in runs for column in run.columns})
        yield f"{name} has no figure, since it has no {metric.column}. It has {own}."
    elif outcome.winner is None:
        statuses = sorted({candidate.status for candidate in outcome.method.candidates})
        yield (
            f"{name} has no result: none of its settings ({', '.join(statuses)}) has a "
            f"{outcome.select_by.column} that counts."
        )
    elif outcome.is_provisional:
        yield f"{name} has no finished setting, so its figures are provisional."
    elif lacking := [run.name for run in outcome.runs if not metric.is_measured_in(run)]:
        yield f"{name} has no figure: there is no {metric.column} in {listed(lacking)}."
    if lacking := [run.name for run in outcome.runs if cost.of(run) is None]:
        yield (
            f"{name} has no curve and no {cost.noun} to the target: {' and '.join(cost.columns)} "
            f"must be there for every round of {listed(lacking)}."
        )


def _of_divergence(ranking: Ranking, outcome: MethodResult) -> str:
    method, metric = outcome.method, ranking.metric
    diverged = listed(run.name for run in method.runs if run.status == "diverged")
    text = f"{method.name} has no result, since {diverged} diverged."
    finals = [metric.final(run, ranking.window) for run in method.runs if run.status == "done"]
    if outcome.is_tuned or not math.isfinite(mean(finals)):
        return text
    figure = tables.mean_and_spread(finals, tables.number_format(metric, mean(finals)))
    return f"{text} The other seeds have a {ranking.label(metric)} of {figure}, which flatters it."


def _of_edges(outcome: MethodResult) -> Iterator[str]:
    # In a tie, nothing says that the edge is any better.
    if outcome.winner is None or not outcome.is_settled_by_loss:
        return
    for axis in (axis for axis in outcome.method.axes if axis not in LENGTHS):
        values = (candidate.settings.get(axis) for candidate in outcome.method.candidates)
        tried = sorted({value for value in values if is_number(value)})
        best = outcome.winner.settings.get(axis)
        # Nothing lies below a momentum or a penalty of 0.
        if len(tried) > 1 and best and best in (tried[0], tried[-1]):
            yield (
                f"{outcome.method.name}'s best {axis}, {shown(best)}, is on the grid's edge. "
                f"Try {'lower' if best == tried[0] else 'higher'} values."
            )
