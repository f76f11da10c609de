"""Apply a run's final model to new data.

usage: fedopt predict RUN --data_path=FILE --out=FILE.csv [--flag=value ...]

RUN is a folder such as runs/results/NAME. The data is of the kind that was trained on, and needs no
labels. Each of its rows gets a row: the prediction, and each class's probability. A model
that was trained on prompts or chats writes its answers.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from fedopt.cli.help import command_help, wants_help
from fedopt.cli.model_use import ModelUse, run_and_flags
from fedopt.flags.parsing import flags_of
from fedopt.settings import REQUIRED, setting


@dataclass(frozen=True)
class Prediction(ModelUse):
    data_path: str = setting(REQUIRED, "A table, arrays, an image or a folder of images.")
    keep_columns: tuple[str, ...] = setting((), "A column to copy from the table, such as an id.")
    max_new_tokens: int | None = setting(None, "The longest text to generate.", at_least=1)


def main(arguments: Sequence[str]) -> int:
    if wants_help(arguments):
        print(command_help(__doc__, flags_of(Prediction).values()))
        return 0
    run, flags = run_and_flags(arguments, Prediction)
    from fedopt.prediction.predicting import predict_to_file

    rows = predict_to_file(run, **flags)
    print(f"Wrote {rows:,} {'row' if rows == 1 else 'rows'} to {flags['out']}")
    return 0
