"""Save a run's final model, for use without fedopt.

usage: fedopt export RUN --out=PATH [--flag=value ...]

RUN is a folder such as runs/results/NAME. PATH ends in .npz, .safetensors or .pt for any model's
weights by name, or in .keras for a whole Keras model. A pretrained model is saved as a folder.
"""

from collections.abc import Sequence

from fedopt.cli.help import command_help, wants_help
from fedopt.cli.model_use import ModelUse, run_and_flags
from fedopt.flags.parsing import flags_of


def main(arguments: Sequence[str]) -> int:
    if wants_help(arguments):
        print(command_help(__doc__, flags_of(ModelUse).values()))
        return 0
    run, flags = run_and_flags(arguments, ModelUse)
    from fedopt.prediction.exporting import export

    print(f"Wrote {export(run, **flags)}")
    return 0
