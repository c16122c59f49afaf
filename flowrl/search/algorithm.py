"""`SearchAlgorithm`: playing and evaluating by tree search."""

from typing import Any

from flowrl.errors import ConfigError
from flowrl.ops.results import Result
from flowrl.search.mcts import SearchResult
from flowrl.search.opponents import play_against
from flowrl.settings import overlay
from flowrl.training.algorithm import Algorithm
from flowrl.workers.config import BatchMode
from flowrl.workers.worker_set import WorkerSet


class SearchAlgorithm(Algorithm):
    """The base of the algorithms whose policy is a `SearchPolicy`.

    Its `compute_action(obs, env=env)` searches from the state of `env`, and leaves that as it was.
    Without `env`, the network plays alone.
    """

    class Config(Algorithm.Config):
        batch_mode: BatchMode = "complete_episodes"
        searches = True

    @staticmethod
    def has_two_players(workers: WorkerSet) -> bool:
        return any(
            getattr(behavior, "two_player", False) for behavior in workers.behaviors.values()
        )

    def evaluate(self, num_episodes: int = 20, opponent: Any = None, **overrides: Any) -> Result:
        """Play episodes as `Algorithm.evaluate` does, or a match against an opponent.

        Args:
            num_episodes: How many games to play.
            opponent: `"random"`; a function of `obs` or `(obs, env)` that gives a move, and may
                step the env, which is put back; or a checkpoint's folder, an algorithm or a loaded
                policy, which searches by its own settings. With None, the agent plays both sides.
            **overrides: Also `opening_moves=n`, to start each game of a match with n random moves;
                `search=False`, for the agent's network alone; and `mcts_config`.

        Returns:
            The result. In a match the agent takes each seat in turn, and the result also has
                `wins`, `draws`, `losses`, and the same in `by_seat`. An episode's reward is then
                the agent's less its opponent's; in self-play it is player 0's less player 1's.
        """
        overrides |= {} if opponent is None else {"opponent": opponent}
        settings = overlay(self.config.evaluation_config, overrides)
        if settings.get("opponent") is None:
            if "opening_moves" in settings:
                raise ConfigError("opening_moves needs an opponent.")
            return super().evaluate(num_episodes, **overrides)
        if not self.has_two_players(self.workers):
            raise ConfigError(
                f"An opponent needs a two-player env, but {self.workers.spec.env.name} has no "
                "current_player."
            )
        return play_against(self.workers, num_episodes, settings)

    def search(self, obs: Any, env: Any, explore: bool = False, **options: Any) -> SearchResult:
        """Search for a move, as `compute_action(obs, env=env)` does, and say what led to it.

        Args:
            obs: The env's latest observation.
            env: The env to search from, which is left as it is.
            explore: Whether to add noise and draw the move, as in training.
            **options: `return_so_far`, for ranked rewards. Pass it in mid-episode, unless the moves
                so far were the agent's own.

        Returns:
            A named tuple of the `action`, and each action's `visits`, `policy`, `values` and
                `priors`.
        """
        player: Any = self.player()
        return player.search(obs, env, explore, **options)
