"""The sentences that state how a table's figures came about, for one scenario or for several."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from fedopt.analysis.compare.measures import CostToTarget, Measure, Peak, window_of
from fedopt.analysis.compare.outcome import MethodResult
from fedopt.analysis.compare.ranking import Ranking
from fedopt.analysis.compare.scenarios import eval_split_of
from fedopt.analysis.load.runs import Run
from fedopt.analysis.render.tables import target_text
from fedopt.analysis.render.words import counted, in_a_sentence


def over_window(measure: Measure, window: int | None, runs: Sequence[Run]) -> str:
    """Which of these runs' rounds make their figures."""
    if isinstance(measure, Peak):
        return "in each run's best round, which flatters the results"
    if measure.split != "train" and any(run.best_round is not None for run in runs):
        others = [run for run in runs if run.best_round is None]
        rest = f", and without that {over_window(measure, window, others)}" if others else ""
        return f"in the round that --keep_best chose{rest}"
    lengths = {run.length for run in runs}
    total = counted(max(lengths), "round") if len(lengths) == 1 else None
    windows = sorted({window_of(length, window) for length in lengths})
    if measure.split == "test" or windows in ([], [1]):
        return f"after {total or 'the last round'}"
    span = windows[0] if len(windows) == 1 else f"{windows[0]} to {windows[-1]}"
    return f"over the last {span} of {total}" if total else f"over the last {span} rounds"


def _outcomes(rankings: Sequence[Ranking]) -> list[MethodResult]:
    return [outcome for ranking in rankings for outcome in ranking.outcomes]


def _has_spread(rankings: Sequence[Ranking]) -> bool:
    return any(len(outcome.runs) > 1 for outcome in _outcomes(rankings))


def of_the_scores(ranking: Ranking, select_by: Measure) -> str:
    """For a plot of the settings that were tried."""
    score = _score(ranking.label(select_by), select_by, ranking.window, ranking.scored_runs)
    return f"Mean {score}, averaged over seeds."


def _score(label: str, measure: Measure, window: int | None, runs: Sequence[Run]) -> str:
    if isinstance(measure, CostToTarget):
        return f"number of {label}"
    return f"{label} {over_window(measure, window, runs)}"


def of_the_result(rankings: Sequence[Ranking]) -> str:
    winners: dict[tuple[str, Measure], list[Run]] = defaultdict(list)
    for ranking in rankings:
        runs = (run for outcome in ranking.outcomes for run in outcome.runs)
        winners[ranking.label(ranking.metric), ranking.metric] += runs
    text = ", or ".join(
        f"{label} {over_window(metric, rankings[0].window, runs)}"
        for (label, metric), runs in winners.items()
    )
    spread = ": mean ± standard deviation over seeds" if _has_spread(rankings) else ""
    if spread and all(ranking.scenario.varies_partition for ranking in rankings):
        spread += ", which also decide any random partition and split"
    if replicates := {name: None for one in rankings for name in one.scenario.replicates}:
        spread += f", with each {' and '.join(replicates)} counted as a seed"
    return f"{text[:1].upper()}{text[1:]}{spread}."


def of_the_tuning(rankings: Sequence[Ranking], subject: str = "method") -> Iterator[str]:
    """`subject` is what has a best setting of its own: a method, or a cell."""
    users: dict[tuple[str, Measure], dict[str, None]] = defaultdict(dict)
    for ranking in rankings:
        for outcome in (outcome for outcome in ranking.outcomes if outcome.is_tuned):
            users[ranking.label(outcome.select_by), outcome.select_by][outcome.method.name] = None
    scored = [run for ranking in rankings for run in ranking.scored_runs]
    usual_first = sorted(users, key=lambda rule: rule[1] != rankings[0].select_by)
    averaged = ", averaged over seeds" if _has_spread(rankings) else ""
    for number, (label, measure) in enumerate(usual_first):
        opening = f"Each {subject} has its setting"
        if number > 0:
            opening = f"For {in_a_sentence(list(users[label, measure]), 'and')}, it is the one"
        best = "highest" if measure.sign > 0 else "lowest"
        score = _score(label, measure, rankings[0].window, scored)
        is_on_test = measure.split == "test" or (
            measure.split == "eval"
            and any(one.eval_split == "test" for one in rankings)
            and isinstance(measure, CostToTarget)
        )
        caveat = ", which flatters the results" if is_on_test else ""
        yield f"{opening} with the {best} mean {score}{averaged}{caveat}."
    yield from _of_ties(rankings)
    yield from _of_halving(rankings)


def _of_ties(rankings: Sequence[Ranking]) -> Iterator[str]:
    for is_settled, winner in ((True, "the one with the lowest loss"), (False, "the first")):
        tied = (o for o in _outcomes(rankings) if o.tied and o.is_settled_by_loss == is_settled)
        if names := list({outcome.method.name: None for outcome in tied}):
            yield f"Settings of {in_a_sentence(names, 'and')} tie, and {winner} is shown."


def halving_metrics_on_test_data(ranking: Ranking) -> list[str]:
    stopped = (run for run in ranking.scenario.runs if run.halved_by.startswith("eval/"))
    return sorted({run.halved_by for run in stopped if eval_split_of([run]) == "test"})


def _of_halving(rankings: Sequence[Ranking]) -> Iterator[str]:
    candidates = [one for outcome in _outcomes(rankings) for one in outcome.method.candidates]
    stopped = [candidate for candidate in candidates if candidate.status == "stopped"]
    if not stopped:
        return
    metrics = sorted({run.halved_by for one in stopped for run in one.runs} - {""})
    how = f", ranking them by {' and '.join(metrics)}" if metrics else ""
    if any(map(halving_metrics_on_test_data, rankings)):
        how += " on the test data, which flatters the results"
    total = counted(len(candidates), "setting")
    yield f"Successive halving stopped {len(stopped):,} of {total} early{how}."


def of_the_target(rankings: Sequence[Ranking]) -> str:
    aiming = [ranking for ranking in rankings if ranking.target is not None]
    goals = {f"the {one.label(one.curve)} first reaches {target_text(one)}" for one in aiming}
    goal = goals.pop() if len(goals) == 1 else "the learning curve first reaches the target"
    what = {"round": "Rounds", "bytes": "Bytes, up and down,", "clock": "Simulated seconds"}
    averaged = ", and averaged over seeds" if _has_spread(rankings) else ""
    first = rankings[0]
    text = f"{what[first.cost.name]} are counted until {goal}{averaged}."
    if first.interpolate:
        text += " The best value so far is interpolated linearly between evaluations."
    if first.baseline:
        text += f" In brackets is the speed-up over {first.baseline}."
    return text


def of_the_marks(rankings: Sequence[Ranking]) -> Iterator[str]:
    outcomes = _outcomes(rankings)
    if any(outcome.has_shared_result for outcome in outcomes):
        yield "Clients are scored with their personal models, and also with the shared model."
    yield from _of_privacy(outcomes)
    yield from _of_unequal_terms(rankings)
    yield from _of_unequal_rows(rankings)
    if names := list({one.method.name: None for one in outcomes if one.has_open_rivals}):
        yield f"Other settings of {in_a_sentence(names, 'and')} have not finished, and may win."
    if any(outcome.is_provisional for outcome in outcomes):
        yield "† Not finished."


def _of_privacy(outcomes: Sequence[MethodResult]) -> Iterator[str]:
    private = [one for one in outcomes if any("privacy/epsilon" in r.columns for r in one.runs)]
    if any(one.is_tuned for one in private):
        yield "ε is that of one run, and does not cover tuning."
    by_client = (o for o in private if o.runs[0].settings.get("dp_unit") != "example")
    if any(one.method.is_personal for one in by_client):
        yield "ε covers the shared model, and not the personalized ones."


def _of_unequal_rows(rankings: Sequence[Ranking]) -> Iterator[str]:
    """`eval/*` may be measured on validation rows for one method, and on test rows for another."""
    for ranking in (ranking for ranking in rankings if ranking.metric.split == "eval"):
        by_split = defaultdict(list)
        for outcome in ranking.finished:
            by_split[eval_split_of(outcome.runs)].append(outcome.method.name)
        if {"test", "validation"} <= by_split.keys():
            tested, others = (in_a_sentence(by_split[s], "and") for s in ("test", "validation"))
            yield f"Figures are on test rows for {tested}, and on validation rows for {others}."


def _of_unequal_terms(rankings: Sequence[Ranking]) -> Iterator[str]:
    """What makes a column's figures unlike must stay with the table, wherever that goes."""
    lengths: dict[int, dict[str, None]] = defaultdict(dict)
    short: dict[str, None] = {}
    for ranking in rankings:
        runs = [(one.method.name, run) for one in ranking.finished for run in one.runs]
        if len({run.planned_length for _, run in runs}) > 1:
            for name, run in runs:
                lengths[run.planned_length][name] = None
        ours = (one for one in ranking.finished if not one.method.is_imported)
        seeds = {one.method.name: set(map(ranking.scenario.seed_name, one.runs)) for one in ours}
        every = set().union(*seeds.values())
        short |= {name: None for name, own in seeds.items() if own != every}
    if lengths:
        kinds = (
            f"{counted(length, 'round')} for {in_a_sentence(list(names), 'and')}"
            for length, names in sorted(lengths.items())
        )
        yield f"The runs differ in length: {'; '.join(kinds)}."
    if short:
        yield f"Some of the seeds are missing for {in_a_sentence(list(short), 'and')}."
