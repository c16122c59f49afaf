"""`Algorithm`: workers and a plan, behind `train()`."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from flowrl.checkpoint.store import Directory, write_checkpoint
from flowrl.errors import ConfigError, FlowWarning, PlanError
from flowrl.flow import driver
from flowrl.flow.iterator import LocalIterator
from flowrl.flow.node import resources_of, walk
from flowrl.flow.saving import load_plan_state, plan_state
from flowrl.flow.seeding import building_with_seed
from flowrl.flow.subplan import Subplan
from flowrl.foreign_names import AttributeHints, refuse_policy_names
from flowrl.ops.results import Result
from flowrl.policies.policy import Policy
from flowrl.policies.specs import as_spec
from flowrl.replay.actor import ReplayActor
from flowrl.runtime.interrupts import uninterrupted
from flowrl.settings import Settings, adopt_config, describe_settings, overlay
from flowrl.training.acting import Acting
from flowrl.training.changed_defaults import to_rebuild_with
from flowrl.training.checkpoint import Checkpoint, algorithm_state, read_algorithm
from flowrl.training.config import AlgorithmConfig, MinibatchConfig, joined_config
from flowrl.training.live_settings import LiveSettings
from flowrl.training.metric import Mode
from flowrl.training.rllib_names import translate
from flowrl.training.run import Logger, Run
from flowrl.training.stopping import Stop
from flowrl.training.stored_arguments import without_code
from flowrl.workers.evaluation import check_overrides, evaluation_result, play_episodes
from flowrl.workers.limits import require_room_for_batch
from flowrl.workers.worker_set import WorkerSet

ExecutionPlan = Callable[[WorkerSet, Any], LocalIterator[Result]]

_NOT_SETTINGS = ("env", "policy", "policy_config", "execution_plan")


class Algorithm(Acting, AttributeHints):
    """Trains `policy` on `env` by `execution_plan(workers, config)`, a stream of results.

    A subclass only names its defaults: a class `Config`, `policy_class` and `execution_plan`. Use
    it in a `with` block, or call `stop()`, to end its workers.

    Args:
        env: A Gymnasium id, `"module:Name"`, an env class, or a function that makes an env.
        config: Settings, as a dict or another algorithm's `config`.
        **settings: Laid over `config`. Both may hold `policy`, a policy class or a dict of them by
            id; `policy_config`, the settings of those; and `execution_plan`.

    Attributes:
        config: The settings, checked and complete.
        plan: The stream of results that `train()` pulls from.
        workers: The `WorkerSet`.
        last_result: What `train()` gave last.
    """

    saved_by_owner = True  # A plan that holds it saves its plan, and not its attributes.
    Config: Any = MinibatchConfig
    config_class: ClassVar[type[AlgorithmConfig]] = MinibatchConfig
    policy_class: ClassVar[type[Policy] | None] = None
    execution_plan: ClassVar[ExecutionPlan | None] = None
    needs_env: ClassVar[bool] = True  # To train.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        adopt_config(cls)

    def __init__(
        self, env: Any = None, config: Mapping[str, Any] | Settings | None = None, **settings: Any
    ) -> None:
        refuse_policy_names(env, settings.get("policy"))
        self._given = _merged(config, settings if env is None else settings | {"env": env})
        self._build(dict(self._given))
        self.workers.start()

    @classmethod
    def unstarted(cls, env: Any, **settings: Any) -> Self:
        """The algorithm with no process started until one is needed: enough to draw it, or act.

        Args:
            env: As for the constructor.
            **settings: As for the constructor.
        """
        algorithm = cls.__new__(cls)
        algorithm._given = settings | {"env": env}
        algorithm._build(dict(algorithm._given))
        return algorithm

    def _build(self, settings: dict[str, Any]) -> None:
        given = {name: settings.pop(name, None) for name in _NOT_SETTINGS}
        policy = given["policy"] or self.policy_class
        make_plan = given["execution_plan"] or type(self).execution_plan
        if policy is None or not callable(make_plan):
            raise ConfigError("Algorithm needs policy= and execution_plan=, a function.")
        config_class = self._config_class_for(policy)
        settings = translate(settings, config_class, given["env"])
        if not isinstance(policy, Mapping):
            settings = _merged(given.pop("policy_config"), settings)
        self.config: Any = config_class(**settings)
        self.arguments = {name: value for name, value in given.items() if value is not None}
        policies, policy_config = self._policies(policy), given.get("policy_config", self.config)
        self.workers = self._make_workers(given["env"], policies, policy_config)
        self._settings = LiveSettings(self.config, self.workers, self.policy_class)
        self.last_result: Result = {}
        self.run_id: str | None = None  # Of the run folder that it may go on writing to.
        self.env_changed_at: int | None = None  # The last iteration on another env.
        self._unfinished: list[Any] = []  # A result whose evaluation was interrupted.
        self._players = {}
        self._told_of_buffers = False
        try:
            check_overrides(self.workers, self.config.evaluation_config)
            require_room_for_batch(self.workers.policies.values(), self.config.train_batch_size)
            with building_with_seed(self.workers.seed), self._settings.building():
                self.plan: LocalIterator[Result] = make_plan(self.workers, self.config)
            if not isinstance(self.plan, LocalIterator):
                raise PlanError(f"execution_plan must return a stream of results: {self.plan!r}.")
        except BaseException:
            self.workers.stop()
            raise
        self._settings.fix_for_workers(self.plan.node)
        self._settings.warn_of_unused()
        for buffer in self._buffers():
            buffer.store_in_checkpoints |= self.config.store_buffer_in_checkpoints
        stop = functools.partial(_stop_resources, self.workers, self._buffers())
        self._subplan = Subplan(self, stop)
        self.plan.node.enclose(self._subplan)

    def _make_workers(self, env: Any, policy: Any, policy_config: Any) -> WorkerSet:
        return WorkerSet.unstarted(env, policy, policy_config, self.config)

    @classmethod
    def _config_class_for(cls, policy: Any) -> type[AlgorithmConfig]:
        if policy is None or isinstance(policy, Mapping):
            return cls.config_class
        policy_class = as_spec(policy).policy_class
        assert policy_class is not None
        return joined_config(cls.config_class, policy_class.config_class)

    def _policies(self, policy: Any) -> Any:
        wanted = self.config.policies
        if wanted is None:
            return policy
        if isinstance(policy, Mapping):
            raise ConfigError("Give the policies either in policy= or in policies=, not in both.")
        entries = wanted if isinstance(wanted, Mapping) else dict.fromkeys(wanted)
        return {policy_id: as_spec(entry, policy) for policy_id, entry in entries.items()}

    def _buffers(self) -> list[Any]:
        return [found for found in resources_of(walk(self.plan.node)) if found.kind == "buffer"]

    # Training

    @property
    def iteration(self) -> int:
        """The `training_iteration` of the last result."""
        return self.last_result.get("training_iteration", 0)

    def train(self) -> Result:
        """Train until the plan gives its next result. After a Ctrl-C, it goes on from there."""
        self._subplan.runs += 1
        result = self._next_result()
        interval = self.config.evaluation_interval
        if interval and result["training_iteration"] % interval == 0:
            self._add_evaluation(result)
        with uninterrupted():
            self.last_result = self._unfinished.pop()
            if hook := self.workers.hooks.get("on_train_result"):
                hook(result=result, algorithm=self)
        return result

    def _add_evaluation(self, result: Result) -> None:
        result["evaluation"] = self.evaluate(self.config.evaluation_duration)

    def _next_result(self) -> Result:
        if not self._unfinished:  # In one call, so that no Ctrl-C falls between pull and keep.
            self._unfinished.extend(itertools.islice(self.plan, 1))
        if not self._unfinished:
            raise PlanError("The plan has ended: there is nothing left to train on.")
        if not isinstance(result := self._unfinished[0], dict):
            raise PlanError(
                f"The plan gave a {type(result).__name__}, not a result. End it with "
                "StandardMetricsReporting(train_op, workers, config)."
            )
        result.setdefault("training_iteration", self.iteration + 1)
        return result

    def run(
        self,
        stop: Stop = None,
        *,
        out: Directory | None = None,
        checkpoint_every: int | None = None,
        keep_checkpoints: int = 3,
        loggers: Iterable[Logger] = (),
        progress: bool = True,
        metric: str | None = None,
        mode: Mode | None = None,
        patience: int | None = None,
    ) -> Result:
        """Train until a goal is reached, and show, log and save on the way.

        After Ctrl-C it saves a checkpoint, if it has a folder, and raises `KeyboardInterrupt`.

        Args:
            stop: Goals by result key, any one of which ends the run, or a function of a result.
                Dots or slashes reach into a result. Goals are totals, so a resumed run counts its
                earlier steps. With none, it trains until Ctrl-C.
            out: The run folder, for the results and the checkpoints.
            checkpoint_every: Iterations between checkpoints; by default, a minute.
            keep_checkpoints: How many of the latest stay, besides the best.
            loggers: Each is called with every result.
            progress: Whether to show the run as it goes.
            metric: The result key that decides the best checkpoint and `patience`. By default it is
                the mean return: of the evaluations, if `evaluation_interval` is set. A run that
                goes on in its own folder keeps its metric.
            mode: `"min"` if less of the metric is better. By default it is `"max"`.
            patience: Stop once this many results in a row that have the metric, such as
                evaluations, have not improved on the best.

        Returns:
            The last result.
        """
        run = Run(
            self,
            stop,
            out=out,
            checkpoint_every=checkpoint_every,
            keep_checkpoints=keep_checkpoints,
            loggers=loggers,
            metric=metric,
            mode=mode,
            patience=patience,
        )
        return run.finish(progress)

    def evaluate(self, num_episodes: int = 20, **overrides: Any) -> Result:
        """Play episodes on envs of its own, without exploring. Training is not affected.

        Args:
            num_episodes: How many.
            **overrides: Laid over `evaluation_config`, such as `explore`, `seed`, `env_config` or
                `max_episode_steps`.

        Returns:
            A result's episode keys, and each return in `episode_rewards`.
        """
        overrides = overlay(self.config.evaluation_config, overrides)
        return evaluation_result(play_episodes(self.workers, num_episodes, overrides))

    def configure(self, **settings: Any) -> None:
        """Change settings of the live run, in every policy that has them. Checkpoints keep them.

        Args:
            **settings: The new values. One that the workers, the plan or a model was built with is
                a `ConfigError`.
        """
        with uninterrupted():
            self._settings.configure(settings)

    def reseed(self, seed: int) -> None:
        """Start new random streams everywhere, so that a clone parts from its source.

        Args:
            seed: What the new streams derive from.
        """
        driver.reseed(self.plan.node, seed)
        self._players.clear()

    def fast_path(self) -> dict[str, dict[str, str | None]]:
        """By policy id, for each update and "acting": None on the fast path, or why it is not."""
        return self.workers.fast_path()

    # Policies

    def add_policy(self, policy_id: str, policy: Any = None, **options: Any) -> Policy:
        """Add a policy to the live run, and give it.

        Args:
            policy_id: Its id, which no other has.
            policy: As for `WorkerSet.add_policy`.
            **options: Those of `WorkerSet.add_policy`.
        """
        return self.workers.add_policy(policy_id, policy, **options)

    def remove_policy(self, policy_id: str, **options: Any) -> None:
        """Remove a policy from the live run, and its steps from the plan's buffers.

        Args:
            policy_id: Which one.
            **options: Those of `WorkerSet.remove_policy`.
        """
        policy = self.get_policy(policy_id)
        self.workers.remove_policy(policy_id, **options)
        self._players.pop(policy, None)
        self.plan.metrics.info.get("learner", {}).pop(policy_id, None)
        for buffer in self._buffers():
            if hasattr(buffer, "remove_policy"):
                buffer.remove_policy(policy_id)

    # Checkpoints

    def save(self, directory: Directory) -> Path:
        """Write a checkpoint, and give its folder. It holds no code.

        Args:
            directory: Where. A checkpoint that is there is replaced, all at once.
        """
        left_out = [buffer for buffer in self._buffers() if not buffer.store_in_checkpoints]
        if left_out and not self._told_of_buffers:
            self._told_of_buffers = True
            message = (
                "Checkpoints leave out the replay buffer, so a resumed run warms it up again. "
                "Set store_buffer_in_checkpoints=True to keep it."
            )
            warnings.warn(message, FlowWarning, stacklevel=2)
        state = {
            "plan": plan_state(self.plan.node),
            "algorithm": algorithm_state(self),
        }
        return write_checkpoint(directory, state)

    def restore(self, directory: Directory) -> None:
        """Go back to a checkpoint, keeping these settings; or raise and stay as it is.

        If it was trained under another default of a setting that shapes the model, and that was
        left open here, the workers, policies and plan are built again with the stored value.

        Args:
            directory: A checkpoint, or a run folder for its latest.
        """
        saved = read_algorithm(directory)
        saved.require_class(type(self))
        settings = to_rebuild_with(self._given, self.workers, saved.algorithm["policies"])
        if settings is None:
            return self._restore(saved)
        dropped = dict(vars(self))
        try:
            self._build(dict(settings))
            self._restore(saved)
        except BaseException:
            dropped, self.__dict__ = vars(self), dropped
            raise
        finally:
            if dropped["_subplan"] is not self._subplan:
                dropped["plan"].close()
                dropped["_subplan"].stop()

    @classmethod
    def load(cls, directory: Directory, **overrides: Any) -> "Algorithm":
        """As `flowrl.load`, which a subclass of your own needs in its place.

        Args:
            directory: A checkpoint, or a run folder for its latest.
            **overrides: Laid over its settings. They must bring whatever it was given as code.
        """
        saved = read_algorithm(directory)
        algorithm_class = saved.class_for(cls)
        policy = overrides.get("policy") or algorithm_class.policy_class
        overrides = _merged(overrides.pop("config", None), overrides)
        config_class = algorithm_class._config_class_for(policy)
        env = overrides.get("env") or saved.algorithm["arguments"]["env"]
        overrides = translate(overrides, config_class, env)
        if not isinstance(policy, Mapping):  # Its settings were stored among the others.
            overrides = _merged(overrides.pop("policy_config", None), overrides)
        arguments = saved.arguments(overrides)
        if "clip_separately" in config_class.names():
            arguments.setdefault("clip_separately", False)  # As version 1 trained.
        algorithm = algorithm_class._to_load_into(arguments.pop("env"), arguments)
        try:
            if "policies_to_train" in overrides:
                saved.train_only(overrides["policies_to_train"])
            saved.forget_configured(overrides)
            algorithm._restore(saved)
            if mapping := overrides.get("policy_mapping_fn"):  # It may name policies added later.
                algorithm.workers.set_policy_mapping_fn(mapping)
                vars(algorithm.config)["policy_mapping_fn"] = mapping
        except BaseException:
            algorithm.stop()
            raise
        return algorithm

    @classmethod
    def _to_load_into(cls, env: Any, arguments: dict[str, Any]) -> Self:
        return cls(env, **arguments)

    def _restore(self, saved: Checkpoint) -> None:
        saved.require_masks_of(self.workers.spec.env)
        if is_other := not saved.is_of_env(self.workers.spec.env, self.workers.env_signature):
            saved.forget_env()
        with uninterrupted():
            load_plan_state(self.plan.node, saved.plan)
            self.load_progress_state(saved.algorithm)
            if is_other:
                self.plan.metrics.info.pop("custom_metrics", None)

    def progress_state(self) -> dict[str, Any]:
        """How far it has come, beside its plan's state. A plan that holds it saves this too."""
        return {
            "last_result": without_code(self.last_result, {}),
            "unfinished": [without_code(result, {}) for result in self._unfinished],
            "run_id": self.run_id,
            "env_changed_at": self.env_changed_at,
            "configured": self._settings.configured,
        }

    def load_progress_state(self, state: dict[str, Any]) -> None:
        self.last_result = state["last_result"]
        self.run_id = state["run_id"]
        self.env_changed_at = state.get("env_changed_at")
        self._settings.restore(state.get("configured", {}))
        self._unfinished = state["unfinished"]
        self._players.clear()

    # Life cycle

    def stop(self) -> None:
        """End every thread and process. The policies can still be asked for actions."""
        try:
            self.plan.close()
        finally:
            self._subplan.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.workers.describe()})"


describe_settings(Algorithm)


def _stop_resources(workers: WorkerSet, buffers: list[Any]) -> None:
    with contextlib.ExitStack() as stack:
        stack.callback(workers.stop)
        for buffer in buffers:
            if isinstance(buffer, ReplayActor):
                stack.callback(buffer.stop)


def _merged(config: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(config, Mapping | Settings | None):
        raise ConfigError(f"Settings must be given as a dict, not as {config!r}.")
    return overlay(config.to_dict() if isinstance(config, Settings) else config or {}, settings)
