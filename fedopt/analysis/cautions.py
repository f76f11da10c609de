"""What a reader should know before trusting a table."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from fedopt.analysis.grouping import UNKNOWN_TASK, Candidate, natural_order, shown
from fedopt.analysis.selection import Contest, Outcome
from fedopt.analysis.sweeps import duplicate_method_warnings

_MOST_LISTED = 5
_NOT_TUNED = ("total_rounds", "client_lr_total_steps", "server_lr_total_steps")


def listed(names: Iterable[object]) -> str:
    words = [str(name) for name in names]
    rest = len(words) - _MOST_LISTED
    return ", ".join(words[:_MOST_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def cautions(contest: Contest) -> list[str]:
    found = [*_of_the_rule(contest), *_of_the_runs(contest), *_of_seeds(contest)]
    found += [
        *duplicate_method_warnings(
            {m.name: [r for c in m.candidates for r in c.runs] for m in contest.problem.methods}
        ),
        *_of_plugins(contest),
    ]
    for outcome in contest.outcomes:
        found += [*_of_the_winner(contest, outcome), *_of_edges(outcome)]
    return found


def _of_the_rule(contest: Contest) -> Iterator[str]:
    for asked, used in contest.unmet:
        yield f"These runs have no {asked.column}, so {used.column} stands in for it."
    rule, split = contest.select_by, contest.evaluates_on
    if all(len(method.candidates) == 1 for method in contest.problem.methods):
        return
    if rule.split == "test" or (rule.split == "eval" and split != "validation"):
        verb = "is" if rule.split == "test" or split else "may be"
        yield (
            f"Settings were selected on test data, which flatters the results: {rule.column} "
            f"{verb} measured on it. Select by train/{rule.name}, or run with "
            f"--validation_fraction and select by eval/{rule.name}."
        )


def _of_the_runs(contest: Contest) -> Iterator[str]:
    problem = contest.problem
    if problem.task == UNKNOWN_TASK and len(problem.runs) > 1:
        yield (
            f"These runs record no task, and are compared as if they shared one: "
            f"{listed(run.name for run in problem.runs)}. If they do not, report them apart."
        )
    if problem.repeats:
        pairs = (f"{run.name} (as {kept.name})" for run, kept in problem.repeats)
        yield f"Left out, since each repeats another run's setting and seed: {listed(pairs)}."
    by_length = defaultdict(list)
    for run in contest.rivals:
        by_length[run.length].append(run)
    if len(by_length) > 1:
        kinds = (
            f"{counted(length, 'round')} ({runs[0].name}"
            + (f" and {len(runs) - 1:,} more)" if runs[1:] else ")")
            for length, runs in sorted(by_length.items())
        )
        yield f"Runs of unequal length are compared: {listed(kinds)}."


def _of_plugins(contest: Contest) -> Iterator[str]:
    versions, edited_in = defaultdict(set), defaultdict(list)
    for run in contest.rivals:
        for plugin, digest in run.plugins.items():
            versions[plugin].add(str(digest))
        for plugin in run.edited_plugins:
            edited_in[plugin].append(run.name)
    for plugin, digests in versions.items():
        if len(digests) > 1:
            yield f"These runs were trained with {len(digests)} versions of {plugin}."
    for plugin, names in edited_in.items():
        yield f"{plugin} was edited partway through {listed(names)}, which may not repeat."


def _of_seeds(contest: Contest) -> Iterator[str]:
    def seeds(candidate: Candidate) -> set[str]:
        return {shown(run.seed) for run in candidate.counted}

    every = {shown(run.seed) for run in contest.problem.runs if run.seed is not None}
    for outcome in contest.outcomes:
        name, winner = outcome.method.name, outcome.winner
        if winner is None:
            continue
        if missing := sorted(every - seeds(winner), key=natural_order):
            yield f"{name} has missing seeds: its best setting lacks seed {listed(missing)}."
        rivals = [
            candidate
            for candidate in outcome.method.candidates
            if candidate is not winner and candidate.status not in ("diverged", "stopped")
        ]
        if short := [c for c in rivals if c.status != "done" or every - seeds(c)]:
            yield (
                f"{name} has missing or unfinished seeds in "
                f"{counted(len(short), 'other setting')}, such as that of {short[0].runs[0].name}, "
                "so its best setting may yet change."
            )
    if {len(outcome.runs) for outcome in contest.outcomes} - {0} == {1}:
        yield "Each figure rests on one seed, so there is no spread."


def _of_the_winner(contest: Contest, outcome: Outcome) -> Iterator[str]:
    name = outcome.method.name
    if outcome.winner is None:
        statuses = sorted({candidate.status for candidate in outcome.method.candidates})
        yield (
            f"{name} has no result: none of its settings ({', '.join(statuses)}) has a "
            f"{contest.select_by.column} that counts."
        )
    elif outcome.is_provisional:
        yield f"{name} has no finished setting, so its figures are provisional."
    elif lacking := [r.name for r in outcome.runs if not len(r.curve(contest.metric.column)[1])]:
        yield f"{name} has no figure: there is no {contest.metric.column} in {listed(lacking)}."


def _numbers(values: Iterable[object]) -> Sequence[float]:
    return sorted({v for v in values if isinstance(v, int | float) and not isinstance(v, bool)})


def _of_edges(outcome: Outcome) -> Iterator[str]:
    if outcome.winner is None:
        return
    for axis in outcome.method.axes:
        tried = _numbers(candidate.settings.get(axis) for candidate in outcome.method.candidates)
        best = outcome.winner.settings.get(axis)
        # Nothing lies below a momentum or a penalty of 0.
        if axis in _NOT_TUNED or len(tried) < 2 or not best or best not in (tried[0], tried[-1]):
            continue
        side = "lower" if best == tried[0] else "higher"
        yield (
            f"{outcome.method.name}'s best {axis}, {shown(best)}, is on the grid's edge. "
            f"Try {side} values."
        )
