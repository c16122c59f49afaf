"""`OfflineAlgorithm`: a learner and a plan over a dataset, behind `train()`."""

import json
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypeVar

from gymnasium import Space
from pydantic import field_validator

from flowrl.data.masks import OBSERVATION_KEY, WithInfoMask
from flowrl.data.space_state import space_from_json, space_json
from flowrl.data.spaces import leaves_of
from flowrl.datasets.locations import full_name, open_source
from flowrl.datasets.source import Spaces
from flowrl.errors import ConfigError, DataError, FlowWarning
from flowrl.flow.iterator import LocalIterator
from flowrl.flow.node import walk
from flowrl.ops.datasets import DEFAULT_MEMORY, DatasetReader, ReadDataset
from flowrl.ops.results import Result, StandardMetricsReporting
from flowrl.ops.train import TrainOneStep, UpdateTargetNetwork
from flowrl.settings import Count, Settings, Whole, changes_from_defaults, overlay
from flowrl.training.algorithm import Algorithm
from flowrl.training.config import AlgorithmConfig
from flowrl.training.stopping import Stop
from flowrl.workers.evaluated_learner import EvaluatedLearner
from flowrl.workers.evaluation import summarize_episodes

Online = TypeVar("Online", bound=Algorithm)

_FOR_SAMPLING = {
    *("num_workers", "rollout_fragment_length", "batch_mode", "info_columns", "env_state"),
    *("resources_per_worker", "max_worker_restarts", "sample_timeout_s", "policy_mapping_fn"),
    *("policies_to_train", "metrics_num_episodes_for_smoothing", "random_timesteps"),
    *("metrics_episode_collection_timeout_s", "n_step", "lambda_"),
}
_OF_THE_ENV = ("env_config", "env_wrappers", "env_imports", "obs_agent_id")
_FOR_EVALUATION = {
    *_OF_THE_ENV,
    *("num_envs_per_worker", "restart_failed_envs", "info_metrics"),
    *("evaluation_interval", "evaluation_duration", "evaluation_config"),
}
# What an online policy must share with the offline one to act, and to value, as that did.
_OF_THE_WEIGHTS = ("model", "observation_filter", "gamma", "dueling", "noisy", "sigma0")
_OF_A_TRAINED_POLICY = ("random_timesteps", "exploration_config")
_OF_A_LEARNED_ALPHA = {"initial_alpha", "target_entropy"}


class OfflineConfig(AlgorithmConfig):
    """The settings of an algorithm that learns from a dataset."""

    _refused: ClassVar[set[str]] = _FOR_SAMPLING

    input: str | None = None
    """The dataset, which must be given: a folder, file or glob of recorded batches, or
    "minari:DATASET_ID".
    """
    input_max_bytes: Count = DEFAULT_MEMORY
    """A dataset larger than this, or than a third of the machine's memory, is streamed."""
    observation_space: Space | None = None
    """The observation space. None is the env's, or else the dataset's."""
    action_space: Space | None = None
    """The action space. None is the env's, or else the dataset's."""
    train_batch_size: Count = 256
    """Rows of the dataset in each update."""
    min_sample_timesteps_per_reporting: Whole = 25_600
    """The fewest rows that each `train()` trains on."""

    @field_validator("input", mode="plain")
    @classmethod
    def _from_any_directory(cls, value: Any) -> Any:
        return None if value is None else full_name(value)

    @field_validator(*Spaces._fields, mode="plain")
    @classmethod
    def _may_be_text(cls, value: Any) -> Any:
        if value is None or isinstance(value, Space):
            return value
        try:
            return space_from_json(json.loads(value))
        except (ValueError, LookupError, TypeError):
            raise ValueError("should be a Gymnasium space") from None

    def to_dict(self) -> dict[str, Any]:
        """With the spaces as text, which a checkpoint can hold."""
        spaces = {name: json.dumps(space_json(space)) for name, space in self.spaces().items()}
        return super().to_dict() | spaces

    def spaces(self) -> dict[str, Space]:
        return {name: self[name] for name in Spaces._fields if self[name] is not None}


def offline_plan(learner: Any, config: Any) -> LocalIterator[Result]:
    size, max_bytes = config.train_batch_size, config.input_max_bytes
    batches = ReadDataset(learner, config.input, size, max_bytes=max_bytes)
    train = batches.for_each(TrainOneStep(learner))
    if learner.get_policy().has_target:
        train = train.for_each(UpdateTargetNetwork(learner, 0))
    return StandardMetricsReporting(train, learner, config)


class OfflineAlgorithm(Algorithm):
    """The base of the offline algorithms, which trains `policy` on the dataset `input`.

    Its plan gets a `Learner` in place of the workers, and `timesteps_total` counts the rows trained
    on. The settings of sampling, such as `num_workers`, are refused, as are `lambda_` and `n_step`.
    The observation filter is fitted to the whole dataset before training.

    Args:
        env: An env, only for evaluation. Without one, the spaces are the settings
            `observation_space` and `action_space`, or the dataset's.
        config: Settings, as a dict.
        **settings: Settings that are laid over `config`, and `policy` or `execution_plan`.
    """

    Config: Any = OfflineConfig
    execution_plan: ClassVar[Any] = offline_plan
    needs_env = False

    def __init__(
        self, env: Any = None, config: Mapping[str, Any] | Settings | None = None, **settings: Any
    ) -> None:
        super().__init__(env, config, **settings)
        try:
            for node in walk(self.plan.node):
                if isinstance(node, DatasetReader):
                    node.open()
        except BaseException:
            self.stop()
            raise

    @classmethod
    def _to_load_into(cls, env: Any, arguments: dict[str, Any]) -> Self:
        """Its policy can be scored and recorded where its dataset is not."""
        try:
            return cls(env, **arguments)
        except ConfigError:
            return cls.unstarted(env, **arguments)

    def _make_workers(self, env: Any, policy: Any, policy_config: Any) -> Any:
        config = self.config
        for path, value in changes_from_defaults(config):
            if path in _FOR_SAMPLING:
                raise ConfigError(
                    f"{path}={value!r} has no effect offline, as {type(self).__name__} samples "
                    "nothing: it learns from the shuffled rows of its input."
                )
            if path in _FOR_EVALUATION and env is None:
                raise ConfigError(f"{path}={value!r} needs an env to evaluate on: give env= too.")
        return EvaluatedLearner(
            env, policy, policy_config, config, config.spaces(), self._recorded_spaces
        )

    def _recorded_spaces(self) -> dict[str, Space]:
        source = open_source(self.config.input)
        if (spaces := source.spaces()) is None:
            raise ConfigError(
                f"{source.name} does not say which spaces it was recorded in. Give an env, or "
                "observation_space= and action_space=."
            )
        if isinstance(spaces[0], WithInfoMask) and self.config.action_mask_in_info is False:
            spaces = spaces._replace(observation_space=spaces[0][OBSERVATION_KEY])
        return spaces._asdict()

    def _add_evaluation(self, result: Result) -> None:
        """Its episodes are the only ones there are, so they are the result's too."""
        super()._add_evaluation(result)
        scores = {*summarize_episodes([]), "success_rate"} - {"custom_metrics"}
        result.update({k: v for k, v in result["evaluation"].items() if k in scores})

    def run(self, stop: Stop = None, **options: Any) -> Result:
        """See `Algorithm.run`. Only results with an evaluation have an `episode_reward_mean`."""
        goals = list(stop) if isinstance(stop, Mapping) else []
        unscored = not self.config.evaluation_interval
        never = [k for k in goals if k.startswith("episodes_" if not unscored else "episode")]
        if never:
            message = (
                f"stop names {never[0]!r}, but offline training plays no episodes. Stop at "
                "timesteps_total, or at episode_reward_mean with an env and evaluation_interval."
            )
            if never == goals:
                raise ConfigError(message)
            warnings.warn(message, FlowWarning, stacklevel=2)
        return super().run(stop, **options)

    def go_online(self, algorithm: type[Online], env: Any = None, **settings: Any) -> Online:
        """Build an online algorithm that starts from this policy, and acts as it does.

        It takes over the weights, the env, the model's settings, the observation filter, `gamma`
        and `fixed_alpha`, and begins with no random steps. Its optimizers, counters and replay
        buffer are new. Critics are kept, but BC has none, so after BC they start untrained.

        Args:
            algorithm: Its class: PPO, A2C, A3C, IMPALA or APPO after BC or MARWIL; SAC after IQL or
                CQL; DQN after CQL on Discrete actions. Any other pair is a `ConfigError`.
            env: Its env. None is this algorithm's.
            **settings: Its settings, laid over those taken over. An `initial_alpha` or a
                `model.log_std_init` replaces what was learned.
        """
        if not (isinstance(algorithm, type) and issubclass(algorithm, Algorithm)):
            raise ConfigError(f"go_online takes a class, such as flowrl.PPO, not {algorithm!r}.")
        maker, policy = self.workers.spec.env, self.get_policy()
        own = policy.config.to_dict()
        shared = {name: own[name] for name in _OF_THE_WEIGHTS + _OF_A_TRAINED_POLICY if name in own}
        shared |= {"action_mask_in_info": bool(maker.masks_in_info), "seed": self.config.seed}
        if env is None and (env := maker.given) is None:
            raise ConfigError("This algorithm has no env, so give go_online one.")
        if env is maker.given:
            shared |= {name: self.config[name] for name in _OF_THE_ENV}
        if own.get("fixed_alpha") is not None and not settings.keys() & _OF_A_LEARNED_ALPHA:
            shared["fixed_alpha"] = own["fixed_alpha"]
        shared = {k: v for k, v in shared.items() if k in algorithm.config_class.names()}
        online = algorithm(env, **overlay(shared, settings))
        try:
            for policy_id in online.workers.policies_to_train:
                _hand_over(policy, online.get_policy(policy_id), settings)
        except BaseException as error:
            online.stop()
            if isinstance(error, DataError):
                raise ConfigError(
                    f"{algorithm.__name__} has another model than this {type(self).__name__}. "
                    f"{error} BC and MARWIL go on in PPO and the other policy gradients; IQL and "
                    "CQL in SAC; CQL on Discrete actions in DQN."
                ) from error
            raise
        return online


def _hand_over(offline: Any, online: Any, settings: Mapping[str, Any]) -> None:
    """The weights, but for those whose start the `settings` give."""
    is_set = {
        "log_alpha": "initial_alpha" in settings,
        "log_std": "log_std_init" in dict(settings.get("model", {})),
    }
    weights = offline.get_weights()
    for name, start in online.get_weights().items():
        if is_set.get(name.rpartition(".")[2]):
            weights[name] = start
    online.set_weights(weights)
    then, now = offline.action_space, online.action_space
    if leaves_of(then, "action") != leaves_of(now, "action"):
        message = f"The policy was trained for {then}, so it will act otherwise in this {now}."
        warnings.warn(message, FlowWarning, stacklevel=3)
