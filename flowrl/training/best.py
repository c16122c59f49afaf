"""Finding the best checkpoint of a run, of several seeds, or of a study."""

from pathlib import Path

from flowrl.checkpoint.store import Directory, as_folder
from flowrl.errors import CheckpointError, ConfigError
from flowrl.reporting.loggers import json_object
from flowrl.training.run_folder import STUDY_FILE, RunFolder


def best_checkpoint(directory: Directory) -> Path:
    """The checkpoint that scored best, for `load`, `load_policy` or `restore`.

    Scores are those of the run's `metric`. Of equals, it is the latest.

    Args:
        directory: A run folder; the folder of `train_seeds`, for the best of any seed; or that of
            `tune`, for the best of the winning settings.
    """
    folder = as_folder(directory)
    if (folder / STUDY_FILE).exists():
        if not (winner := json_object(folder / STUDY_FILE).get("winner")):
            raise CheckpointError(f"The study in {folder} has not chosen its settings yet.")
        folder = folder / "confirm" / Path(winner).name
    runs = [run for run in map(RunFolder, [folder, *sorted(folder.glob("seed_*"))]) if run.exists()]
    if not runs:
        raise ConfigError(
            f"The best checkpoint is chosen in a run folder, and {folder} is not one."
        )
    return max(runs, key=lambda run: (run.best_merit(), bool(run.checkpoints()))).best_checkpoint()
