"""The settings that belong to no component."""

from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Literal

from fedopt.errors import SettingError, did_you_mean
from fedopt.metrics import direction
from fedopt.settings import Settings, setting

CLASS_METRICS = ("auc", "balanced_accuracy", "macro_f1")
GENERATION_METRICS = ("exact_match", "rouge_l")
_LONGEST_FILE_NAME = 255


@dataclass(frozen=True)
class Extensions(Settings):
    preset: str | None = setting(None, "A named set of defaults; see `fedopt list presets`.")
    plugin: tuple[str, ...] = setting((), "A Python file or module that registers components.")


@dataclass(frozen=True)
class Starting(Settings):
    """What becomes of a stored run. These are no part of any run's settings."""

    resume: str | None = setting(
        None, "A run's folder under results/: go on with it, under its own settings."
    )
    restart: bool = setting(False, "Start afresh, and move the run of this name to replaced/.")

    def validate(self) -> None:
        if self.resume is not None and self.restart:
            raise SettingError("restart", "is set, and so is --resume. Drop one.")


@dataclass(frozen=True)
class Output(Settings):
    root_output_dir: str = setting("runs", "Holds results/, checkpoints/ and logdir/.")
    experiment_name: str | None = setting(None, "The run's name; by default made from its flags.")
    max_client_state_mb: int = setting(
        1024, "MiB of clients' state kept in memory; the rest goes to disk.", at_least=0
    )

    def validate(self) -> None:
        if not self.root_output_dir or "\0" in self.root_output_dir:
            raise SettingError("root_output_dir", f"must be a path, not {self.root_output_dir!r}.")
        if (name := self.experiment_name) is None:
            return
        parts = name.replace("\\", "/").split("/")
        if PureWindowsPath(name).drive or any(part.strip() in ("", ".", "..") for part in parts):
            raise SettingError(
                "experiment_name", f"must name a folder inside --root_output_dir, not {name!r}."
            )
        if not name.isprintable() or max(len(part.encode()) for part in parts) > _LONGEST_FILE_NAME:
            raise SettingError(
                "experiment_name", f"must be printable, and at most {_LONGEST_FILE_NAME} bytes."
            )


@dataclass(frozen=True)
class Training(Settings):
    total_rounds: int = setting(200, "Rounds to train. Raise it to extend a run.", at_least=0)
    # Clients are counted in single precision, which is exact up to 2²⁴.
    clients_per_round: int = setting(
        10, "Cohort size; if left out, at most all.", at_least=1, at_most=10_000_000
    )
    client_batch_size: int = setting(20, "Rows in a client's batch.", at_least=1, at_most=10**9)
    client_epochs_per_round: int = setting(
        1, "Passes over a client's data.", at_least=1, at_most=100_000
    )
    client_batching: Literal["per_epoch", "across_epochs"] = setting(
        "per_epoch", "Cut each epoch into batches on its own, or let batches straddle epochs."
    )
    client_steps_per_round: int | None = setting(
        None, "A fixed number of full batches, in place of epochs.", at_least=1, at_most=10**7
    )
    max_elements_per_client: int | None = setting(
        None, "Most records that a client processes, over all epochs.", at_least=1
    )
    client_weighting: Literal["examples", "size", "uniform"] = setting(
        "examples", "Weigh an update by the rows processed, by the client's rows, or all alike."
    )
    keep_client_optimizer_state: bool = setting(
        False, "A client's optimizer goes on from its last turn, and not afresh.", role="method"
    )
    seed: int = setting(
        1,
        "Seeds weights, shuffling, dropout, noise and sampling.",
        at_least=0,
        below=2**32,
        role="seed",
    )
    client_datasets_random_seed: int | None = setting(
        None, "Seeds client sampling in place of --seed.", at_least=0, below=2**32, role="seed"
    )
    initial_weights: str | None = setting(
        None, "Start from an .npz, .safetensors or .pt file, a checkpoint or a run's folder."
    )

    def validate(self) -> None:
        if self.initial_weights is not None and not Path(self.initial_weights).exists():
            raise SettingError(
                "initial_weights", f"names {self.initial_weights!r}, which does not exist."
            )


@dataclass(frozen=True)
class Statistics(Settings):
    statistics_aggregation: Literal["median", "mean"] = setting(
        "median", "How batch statistics are combined beside a robust aggregator or clipping."
    )


@dataclass(frozen=True)
class Monitoring(Settings):
    rounds_per_eval: int = setting(1, "Rounds between evaluations.", at_least=1)
    num_validation_examples: int = setting(
        -1, "Examples for eval/*; -1 for all.", at_least=-1, role="scenario"
    )
    max_eval_clients: int | None = setting(
        None,
        "Evaluate and test on a fixed sample of this many clients.",
        at_least=1,
        role="scenario",
    )
    metrics: tuple[str, ...] = setting(
        (),
        "More columns: auc, macro_f1 or balanced_accuracy for a classifier, and rouge_l or "
        "exact_match for generated texts.",
    )
    generate_in_eval: bool = setting(
        False, "Generate texts for --metrics in every evaluation, and not only in the final test."
    )
    keep_best: str | None = setting(
        None,
        "eval/METRIC, perhaps after min: or max:. The best round's model is tested and kept.",
        role="method",
    )
    early_stopping_rounds: int | None = setting(
        None,
        "With --keep_best: end after this many rounds without a gain.",
        at_least=1,
        role="tuning",
    )
    log_clients: bool = setting(
        False, "Write client_rounds.csv, with a row for each client's turn."
    )
    rounds_per_checkpoint: int = setting(50, "Rounds between checkpoints.", at_least=1)
    metrics_format: Literal["fedopt", "reference"] = setting(
        "fedopt", "Our columns, or those of google-research/federated."
    )
    divergence_loss: float | None = setting(
        None, "Ceiling on the training loss; by default 1000 times the untrained loss.", above=0
    )
    divergence_patience: int = setting(
        5, "Rounds in a row above the ceiling, or with all dropped, that end a run.", at_least=1
    )
    divergence_dropped_fraction: float = setting(
        0.01,
        "Share of the honest updates that may be dropped as not finite.",
        at_least=0,
        at_most=1,
    )

    @property
    def class_metrics(self) -> tuple[str, ...]:
        return tuple(name for name in self.metrics if name in CLASS_METRICS)

    @property
    def generation_metrics(self) -> tuple[str, ...]:
        return tuple(name for name in self.metrics if name in GENERATION_METRICS)

    @property
    def always_generates(self) -> bool:
        kept = (self.keep_best or "").rpartition("/")[2]
        return self.generate_in_eval or kept in self.generation_metrics

    @property
    def goal(self) -> tuple[str, int] | None:
        """The column of --keep_best, and 1 if more is better or else -1."""
        if self.keep_best is None:
            return None
        way, _, column = self.keep_best.rpartition(":")
        if not column.startswith("eval/") or way not in ("", "min", "max"):
            problem = f"must be eval/METRIC, as in eval/accuracy, not {self.keep_best!r}."
            raise SettingError("keep_best", problem)
        if (sign := {"min": -1, "max": 1}.get(way) or direction(column)) is None:
            problem = f"is {column}, whose name does not tell whether more is better."
            raise SettingError("keep_best", f"{problem} Write max:{column} or min:{column}.")
        return column, sign

    def validate(self) -> None:
        if self.goal and self.metrics_format == "reference":
            raise SettingError("keep_best", "adds a column that --metrics_format=reference lacks.")
        if (self.early_stopping_rounds or self.rounds_per_eval) < self.rounds_per_eval:
            raise SettingError("early_stopping_rounds", "must be at least --rounds_per_eval.")
        if self.num_validation_examples == 0:
            raise SettingError("num_validation_examples", "must be at least 1, or -1 for all.")
        names = {name.strip() for text in self.metrics for name in text.split(",")}
        known = CLASS_METRICS + GENERATION_METRICS
        for name in names - set(known):
            hint = did_you_mean(name, known)
            raise SettingError("metrics", f"takes {', '.join(known)}, not {name!r}.{hint}")
        object.__setattr__(self, "metrics", tuple(sorted(names)))
        if self.generate_in_eval and not self.generation_metrics:
            raise SettingError("generate_in_eval", "is set, but --metrics has none of texts.")
        if names and self.metrics_format == "reference":
            raise SettingError("metrics", "adds columns that --metrics_format=reference lacks.")
