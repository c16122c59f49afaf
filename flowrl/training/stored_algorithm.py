"""Finding and reading an algorithm's checkpoint, which needs no torch."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from flowrl.checkpoint.store import Directory, is_checkpoint, read_checkpoint
from flowrl.data.batch import known_policy_id
from flowrl.envs.normalizers import OBSERVATIONS, pooled
from flowrl.errors import CheckpointError, ConfigError, FlowWarning
from flowrl.policies.player import Player
from flowrl.training.numpy_policy import NumpyPolicy
from flowrl.training.run_folder import RunFolder, holds_many_runs


@dataclass(frozen=True)
class StoredAlgorithm:
    """An algorithm's checkpoint, read and found whole."""

    folder: Path
    plan: dict[str, Any]
    algorithm: dict[str, Any]

    @classmethod
    def read(cls, directory: Directory, plain_only: bool = False) -> Self:
        """The checkpoint in `directory`, or the latest one if that is a run folder."""
        run = RunFolder(directory)
        if holds_many_runs(run.path):
            raise CheckpointError(
                f"{run.path} holds many runs. Name one of them, or take the best of all with "
                "flowrl.best_checkpoint(folder) or --best."
            )
        if not run.exists():
            folders = [run.path]
        elif not is_checkpoint(run.path):
            folders = [run.latest_checkpoint()]
        else:  # `save` was pointed at the run folder itself, and the run may have gone on since.
            folders = [run.path, *run.checkpoints()[-1:]]
        found = (cls._read_folder(folder, plain_only) for folder in folders)
        return max(found, key=lambda one: one.algorithm["last_result"].get("training_iteration", 0))

    @classmethod
    def _read_folder(cls, folder: Path, plain_only: bool) -> Self:
        state = read_checkpoint(folder, plain_only)
        if "algorithm" not in state:
            raise CheckpointError(
                f"The checkpoint in {folder} is of a plan alone, not of an algorithm. Build that "
                "plan and call its restore(directory)."
            )
        return cls(folder, state["plan"], state["algorithm"])

    def numpy_player(self, policy_id: str, overrides: Mapping[str, Any], lack: str) -> Player:
        """For where torch cannot be imported. `lack` is the error that said so."""
        policy_id = self._known(policy_id)
        recipe = self.algorithm["policies"][policy_id]
        if "numpy_policy" not in recipe:
            raise CheckpointError(
                f"The checkpoint in {self.folder} is from an earlier flowrl, and needs torch "
                f"({lack}). Upgrade it once where torch is installed, and load the new folder: "
                f"with flowrl.load({str(self.folder)!r}) as algo: algo.save('upgraded')"
            )
        if reason := recipe["numpy_policy"].get("needs_torch"):
            raise CheckpointError(
                f"The policy {policy_id!r} in {self.folder} needs torch ({lack}), as {reason}. "
                "Install flowrl with all its dependencies; or, where torch is installed, export "
                "the policy to ONNX with `flowrl export` or flowrl.export_onnx."
            )
        if names := [key for key, value in overrides.items() if (key, value) != ("device", "cpu")]:
            raise ConfigError(
                f"Overriding {', '.join(names)} needs torch ({lack}). Where torch is installed, "
                "pass the settings to flowrl.load and save a new checkpoint."
            )
        try:
            return self._player_of(
                NumpyPolicy(recipe, self._workers["team"]["policies"][policy_id])
            )
        except (LookupError, TypeError, ValueError) as error:
            raise CheckpointError(
                f"Without torch, this flowrl cannot build the policy {policy_id!r} in "
                f"{self.folder} ({error!r}). If a later release saved it, upgrade flowrl."
            ) from error

    def _player_of(self, policy: Any) -> Player:
        if OBSERVATIONS in pooled(self._workers["ledger"].get("env_statistics", {}).values()):
            message = (
                "This policy was trained behind NormalizeObservation, whose statistics a policy "
                "cannot carry, so it misreads the observations of any new env. Use flowrl.load and "
                "evaluate(), or train with observation_filter='MeanStdFilter' instead."
            )
            warnings.warn(message, FlowWarning, stacklevel=4)
        player = policy.player_class(policy, self._seed)
        player.behavior.timestep = self._workers["ledger"]["steps_sampled"]
        return player

    @property
    def _seed(self) -> int | None:
        return self.algorithm["arguments"]["seed"]

    @property
    def _workers(self) -> dict[str, Any]:
        return self.plan["resources"][self.algorithm["workers"]]["state"]

    def _known(self, policy_id: str) -> str:
        return known_policy_id(policy_id, self.algorithm["policies"], "The checkpoint has")
