"""The settings of a `WorkerSet`."""

import warnings
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from flowrl.data.batch import STANDARD_COLUMNS
from flowrl.envs.global_state import StateSource
from flowrl.envs.maker import EnvMaker, NoEnv
from flowrl.errors import FlowWarning
from flowrl.runtime.backends import BackendName
from flowrl.runtime.seeds import fresh_seed
from flowrl.settings import Count, NonNegative, Positive, Settings, Whole
from flowrl.workers.messages import WorkerSpec

MAX_WORKERS = 1024
MAX_ENVS_PER_WORKER = 65_536

NumWorkers = Annotated[Whole, Field(le=MAX_WORKERS)]
BatchMode = Literal["truncate_episodes", "complete_episodes"]


class WorkerConfig(Settings):
    """The settings of sampling: envs, workers, and what they keep of each step."""

    searches: ClassVar[bool] = False  # A search reads masks from observations alone.

    num_workers: NumWorkers = 0
    """Remote workers that sample. With 0, the driver samples."""
    num_envs_per_worker: Annotated[Count, Field(le=MAX_ENVS_PER_WORKER)] = 1
    """Envs that each worker steps together, with one forward pass. A vector env keeps its size."""
    rollout_fragment_length: Count = 200
    """Steps from each env in one fragment."""
    batch_mode: BatchMode = "truncate_episodes"
    """Whether episodes may go on in the next fragment, or fragments hold only whole episodes
    and so may be longer."""
    seed: Whole | None = None
    """Seeds the envs, weights, exploration and replay. None draws one, kept in `workers.seed`.
    Asynchronous plans also depend on timing."""
    env_config: dict[str, Any] = Field(default={})
    """The arguments that the env is made with."""
    env_wrappers: list[Any] = Field(default=[])
    """Wrappers around each env, innermost first."""
    env_imports: list[str] = Field(default=[])
    """Modules to import, for the env ids that they register."""
    action_mask_in_info: bool | None = None
    """Whether the policy obeys an `action_mask` in the env's info. None finds out from the env."""
    callbacks: Any = None
    """Hooks into episodes and results: a `Callbacks` subclass, an instance, or a dict of
    functions by the hooks' names."""
    info_columns: list[str] = Field(default=[])
    """Keys of each step's info to keep as float32 columns: numbers, bools or arrays of one shape.
    A step without the key gives 0. A reset's info does not count, and an Atari id's last is lost.
    A key that has not come after a worker's first episode, or 1,000 steps, earns a warning."""
    info_metrics: list[str] = Field(default=[])
    """Keys of the info of each episode's last step to report in `custom_metrics`, as `KEY_mean`,
    `KEY_min` and `KEY_max` over the episodes that have them. Each value is one number or bool."""
    env_state: StateSource = False
    """Adds the columns `env_state` and `new_env_state`, for a critic that sees more than the actor.
    True reads the env's `state()`, "observations" joins those of all agents, and "auto" takes the
    first of these that the env has."""
    obs_agent_id: bool = False
    """Adds each agent's place in `possible_agents` to its observation, one-hot."""

    policy_mapping_fn: Callable[..., Any] | None = None
    """Gives the id of the policy that plays an agent, from any of `agent_id`, `episode` and
    `worker`. With None, an agent plays the policy of its own name, or else the only one."""
    policies_to_train: list[str] | None = None
    """The ids of the policies that learn. None is all that can."""

    backend: BackendName = "multiprocess"
    """Where remote workers run: in local processes, on a Ray cluster, or "inline" in the driver,
    for breakpoints and tests."""
    resources_per_worker: dict[str, NonNegative] | None = None
    """What each worker reserves on Ray, such as `{"CPU": 2, "GPU": 0.25}`. None is one CPU."""
    num_learners: Annotated[Count, Field(le=64)] = 1
    """Data-parallel learners that share each minibatch, the driver included."""
    learner_threads: Count | Literal["auto"] = "auto"
    """The threads that torch uses in the driver. "auto" is one, or up to 8 free cores for a model
    of 500,000 weights or more."""

    max_worker_restarts: Whole = 3
    """How often in a row a dead worker is replaced, with no fragment between, before the run
    fails."""
    sample_timeout_s: Positive | None = None
    """Seconds that a remote worker may take over a fragment before it is replaced. None is no
    limit."""
    restart_failed_envs: bool = False
    """Whether an env that raises is made anew, in place of ending the run. Its open episode is
    not reported, and the fifth failure in a row is raised."""

    def worker_spec(self, env: Any) -> WorkerSpec:
        masks = self.action_mask_in_info
        if masks is None and self.searches:
            masks = False
        options = self.env_config, self.env_wrappers, self.env_imports, masks, self.searches
        return WorkerSpec(
            env if isinstance(env, NoEnv) else EnvMaker(env, *options),
            fresh_seed() if self.seed is None else self.seed,
            self.num_workers,
            self.num_envs_per_worker,
            self.batch_mode,
            self.restart_failed_envs,
            self.callbacks,
            info_columns=tuple(dict.fromkeys(self.info_columns)),
            info_metrics=tuple(dict.fromkeys(self.info_metrics)),
            env_state=self.env_state,
            warns_of_masks=self.action_mask_in_info is None,
        )

    def fragment_length(self, num_envs: int) -> int:
        """The steps that each of a worker's `num_envs` envs adds to a fragment."""
        return self.rollout_fragment_length

    @field_validator("env_wrappers", "env_imports", "info_columns", "info_metrics", mode="before")
    @classmethod
    def _none_is_empty(cls, entries: Any) -> Any:
        return [] if entries is None else entries

    @field_validator("env_state", mode="wrap")
    @classmethod
    def _is_a_source(cls, source: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            source = validate(source)
        except ValidationError:
            raise ValueError("should be True, False, 'auto' or 'observations'") from None
        if not source and cls.model_fields["env_state"].default:
            raise ValueError("cannot be False, as this algorithm learns from the global state")
        return source

    @field_validator("info_columns")
    @classmethod
    def _overwrites_nothing(cls, names: list[str]) -> list[str]:
        for name in STANDARD_COLUMNS.intersection(names):
            raise ValueError(
                f"info_columns has {name!r}, which would overwrite the standard column of that "
                "name. Give the value another key in the env's info."
            )
        return names

    @model_validator(mode="after")
    def _can_time_out(self) -> Self:
        if self.sample_timeout_s and (not self.num_workers or self.backend == "inline"):
            message = (
                "sample_timeout_s has no effect here, as the driver cannot replace itself. It "
                "needs num_workers of 1 or more, on a backend other than 'inline'."
            )
            warnings.warn(message, FlowWarning, stacklevel=2)
        return self
