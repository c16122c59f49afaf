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
    searches: ClassVar[bool] = False  # A search reads masks from observations alone.

    num_workers: NumWorkers = 0
    num_envs_per_worker: Annotated[Count, Field(le=MAX_ENVS_PER_WORKER)] = 1
    rollout_fragment_length: Count = 200
    batch_mode: BatchMode = "truncate_episodes"
    seed: Whole | None = None
    env_config: dict[str, Any] = Field(default={})
    env_wrappers: list[Any] = Field(default=[])  # Innermost first.
    env_imports: list[str] = Field(default=[])  # Modules to import for the ids that they register.
    action_mask_in_info: bool | None = None  # None asks the env.
    callbacks: Any = None
    info_columns: list[str] = Field(default=[])  # Keys of each step's info to keep as columns.
    env_state: StateSource = False  # Adds the columns env_state and new_env_state.
    obs_agent_id: bool = False  # Each agent observes its own id too.

    policy_mapping_fn: Callable[..., Any] | None = None
    policies_to_train: list[str] | None = None

    backend: BackendName = "multiprocess"
    resources_per_worker: dict[str, NonNegative] | None = None
    num_learners: Annotated[Count, Field(le=64)] = 1
    learner_threads: Count | Literal["auto"] = "auto"  # For torch in the driver.

    max_worker_restarts: Whole = 3
    sample_timeout_s: Positive | None = None
    restart_failed_envs: bool = False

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
            env_state=self.env_state,
            warns_of_masks=self.action_mask_in_info is None,
        )

    def fragment_length(self, num_envs: int) -> int:
        """The steps that each of a worker's `num_envs` envs adds to a fragment."""
        return self.rollout_fragment_length

    @field_validator("env_wrappers", "env_imports", "info_columns", mode="before")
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
