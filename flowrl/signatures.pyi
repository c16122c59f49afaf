"""The algorithms with their settings as keywords. tools/write_signatures.py writes this file."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, overload

import torch
from gymnasium import Space

from flowrl.algorithms import a2c
from flowrl.algorithms import alphazero
from flowrl.algorithms import apex
from flowrl.algorithms import appo
from flowrl.algorithms import cql
from flowrl.algorithms import dqn
from flowrl.algorithms import impala
from flowrl.algorithms import iql
from flowrl.algorithms import mappo
from flowrl.algorithms import marwil
from flowrl.algorithms import ppo
from flowrl.algorithms import pqn
from flowrl.algorithms import qmix
from flowrl.algorithms import sac
from flowrl.algorithms import simple_q
from flowrl.algorithms import td3
from flowrl.algorithms import tqc
from flowrl.settings import Settings

_Section: TypeAlias = Mapping[str, Any] | Settings | None
_Schedule: TypeAlias = float | Sequence[Sequence[float]]

class PPO(ppo.PPO):
    """On-policy, for any space: several clipped passes over each fresh batch."""

    config: ppo.PPO.Config
    @overload
    def __init__(
        self,
        env: Any = None,
        config: _Section = None,
        *,
        execution_plan: Callable[..., Any] | None = None,
        policy_config: _Section = None,
        num_sgd_iter: int = 10,
        sgd_minibatch_size: int = 128,
        reward_scaling: bool = False,
        lr: _Schedule = 0.0003,
        adam_epsilon: float = 1e-05,
        grad_clip: float | None = 0.5,
        lambda_: float = 0.95,
        clip_param: _Schedule = 0.2,
        vf_loss_coeff: float = 0.5,
        value_clip: float | None = None,
        entropy_coeff: _Schedule = 0.0,
        kl_coeff: float = 0.0,
        kl_target: float = 0.01,
        early_stop_kl: float | None = None,
        clip_separately: bool = True,
        gamma: float = 0.99,
        lr_schedule: Sequence[Sequence[float]] | None = None,
        optimizer: str | Callable[..., Any] = 'adam',
        optimizer_config: _Section = ...,
        model: _Section = ...,
        observation_filter: Literal['NoFilter', 'MeanStdFilter'] = 'NoFilter',
        device: str | torch.device = 'cpu',
        compile: bool | None = None,
        rollout_fragment_length: int | Literal['auto'] = 'auto',
        train_batch_size: int = 2048,
        policies: _Section | Sequence[str] | None = None,
        evaluation_interval: int | None = None,
        evaluation_duration: int = 10,
        evaluation_config: _Section = ...,
        store_buffer_in_checkpoints: bool = False,
        num_workers: int = 0,
        num_envs_per_worker: int = 1,
        batch_mode: Literal['truncate_episodes', 'complete_episodes'] = 'truncate_episodes',
        seed: int | None = None,
        env_config: _Section = ...,
        env_wrappers: Sequence[Any] = ...,
        env_imports: Sequence[str] = ...,
        action_mask_in_info: bool | None = None,
        callbacks: Any = None,
        info_columns: Sequence[str] = ...,
        info_metrics: Sequence[str] = ...,
        env_state: bool | Literal['auto', 'observations'] = False,
        obs_agent_id: bool = False,
        policy_mapping_fn: Callable[..., Any] | None = None,
        policies_to_train: Sequence[str] | None = None,
        backend: Literal['multiprocess', 'inline', 'ray'] = 'multiprocess',
        resources_per_worker: _Section | None = None,
        num_learners: int = 1,
        learner_threads: int | Literal['auto'] = 'auto',
        max_worker_restarts: int = 3,
        sample_timeout_s: float | None = None,
        restart_failed_envs: bool = False,
        min_time_s_per_reporting: float = 0.0,
        min_sample_timesteps_per_reporting: int = 0,
        metrics_num_episodes_for_smoothing: int = 100,
        metrics_episode_collection_timeout_s: float = 0.0,
    ) -> None:
        """Args:
            num_sgd_iter: Epochs: passes over each training batch.
            sgd_minibatch_size: The most rows in a minibatch; a pass is cut into near-equal parts. 0 is the whole batch.
            reward_scaling: Whether to train on rewards divided by the running standard deviation of the return.
            lr: The learning rate. A schedule given here becomes `lr_schedule`.
            adam_epsilon: The ε in the denominator of Adam and AdamW.
            grad_clip: The largest global norm that a gradient may have. None does not clip.
            lambda_: The λ of GAE or V-trace: 0 bootstraps after one step, 1 only where a trajectory is cut.
            clip_param: How far the probability ratio may move from 1.
            vf_loss_coeff: The weight of the value loss.
            value_clip: How far a value may move from its old prediction, in reward units. None is no limit.
            entropy_coeff: The weight of the entropy bonus.
            kl_coeff: The initial weight of the adaptive KL penalty. 0 leaves the penalty out.
            kl_target: The KL aimed at. The weight grows by 50% above twice this, and halves below half.
            early_stop_kl: Training on a batch stops at the first minibatch with a larger KL. None never stops.
            clip_separately: Whether a critic that shares no parameter with the actor has `grad_clip` to itself, so that large rewards do not starve the actor.
            gamma: The discount factor.
            lr_schedule: `[[env steps sampled, lr], ...]`, linear between points and flat beyond them. It replaces `lr`; None keeps `lr` constant.
            optimizer: The name of an optimizer in `torch.optim`, such as "adamw" or "rmsprop", or its class.
            optimizer_config: Further keyword arguments for the optimizer, such as `weight_decay`.
            model: The networks' architecture.
            observation_filter: "MeanStdFilter" normalises observations by their running mean and standard deviation.
            device: Where the learner runs: "cpu", "cuda", "cuda:N", "mps", or "auto" for a GPU if there is one.
            compile: When a loss takes the fast path: None after a few updates, True at once, False never.
            rollout_fragment_length: Steps from each env in a fragment. "auto" makes one round of fragments fill a train batch.
            train_batch_size: Env steps in a training batch.
            policies: Several policies: a list of ids, or a dict from id to settings, a class or a `PolicySpec`. None is one policy for all agents.
            evaluation_interval: Training iterations between evaluations, which add `evaluation` to a result. None is never.
            evaluation_duration: Episodes in each of those evaluations.
            evaluation_config: Overrides while evaluating, such as `explore`, `env_config` or `max_episode_steps`.
            store_buffer_in_checkpoints: Whether checkpoints hold the contents of replay buffers too.
            num_workers: Remote workers that sample. With 0, the driver samples.
            num_envs_per_worker: Envs that each worker steps together, with one forward pass. A vector env keeps its size.
            batch_mode: Whether episodes may go on in the next fragment, or fragments hold only whole episodes and so may be longer.
            seed: Seeds the envs, weights, exploration and replay. None draws one, kept in `workers.seed`. Asynchronous plans also depend on timing.
            env_config: The arguments that the env is made with.
            env_wrappers: Wrappers around each env, innermost first.
            env_imports: Modules to import, for the env ids that they register.
            action_mask_in_info: Whether the policy obeys an `action_mask` in the env's info. None finds out from the env.
            callbacks: Hooks into episodes and results: a `Callbacks` subclass, an instance, or a dict of functions by the hooks' names.
            info_columns: Keys of each step's info to keep as float32 columns: numbers, bools or arrays of one shape. A step without the key gives 0. A reset's info does not count, and an Atari id's last is lost. A key that has not come after a worker's first episode, or 1,000 steps, earns a warning.
            info_metrics: Keys of the info of each episode's last step to report in `custom_metrics`, as `KEY_mean`, `KEY_min` and `KEY_max` over the episodes that have them. Each value is one number or bool.
            env_state: Adds the columns `env_state` and `new_env_state`, for a critic that sees more than the actor. True reads the env's `state()`, "observations" joins those of all agents, and "auto" takes the first of these that the env has.
            obs_agent_id: Adds each agent's place in `possible_agents` to its observation, one-hot.
            policy_mapping_fn: Gives the id of the policy that plays an agent, from any of `agent_id`, `episode` and `worker`. With None, an agent plays the policy of its own name, or else the only one.
            policies_to_train: The ids of the policies that learn. None is all that can.
            backend: Where remote workers run: in local processes, on a Ray cluster, or "inline" in the driver, for breakpoints and tests.
            resources_per_worker: What each worker reserves on Ray, such as `{"CPU": 2, "GPU": 0.25}`. None is one CPU.
            num_learners: Data-parallel learners that share each minibatch, the driver included.
            learner_threads: The threads that torch uses in the driver. "auto" is one, or up to 8 free cores for a model of 500,000 weights or more.
            max_worker_restarts: How often in a row a dead worker is replaced, with no fragment between, before the run fails.
            sample_timeout_s: Seconds that a remote worker may take over a fragment before it is replaced. None is no limit.
            restart_failed_envs: Whether an env that raises is made anew, in place of ending the run. Its open episode is not reported, and the fifth failure in a row is raised.
            min_time_s_per_reporting: The fewest seconds of training between results.
            min_sample_timesteps_per_reporting: The fewest env steps between results; where none are sampled, rows trained on.
            metrics_num_episodes_for_smoothing: The fewest episodes behind `episode_reward_mean` and the other episode figures. Earlier episodes fill up an iteration that finished fewer.
            metrics_episode_collection_timeout_s: Seconds that a result waits for the episodes in fragments that are still being sampled.
        """
    @overload
    def __init__(self, env: Any = None, config: _Section = None, *, policy: Any, **settings: Any) -> None:
        """With a policy of your own, which may bring further settings."""

class A2C(a2c.A2C):
    """On-policy, for any space: one gradient step on each fresh batch."""

    config: a2c.A2C.Config
    @overload
    def __init__(
        self,
        env: Any = None,
        config: _Section = None,
        *,
        execution_plan: Callable[..., Any] | None = None,
        policy_config: _Section = None,
        train_batch_size: int = 200,
        microbatch_size: int | None = None,
        reward_scaling: bool = False,
        min_sample_timesteps_per_reporting: int = 1000,
        lr: _Schedule = 0.0007,
        grad_clip: float | None = 40.0,
        vf_loss_coeff: float = 0.5,
        entropy_coeff: _Schedule = 0.01,
        lambda_: float = 1.0,
        clip_separately: bool = True,
        gamma: float = 0.99,
        lr_schedule: Sequence[Sequence[float]] | None = None,
        optimizer: str | Callable[..., Any] = 'adam',
        optimizer_config: _Section = ...,
        adam_epsilon: float = 1e-08,
        model: _Section = ...,
        observation_filter: Literal['NoFilter', 'MeanStdFilter'] = 'NoFilter',
        device: str | torch.device = 'cpu',
        compile: bool | None = None,
        rollout_fragment_length: int | Literal['auto'] = 'auto',
        policies: _Section | Sequence[str] | None = None,
        evaluation_interval: int | None = None,
        evaluation_duration: int = 10,
        evaluation_config: _Section = ...,
        store_buffer_in_checkpoints: bool = False,
        num_workers: int = 0,
        num_envs_per_worker: int = 1,
        batch_mode: Literal['truncate_episodes', 'complete_episodes'] = 'truncate_episodes',
        seed: int | None = None,
        env_config: _Section = ...,
        env_wrappers: Sequence[Any] = ...,
        env_imports: Sequence[str] = ...,
        action_mask_in_info: bool | None = None,
        callbacks: Any = None,
        info_columns: Sequence[str] = ...,
        info_metrics: Sequence[str] = ...,
        env_state: bool | Literal['auto', 'observations'] = False,
        obs_agent_id: bool = False,
        policy_mapping_fn: Callable[..., Any] | None = None,
        policies_to_train: Sequence[str] | None = None,
        backend: Literal['multiprocess', 'inline', 'ray'] = 'multiprocess',
        resources_per_worker: _Section | None = None,
        num_learners: int = 1,
        learner_threads: int | Literal['auto'] = 'auto',
        max_worker_restarts: int = 3,
        sample_timeout_s: float | None = None,
        restart_failed_envs: bool = False,
        min_time_s_per_reporting: float = 0.0,
        metrics_num_episodes_for_smoothing: int = 100,
        metrics_episode_collection_timeout_s: float = 0.0,
    ) -> None:
        """Args:
            train_batch_size: Env steps in a training batch.
            microbatch_size: Env steps per gradient, averaged over a batch to save memory. None is the whole batch.
            reward_scaling: Whether rewards are divided by the running standard deviation of the return.
            min_sample_timesteps_per_reporting: The fewest env steps between results; where none are sampled, rows trained on.
            lr: The learning rate. A schedule given here becomes `lr_schedule`.
            grad_clip: The largest global norm that a gradient may have. None does not clip.
            vf_loss_coeff: The weight of the value loss.
            entropy_coeff: The weight of the entropy bonus.
            lambda_: The λ of GAE or V-trace: 0 bootstraps after one step, 1 only where a trajectory is cut.
            clip_separately: Whether a critic that shares no parameter with the actor has `grad_clip` to itself, so that large rewards do not starve the actor.
            gamma: The discount factor.
            lr_schedule: `[[env steps sampled, lr], ...]`, linear between points and flat beyond them. It replaces `lr`; None keeps `lr` constant.
            optimizer: The name of an optimizer in `torch.optim`, such as "adamw" or "rmsprop", or its class.
            optimizer_config: Further keyword arguments for the optimizer, such as `weight_decay`.
            adam_epsilon: The ε in the denominator of Adam and AdamW.
            model: The networks' architecture.
            observation_filter: "MeanStdFilter" normalises observations by their running mean and standard deviation.
            device: Where the learner runs: "cpu", "cuda", "cuda:N", "mps", or "auto" for a GPU if there is one.
            compile: When a loss takes the fast path: None after a few updates, True at once, False never.
            rollout_fragment_length: Steps from each env in a fragment. "auto" makes one round of fragments fill a train batch.
            policies: Several policies: a list of ids, or a dict from id to settings, a class or a `PolicySpec`. None is one policy for all agents.
            evaluation_interval: Training iterations between evaluations, which add `evaluation` to a result. None is never.
            evaluation_duration: Episodes in each of those evaluations.
            evaluation_config: Overrides while evaluating, such as `explore`, `env_config` or `max_episode_steps`.
            store_buffer_in_checkpoints: Whether checkpoints hold the contents of replay buffers too.
            num_workers: Remote workers that sample. With 0, the driver samples.
            num_envs_per_worker: Envs that each worker steps together, with one forward pass. A vector env keeps its size.
            batch_mode: Whether episodes may go on in the next fragment, or fragments hold only whole episodes and so may be longer.
            seed: Seeds the envs, weights, exploration and replay. None draws one, kept in `workers.seed`. Asynchronous plans also depend on timing.
            env_config: The arguments that the env is made with.
            env_wrappers: Wrappers around each env, innermost first.
            env_imports: Modules to import, for the env ids that they register.
            action_mask_in_info: Whether the policy obeys an `action_mask` in the env's info. None finds out from the env.
            callbacks: Hooks into episodes and results: a `Callbacks` subclass, an instance, or a dict of functions by the hooks' names.
            info_columns: Keys of each step's info to keep as float32 columns: numbers, bools or arrays of one shape. A step without the key gives 0. A reset's info does not count, and an Atari id's last is lost. A key that has not come after a worker's first episode, or 1,000 steps, earns a warning.
            info_metrics: Keys of the info of each episode's last step to report in `custom_metrics`, as `KEY_mean`, `KEY_min` and `KEY_max` over the episodes that have them. Each value is one number or bool.
            env_state: Adds the columns `env_state` and `new_env_state`, for a critic that sees more than the actor. True reads the env's `state()`, "observations" joins those of all agents, and "auto" takes the first of these that the env has.
            obs_agent_id: Adds each agent's place in `possible_agents` to its observation, one-hot.
            policy_mapping_fn: Gives the id of the policy that plays an agent, from any of `agent_id`, `episode` and `worker`. With None, an agent plays the policy of its own name, or else the only one.
            policies_to_train: The ids of the policies that learn. None is all that can.
            backend: Where remote workers run: in local processes, on a Ray cluster, or "inline" in the driver, for breakpoints and tests.
            resources_per_worker: What each worker reserves on Ray, such as `{"CPU": 2, "GPU": 0.25}`. None is one CPU.
            num_learners: Data-parallel learners that share each minibatch, the driver included.
            learner_threads: The threads that torch uses in the driver. "auto" is one, or up to 8 free cores for a model of 500,000 weights or more.
            max_worker_restarts: How often in a row a dead worker is replaced, with no fragment between, before the run fails.
            sample_timeout_s: Seconds that a remote worker may take over a fragment before it is replaced. None is no limit.
            restart_failed_envs: Whether an env that raises is made anew, in place of ending the run. Its open episode is not reported, and the fifth failure in a row is raised.
            min_time_s_per_reporting: The fewest seconds of training between results.
            metrics_num_episodes_for_smoothing: The fewest episodes behind `episode_reward_mean` and the other episode figures. Earlier episodes fill up an iteration that finished fewer.
            metrics_episode_collection_timeout_s: Seconds that a result waits for the episodes in fragments that are still being sampled.
        """
    @overload
    def __init__(self, env: Any = None, config: _Section = None, *, policy: Any, **settings: Any) -> None:
        """With a policy of your own, which may bring further settings."""

class A3C(a2c.A3C):
    """A2C with the gradients computed on the workers, and applied as they come."""

    config: a2c.A3C.Config
    @overload
    def __init__(
        self,
        env: Any = None,
        config: _Section = None,
        *,
        execution_plan: Callable[..., Any] | None = None,
        policy_config: _Section = None,
        num_workers: int = 2,
        train_batch_size: int = 1,
        rollout_fragment_length: int | Literal['auto'] = 20,
        min_sample_timesteps_per_reporting: int = 1000,
        lr: _Schedule = 0.0007,
        grad_clip: float | None = 40.0,
        vf_loss_coeff: float = 0.5,
        entropy_coeff: _Schedule = 0.01,
        lambda_: float = 1.0,
        clip_separately: bool = True,
        gamma: float = 0.99,
        lr_schedule: Sequence[Sequence[float]] | None = None,
        optimizer: str | Callable[..., Any] = 'adam',
        optimizer_config: _Section = ...,
        adam_epsilon: float = 1e-08,
        model: _Section = ...,
        observation_filter: Literal['NoFilter', 'MeanStdFilter'] = 'NoFilter',
        device: str | torch.device = 'cpu',
        compile: bool | None = None,
        policies: _Section | Sequence[str] | None = None,
        evaluation_interval: int | None = None,
        evaluation_duration: int = 10,
        evaluation_config: _Section = ...,
        store_buffer_in_checkpoints: bool = False,
        num_envs_per_worker: int = 1,
        batch_mode: Literal['truncate_episodes', 'complete_episodes'] = 'truncate_episodes',
        seed: int | None = None,
        env_config: _Section = ...,
        env_wrappers: Sequence[Any] = ...,
        env_imports: Sequence[str] = ...,
        action_mask_in_info: bool | None = None,
        callbacks: Any = None,
        info_columns: Sequence[str] = ...,
        info_metrics: Sequence[str] = ...,
        env_state: bool | Literal['auto', 'observations'] = False,
        obs_agent_id: bool = False,
        policy_mapping_fn: Callable[..., Any] | None = None,
        policies_to_train: Sequence[str] | None = None,
        backend: Literal['multiprocess', 'inline', 'ray'] = 'multiprocess',
        resources_per_worker: _Section | None = None,
        num_learners: int = 1,
        learner_threads: int | Literal['auto'] = 'auto',
        max_worker_restarts: int = 3,
        sample_timeout_s: float | None = None,
        restart_failed_envs: bool = False,
        min_time_s_per_reporting: float = 0.0,
        metrics_num_episodes_for_smoothing: int = 100,
        metrics_episode_collection_timeout_s: float = 0.0,
    ) -> None:
        """Args:
            num_workers: Remote workers that sample. With 0, the driver samples.
            train_batch_size: The fewest env steps behind a worker's gradient. 1 means one fragment.
            rollout_fragment_length: Steps from each env in a fragment. "auto" makes one round of fragments fill a train batch.
            min_sample_timesteps_per_reporting: The fewest env steps between results; where none are sampled, rows trained on.
            lr: The learning rate. A schedule given here becomes `lr_schedule`.
            grad_clip: The largest global norm that a gradient may have. None does not clip.
            vf_loss_coeff: The weight of the value loss.
            entropy_coeff: The weight of the entropy bonus.
            lambda_: The λ of GAE or V-trace: 0 bootstraps after one step, 1 only where a trajectory is cut.
            clip_separately: Whether a critic that shares no parameter with the actor has `grad_clip` to itself, so that large rewards do not starve the actor.
            gamma: The discount factor.
            lr_schedule: `[[env steps sampled, lr], ...]`, linear between points and flat beyond them. It replaces `lr`; None keeps `lr` constant.
            optimizer: The name of an optimizer in `torch.optim`, such as "adamw" or "rmsprop", or its class.
            optimizer_config: Further keyword arguments for the optimizer, such as `weight_decay`.
            adam_epsilon: The ε in the denominator of Adam and AdamW.
            model: The networks' architecture.
            observation_filter: "MeanStdFilter" normalises observations by their running mean and standard deviation.
            device: Where the learner runs: "cpu", "cuda", "cuda:N", "mps", or "auto" for a GPU if there is one.
            compile: When a loss takes the fast path: None after a few updates, True at once, False never.
            policies: Several policies: a list of ids, or a dict from id to settings, a class or a `PolicySpec`. None is one policy for all agents.
            evaluation_interval: Training iterations between evaluations, which add `evaluation` to a result. None is never.
            evaluation_duration: Episodes in each of those evaluations.
            evaluation_config: Overrides while evaluating, such as `explore`, `env_config` or `max_episode_steps`.
            store_buffer_in_checkpoints: Whether checkpoints hold the contents of replay buffers too.
            num_envs_per_worker: Envs that each worker steps together, with one forward pass. A vector env keeps its size.
            batch_mode: Whether episodes may go on in the next fragment, or fragments hold only whole episodes and so may be longer.
            seed: Seeds the envs, weights, exploration and replay. None draws one, kept in `workers.seed`. Asynchronous plans also depend on timing.
            env_config: The arguments that the env is made with.
            env_wrappers: Wrappers around each env, innermost first.
            env_imports: Modules to import, for the env ids that they register.
            action_mask_in_info: Whether the policy obeys an `action_mask` in the env's info. None finds out from the env.
            callbacks: Hooks into episodes and results: a `Callbacks` subclass, an instance, or a dict of functions by the hooks' names.
            info_columns: Keys of each step's info to keep as float32 columns: numbers, bools or arrays of one shape. A step without the key gives 0. A reset's info does not count, and an Atari id's last is lost. A key that has not come after a worker's first episode, or 1,000 steps, earns a warning.
            info_metrics: Keys of the info of each episode's last step to report in `custom_metrics`, as `KEY_mean`, `KEY_min` and `KEY_max` over the episodes that have them. Each value is one number or bool.
            env_state: Adds the columns `env_state` and `new_env_state`, for a critic that sees more than the actor. True reads the env's `state()`, "observations" joins those of all agents, and "auto" takes the first of these that the env has.
            obs_agent_id: Adds each agent's place in `possible_agents` to its observation, one-hot.
            policy_mapping_fn: Gives the id of the policy that plays an agent, from any of `agent_id`, `episode` and `worker`. With None, an agent plays the policy of its own name, or else the only one.
            policies_to_train: The ids of the policies that learn. None is all that can.
            backend: Where remote workers run: in local processes, on a Ray cluster, or "inline" in the driver, for breakpoints and tests.
            resources_per_worker: What each worker reserves on Ray, such as `{"CPU": 2, "GPU": 0.25}`. None is one CPU.
            num_learners: Data-parallel learners that share each minibatch, the driver included.
            learner_threads: The threads that torch uses in the driver. "auto" is one, or up to 8 free cores for a model of 500,000 weights or more.
            max_worker_restarts: How often in a row a dead worker is replaced, with no fragment between, before the run fails.
            sample_timeout_s: Seconds that a remote worker may take over a fragment before it is replaced. None is no limit.
            restart_failed_envs: Whether an env that raises is made anew, in place of ending the run. Its open episode is not reported, and the fifth failure in a row is raised.
            min_time_s_per_reporting: The fewest seconds of training between results.
            metrics_num_episodes_for_smoothing: The fewest episodes behind `episode_reward_mean` and the other episode figures. Earlier episodes fill up an iteration that finished fewer.
            metrics_episode_collection_timeout_s: Seconds that a result waits for the episodes in fragments that are still being sampled.
        """
    @overload
    def __init__(self, env: Any = None, config: _Section = None, *, policy: Any, **settings: Any) -> None:
        """With a policy of your own, which may bring further settings."""

class IMPALA(impala.IMPALA):
    """Asynchronous, for any space: workers run ahead, and V-trace corrects for their lag."""

    config: impala.IMPALA.Config
    @overload
    def __init__(
        self,
        env: Any = None,
        config: _Section = None,
        *,
        execution_plan: Callable[..., Any] | None = None,
        policy_config: _Section = None,
        learner_queue_size: int = 2,
        lr: _Schedule = 0.0005,
        vtrace_clip_rho_threshold: float = 1.0,
        vtrace_clip_pg_rho_threshold: float = 1.0,
        grad_clip: float | None = 40.0,
        vf_loss_coeff: float = 0.5,
        entropy_coeff: _Schedule = 0.01,
        lambda_: float = 1.0,
        clip_separately: bool = True,
        gamma: float = 0.99,
        lr_schedule: Sequence[Sequence[float]] | None = None,
        optimizer: str | Callable[..., Any] = 'adam',
        optimizer_config: _Section = ...,
        adam_epsilon: float = 1e-08,
        model: _Section = ...,
        observation_filter: Literal['NoFilter', 'MeanStdFilter'] = 'NoFilter',
        device: str | torch.device = 'cpu',
        compile: bool | None = None,
        num_workers: int = 2,
        rollout_fragment_length: int | Literal['auto'] = 50,
        train_batch_size: int = 500,
        broadcast_interval: int = 1,
        max_requests_in_flight_per_worker: int = 2,
        replay_proportion: float = 0.0,
        replay_buffer_num_slots: int = 100,
        min_time_s_per_reporting: float = 1.0,
        num_sgd_iter: int = 1,
        sgd_minibatch_size: int = 0,
        policies: _Section | Sequence[str] | None = None,
        evaluation_interval: int | None = None,
        evaluation_duration: int = 10,
        evaluation_config: _Section = ...,
        store_buffer_in_checkpoints: bool = False,
        num_envs_per_worker: int = 1,
        batch_mode: Literal['truncate_episodes', 'complete_episodes'] = 'truncate_episodes',
        seed: int | None = None,
        env_config: _Section = ...,
        env_wrappers: Sequence[Any] = ...,
        env_imports: Sequence[str] = ...,
        action_mask_in_info: bool | None = None,
        callbacks: Any = None,
        info_columns: Sequence[str] = ...,
        info_metrics: Sequence[str] = ...,
        env_state: bool | Literal['auto', 'observations'] = False,
        obs_agent_id: bool = False,
        policy_mapping_fn: Callable[..., Any] | None = None,
        policies_to_train: Sequence[str] | None = None,
        backend: Literal['multiprocess', 'inline', 'ray'] = 'multiprocess',
        resources_per_worker: _Section | None = None,
        num_learners: int = 1,
        learner_threads: int | Literal['auto'] = 'auto',
        max_worker_restarts: int = 3,
        sample_timeout_s: float | None = None,
        restart_failed_envs: bool = False,
        min_sample_timesteps_per_reporting: int = 0,
        metrics_num_episodes_for_smoothing: int = 100,
        metrics_episode_collection_timeout_s: float = 0.0,
    ) -> None:
        """Args:
            learner_queue_size: Batches that may wait for the learner. A full queue holds the workers back.
            lr: The learning rate. A schedule given here becomes `lr_schedule`.
            vtrace_clip_rho_threshold: V-trace's ρ̄: the cap on the importance weights in the value targets.
            vtrace_clip_pg_rho_threshold: The cap on the importance weights in the policy gradient.
            grad_clip: The largest global norm that a gradient may have. None does not clip.
            vf_loss_coeff: The weight of the value loss.
            entropy_coeff: The weight of the entropy bonus.
            lambda_: The λ of GAE or V-trace: 0 bootstraps after one step, 1 only where a trajectory is cut.
            clip_separately: Whether a critic that shares no parameter with the actor has `grad_clip` to itself, so that large rewards do not starve the actor.
            gamma: The discount factor.
            lr_schedule: `[[env steps sampled, lr], ...]`, linear between points and flat beyond them. It replaces `lr`; None keeps `lr` constant.
            optimizer: The name of an optimizer in `torch.optim`, such as "adamw" or "rmsprop", or its class.
            optimizer_config: Further keyword arguments for the optimizer, such as `weight_decay`.
            adam_epsilon: The ε in the denominator of Adam and AdamW.
            model: The networks' architecture.
            observation_filter: "MeanStdFilter" normalises observations by their running mean and standard deviation.
            device: Where the learner runs: "cpu", "cuda", "cuda:N", "mps", or "auto" for a GPU if there is one.
            compile: When a loss takes the fast path: None after a few updates, True at once, False never.
            num_workers: Remote workers that sample. With 0, the driver samples.
            rollout_fragment_length: Steps from each env in a fragment. "auto" makes one round of fragments fill a train batch.
            train_batch_size: Env steps in a training batch.
            broadcast_interval: Batches trained between two broadcasts of the weights to all workers.
            max_requests_in_flight_per_worker: Fragments asked of a worker at once. 1 lowers the policy lag; 2 keeps the worker busy.
            replay_proportion: Old fragments replayed for each new one. 0 turns replay off.
            replay_buffer_num_slots: Fragments kept for that replay.
            min_time_s_per_reporting: The fewest seconds of training between results.
            num_sgd_iter: Epochs: passes over each training batch.
            sgd_minibatch_size: The most rows in a minibatch; a pass is cut into near-equal parts. 0 is the whole batch.
            policies: Several policies: a list of ids, or a dict from id to settings, a class or a `PolicySpec`. None is one policy for all agents.
            evaluation_interval: Training iterations between evaluations, which add `evaluation` to a result. None is never.
            evaluation_duration: Episodes in each of those evaluations.
            evaluation_config: Overrides while evaluating, such as `explore`, `env_config` or `max_episode_steps`.
            store_buffer_in_checkpoints: Whether checkpoints hold the contents of replay buffers too.
            num_envs_per_worker: Envs that each worker steps together, with one forward pass. A vector env keeps its size.
            batch_mode: Whether episodes may go on in the next fragment, or fragments hold only whole episodes and so may be longer.
            seed: Seeds the envs, weights, exploration and replay. None draws one, kept in `workers.seed`. Asynchronous plans also depend on timing.
            env_config: The arguments that the env is made with.
            env_wrappers: Wrappers around each env, innermost first.
            env_imports: Modules to import, for the env ids that they register.
            action_mask_in_info: Whether the policy obeys an `action_mask` in the env's info. None finds out from the env.
            callbacks: Hooks into episodes and results: a `Callbacks` subclass, an instance, or a dict of functions by the hooks' names.
            info_columns: Keys of each step's info to keep as float32 columns: numbers, bools or arrays of one shape. A step without the key gives 0. A reset's info does not count, and an Atari id's last is lost. A key that has not come after a worker's first episode, or 1,000 steps, earns a warning.
            info_metrics: Keys of the info of each episode's last step to report in `custom_metrics`, as `KEY_mean`, `KEY_min` and `KEY_max` over the episodes that have them. Each value is one number or bool.
            env_state: Adds the columns `env_state` and `new_env_state`, for a critic that sees more than the actor. True reads the env's `state()`, "observations" joins those of all agents, and "auto" takes the first of these that the env has.
            obs_agent_id: Adds each agent's place in `possible_agents` to its observation, one-hot.
            policy_mapping_fn: Gives the id of the policy that plays an agent, from any of `agent_id`, `episode` and `worker`. With None, an agent plays the policy of its own name, or else the only one.
            policies_to_train: The ids of the policies that learn. None is all that can.
            backend: Where remote workers run: in local processes, on a Ray cluster, or "inline" in the driver, for breakpoints and tests.
            resources_per_worker: What each worker reserves on Ray, such as `{"CPU": 2, "GPU": 0.25}`. None is one CPU.
            num_learners: Data-parallel learners that share each minibatch, the driver included.
            learner_threads: The threads that torch uses in the driver. "auto" is one, or up to 8 free cores for a model of 500,000 weights or more.
            max_worker_restarts: How often in a row a dead worker is replaced, with no fragment between, before the run fails.
            sample_timeout_s: Seconds that a remote worker may take over a fragment before it is replaced. None is no limit.
            restart_failed_envs: Whether an env that raises is made anew, in place of ending the run. Its open episode is not reported, and the fifth failure in a row is raised.
            min_sample_timesteps_per_reporting: The fewest env steps between results; where none are sampled, rows trained on.
            metrics_num_episodes_for_smoothing: The fewest episodes behind `episode_reward_mean` and the other episode figures. Earlier episodes fill up an iteration that finished fewer.
            metrics_episode_collection_timeout_s: Seconds that a result waits for the episodes in fragments that are still being sampled.
        """
    @overload
    def __init__(self, env: Any = None, config: _Section = None, *, policy: Any, **settings: Any) -> None:
        """With a policy of your own, which may bring further settings."""

class APPO(appo.APPO):
    """IMPALA with PPO's clipping, a target network, and each batch used several times."""

    config: appo.APPO.Config
    @overload
    def __init__(
        self,
        env: Any = None,
        config: _Section = None,
        *,
        execution_plan: Callable[..., Any] | None = None,
        policy_config: _Section = None,
        circular_buffer_num_batches: int = 8,
        circular_buffer_iterations_per_batch: int = 2,
        target_network_update_freq: float = 2,
        clip_param: _Schedule = 0.4,
        target_worker_clipping: float = 2.0,
        tau: float = 1.0,
        use_kl_loss: bool = False,
        kl_coeff: float = 1.0,
        kl_target: float = 0.01,
        lr: _Schedule = 0.0005,
        vtrace_clip_rho_threshold: float = 1.0,
        vtrace_clip_pg_rho_threshold: float = 1.0,
        grad_clip: float | None = 40.0,
        vf_loss_coeff: float = 0.5,
        entropy_coeff: _Schedule = 0.01,
        lambda_: float = 1.0,
        clip_separately: bool = True,
        gamma: float = 0.99,
        lr_schedule: Sequence[Sequence[float]] | None = None,
        optimizer: str | Callable[..., Any] = 'adam',
        optimizer_config: _Section = ...,
        adam_epsilon: float = 1e-08,
        model: _Section = ...,
        observation_filter: Literal['NoFilter', 'MeanStdFilter'] = 'NoFilter',
        device: str | torch.device = 'cpu',
        compile: bool | None = None,
        num_workers: int = 2,
        rollout_fragment_length: int | Literal['auto'] = 50,
        train_batch_size: int = 500,
        broadcast_interval: int = 1,
        max_requests_in_flight_per_worker: int = 2,
        replay_proportion: float = 0.0,
        replay_buffer_num_slots: int = 100,
        min_time_s_per_reporting: float = 1.0,
        num_sgd_iter: int = 1,
        sgd_minibatch_size: int = 0,
        policies: _Section | Sequence[str] | None = None,
        evaluation_interval: int | None = None,
        evaluation_duration: int = 10,
        evaluation_config: _Section = ...,
        store_buffer_in_checkpoints: bool = False,
        num_envs_per_worker: int = 1,
        batch_mode: Literal['truncate_episodes', 'complete_episodes'] = 'truncate_episodes',
        seed: int | None = None,
        env_config: _Section = ...,
        env_wrappers: Sequence[Any] = ...,
        env_imports: Sequence[str] = ...,
        action_mask_in_info: bool | None = None,
        callbacks: Any = None,
        info_columns: Sequence[str] = ...,
        info_metrics: Sequence[str] = ...,
        env_state: bool | Literal['auto', 'observations'] = False,
        obs_agent_id: bool = False,
        policy_mapping_fn: Callable[..., Any] | None = None,
        policies_to_train: Sequence[str] | None = None,
        backend: Literal['multiprocess', 'inline', 'ray'] = 'multiprocess',
        resources_per_worker: _Section | None = None,
        num_learners: int = 1,
        learner_threads: int | Literal['auto'] = 'auto',
        max_worker_restarts: int = 3,
        sample_timeout_s: float | None = None,
        restart_failed_envs: bool = False,
        min_sample_timesteps_per_reporting: int = 0,
        metrics_num_episodes_for_smoothing: int = 100,
        metrics_episode_collection_timeout_s: float = 0.0,
    ) -> None:
        """Args:
            circular_buffer_num_batches: Batches in the circular buffer. A new one evicts the oldest.
            circular_buffer_iterations_per_batch: How many times each batch may be drawn for training.
            target_network_update_freq: Time between target updates, in rounds of every use of every batch in the buffer.
            clip_param: How far the probability ratio may move from 1.
            target_worker_clipping: ρ, which caps the ratio at this many times the ratio to the behaviour policy.
            tau: How far a target update moves the target network toward the model. 1 copies it.
            use_kl_loss: Whether to add an adaptive penalty on the KL divergence from the target network.
            kl_coeff: The initial weight of the KL penalty.
            kl_target: The KL aimed at. The weight grows by 50% above twice this, and halves below half.
            lr: The learning rate. A schedule given here becomes `lr_schedule`.
            vtrace_clip_rho_threshold: V-trace's ρ̄: the cap on the importance weights in the value targets.
            vtrace_clip_pg_rho_threshold: The cap on the importance weights in the policy gradient.
            grad_clip: The largest global norm that a gradient may have. None does not clip.
            vf_loss_coeff: The weight of the value loss.
            entropy_coeff: The weight of the entropy bonus.
            lambda_: The λ of GAE or V-trace: 0 bootstraps after one step, 1 only where a trajectory is cut.
            clip_separately: Whether a critic that shares no parameter with the actor has `grad_clip` to itself, so that large rewards do not starve the actor.
            gamma: The discount factor.
            lr_schedule: `[[env steps sampled, lr], ...]`, linear between points and flat beyond them. It replaces `lr`; None keeps `lr` constant.
            optimizer: The name of an optimizer in `torch.optim`, such as "adamw" or "rmsprop", or its class.
            optimizer_config: Further keyword arguments for the optimizer, such as `weight_decay`.
            adam_epsilon: The ε in the denominator of Adam and AdamW.
            model: The networks' architecture.
            observation_filter: "MeanStdFilter" normalises observations by their running mean and standard deviation.
            device: Where the learner runs: "cpu", "cuda", "cuda:N", "mps", or "auto" for a GPU if there is one.
            compile: When a loss takes the fast path: None after a few updates, True at once, False never.
            num_workers: Remote workers that sample. With 0, the driver samples.
            rollout_fragment_length: Steps from each env in a fragment. "auto" makes one round of fragments fill a train batch.
            train_batch_size: Env steps in a training batch.
            broadcast_interval: Batches trained between two broadcasts of the weights to all workers.
            max_requests_in_flight_per_worker: Fragments asked of a worker at once. 1 lowers the policy lag; 2 keeps the worker busy.
            replay_proportion: Old fragments replayed for each new one. 0 turns replay off.
            replay_buffer_num_slots: Fragments kept for that replay.
            min_time_s_per_reporting: The fewest seconds of training between results.
            num_sgd_iter: Epochs: passes over each training batch.
            sgd_minibatch_size: The most rows in a minibatch; a pass is cut into near-equal parts. 0 is the whole batch.
            policies: Several policies: a list of ids, or a dict from id to settings, a class or a `PolicySpec`. None is one policy for all agents.
            evaluation_interval: Training iterations between evaluations, which add `evaluation` to a result. None is never.
            evaluation_duration: Episodes in each of those evaluations.
            evaluation_config: Overrides while evaluating, such as `explore`, `env_config` or `max_episode_steps`.
            store_buffer_in_checkpoints: Whether checkpoints hold the contents of replay buffers too.
            num_envs_per_worker: Envs that each worker steps together, with one forward pass. A vector env keeps its size.
            batch_mode: Whether episodes may go on in the next fragment, or fragments hold only whole episodes and so may be longer.
            seed: Seeds the envs, weights, exploration and replay. None draws one, kept in `workers.seed`. Asynchronous plans also depend on timing.
            env_config: The arguments that the env is made with.
            env_wrappers: Wrappers around each env, innermost first.
            env_imports: Modules to import, for the env ids that they register.
            action_mask_in_info: Whether the policy obeys an `action_mask` in the env's info. None finds out from the env.
            callbacks: Hooks into episodes and results: a `Callbacks` subclass, an instance, or a dict of functions by the hooks' names.
            info_columns: Keys of each step's info to keep as float32 columns: numbers, bools or arrays of one shape. A step without the key gives 0. A reset's info does not count, and an Atari id's last is lost. A key that has not come after a worker's first episode, or 1,000 steps, earns a warning.
            info_metrics: Keys of the info of each episode's last step to report in `custom_metrics`, as `KEY_mean`, `KEY_min` and `KEY_max` over the episodes that have them. Each value is one number or bool.
            env_state: Adds the columns `env_state` and `new_env_state`, for a critic that sees more than the actor. True reads the env's `state()`, "observations" joins those of all agents, and "auto" takes the first of these that the env has.
            obs_agent_id: Adds each agent's place in `possible_agents` to its observation, one-hot.
            policy_mapping_fn: Gives the id of the policy that plays an agent, from any of `agent_id`, `episode` and `worker`. With None, an agent plays the policy of its own name, or else the only one.
            policies_to_train: The ids of the policies that learn. None is all that can.
            backend: Where remote workers run: in local processes, on a Ray cluster, or "inline" in the driver, for breakpoints and tests.
            resources_per_worker: What each worker reserves on Ray, such as `{"CPU": 2, "GPU": 0.25}`. None is one CPU.
            num_learners: Data-parallel learners that share each minibatch, the driver included.
            learner_threads: The threads that torch uses in the driver. "auto" is one, or up to 8 free cores for a model of 500,000 weights or more.
            max_worker_restarts: How often in a row a dead worker is replaced, with no fragment between, before the run fails.
            sample_timeout_s: Seconds that a remote worker may take over a fragment before it is replaced. None is no limit.
            restart_failed_envs: Whether an env that raises is made anew, in place of ending the run. Its open episode is not reported, and the fifth failure in a row is raised.
            min_sample_timesteps_per_reporting: The fewest env steps between results; where none are sampled, rows trained on.
            metrics_num_episodes_for_smoothing: The fewest episodes behind `episode_reward_mean` and the other episode figures. Earlier episodes fill up an iteration that finished fewer.
            metrics_episode_collection_timeout_s: Seconds that a result waits for the episodes in fragments that are still being sampled.
        """
    @overload
    def __init__(self, env: Any = None, config: _Section = None, *, policy: Any, **settings: Any) -> None:
        """With a policy of your own, which may bring further settings."""

class SimpleQ(simple_q.SimpleQ):
    """Off-policy, for Discrete actions: a Q-network, a target network and uniform replay."""

    config: simple_q.SimpleQ.Config
    @overload
    def __init__(
        self,
        env: Any = None,
        config: _Section = None,
        *,
        execution_plan: Callable[..., Any] | None = None,
        policy_config: _Section = None,
        target_network_update_by: Literal['sampled', 'trained'] = 'trained',
        tau: float = 1.0,
        grad_clip: float | None = 40.0,
        exploration_config: _Section = ...,
        gamma: float = 0.99,
        lr: _Schedule = 0.0005,
        lr_schedule: Sequence[Sequence[float]] | None = None,
        optimizer: str | Callable[..., Any] = 'adam',
        optimizer_config: _Section = ...,
        adam_epsilon: float = 1e-08,
        model: _Section = ...,
        observation_filter: Literal['NoFilter', 'MeanStdFilter'] = 'NoFilter',
        device: str | torch.device = 'cpu',
        compile: bool | None = None,
        rollout_fragment_length: int | Literal['auto'] = 4,
        train_batch_size: int = 32,
        replay_buffer_config: _Section = ...,
        hindsight: _Section | None = None,
        target_network_update_freq: int = 500,
        min_sample_timesteps_per_reporting: int = 1000,
        min_time_s_per_reporting: float = 1.0,
        policies: _Section | Sequence[str] | None = None,
        evaluation_interval: int | None = None,
        evaluation_duration: int = 10,
        evaluation_config: _Section = ...,
        store_buffer_in_checkpoints: bool = False,
        num_workers: int = 0,
        num_envs_per_worker: int = 1,
        batch_mode: Literal['truncate_episodes', 'complete_episodes'] = 'truncate_episodes',
        seed: int | None = None,
        env_config: _Section = ...,
        env_wrappers: Sequence[Any] = ...,
        env_imports: Sequence[str] = ...,
        action_mask_in_info: bool | None = None,
        callbacks: Any = None,
        info_columns: Sequence[str] = ...,
        info_metrics: Sequence[str] = ...,
        env_state: bool | Literal['auto', 'observations'] = False,
        obs_agent_id: bool = False,
        policy_mapping_fn: Callable[..., Any] | None = None,
        policies_to_train: Sequence[str] | None = None,
        backend: Literal['multiprocess', 'inline', 'ray'] = 'multiprocess',
        resources_per_worker: _Section | None = None,
        num_learners: int = 1,
        learner_threads: int | Literal['auto'] = 'auto',
        max_worker_restarts: int = 3,
        sample_timeout_s: float | None = None,
        restart_failed_envs: bool = False,
        metrics_num_episodes_for_smoothing: int = 100,
        metrics_episode_collection_timeout_s: float = 0.0,
    ) -> None:
        """Args:
            target_network_update_by: Whether `target_network_update_freq` counts the steps sampled or the steps trained on.
            tau: How far a target update moves the target network toward the model. 1 copies it.
            grad_clip: The largest global norm that a gradient may have. None does not clip.
            exploration_config: How the policy explores while it samples. Evaluation is greedy.
            gamma: The discount factor.
            lr: The learning rate. A schedule given here becomes `lr_schedule`.
            lr_schedule: `[[env steps sampled, lr], ...]`, linear between points and flat beyond them. It replaces `lr`; None keeps `lr` constant.
            optimizer: The name of an optimizer in `torch.optim`, such as "adamw" or "rmsprop", or its class.
            optimizer_config: Further keyword arguments for the optimizer, such as `weight_decay`.
            adam_epsilon: The ε in the denominator of Adam and AdamW.
            model: The networks' architecture.
            observation_filter: "MeanStdFilter" normalises observations by their running mean and standard deviation.
            device: Where the learner runs: "cpu", "cuda", "cuda:N", "mps", or "auto" for a GPU if there is one.
            compile: When a loss takes the fast path: None after a few updates, True at once, False never.
            rollout_fragment_length: Steps from each env in a fragment. "auto" makes one round of fragments fill a train batch.
            train_batch_size: Steps drawn from the replay buffer for each update.
            replay_buffer_config: The replay buffer.
            hindsight: Hindsight experience replay (HER), for envs with goals. None is off; `{}` is the defaults.
            target_network_update_freq: Steps between two updates of the target network. 0 is after every training update.
            min_sample_timesteps_per_reporting: The fewest env steps between results; where none are sampled, rows trained on.
            min_time_s_per_reporting: The fewest seconds of training between results.
            policies: Several policies: a list of ids, or a dict from id to settings, a class or a `PolicySpec`. None is one policy for all agents.
            evaluation_interval: Training iterations between evaluations, which add `evaluation` to a result. None is never.
            evaluation_duration: Episodes in each of those evaluations.
            evaluation_config: Overrides while evaluating, such as `explore`, `env_config` or `max_episode_steps`.
            store_buffer_in_checkpoints: Whether checkpoints hold the contents of replay buffers too.
            num_workers: Remote workers that sample. With 0, the driver samples.
            num_envs_per_worker: Envs that each worker steps together, with one forward pass. A vector env keeps its size.
            batch_mode: Whether episodes may go on in the next fragment, or fragments hold only whole episodes and so may be longer.
            seed: Seeds the envs, weights, exploration and replay. None draws one, kept in `workers.seed`. Asynchronous plans also depend on timing.
            env_config: The arguments that the env is made with.
            env_wrappers: Wrappers around each env, innermost first.
            env_imports: Modules to import, for the env ids that they register.
            action_mask_in_info: Whether the policy obeys an `action_mask` in the env's info. None finds out from the env.
            callbacks: Hooks into episodes and results: a `Callbacks` subclass, an instance, or a dict of functions by the hooks' names.
            info_columns: Keys of each step's info to keep as float32 columns: numbers, bools or arrays of one shape. A step without the key gives 0. A reset's info does not count, and an Atari id's last is lost. A key that has not come after a worker's first episode, or 1,000 steps, earns a warning.
            info_metrics: Keys of the info of each episode's last step to report in `custom_metrics`, as `KEY_mean`, `KEY_min` and `KEY_max` over the episodes that have them. Each value is one number or bool.
            env_state: Adds the columns `env_state` and `new_env_state`, for a critic that sees more than the actor. True reads the env's `state()`, "observations" joins those of all agents, and "auto" takes the first of these that the env has.
            obs_agent_id: Adds each agent's place in `possible_agents` to its observation, one-hot.
            policy_mapping_fn: Gives the id of the policy that plays an agent, from any of `agent_id`, `episode` and `worker`. With None, an agent plays the policy of its own name, or else the only one.
            policies_to_train: The ids of the policies that learn. None is all that can.
            backend: Where remote workers run: in local processes, on a Ray cluster, or "inline" in the driver, for breakpoints and tests.
            resources_per_worker: What each worker reserves on Ray, such as `{"CPU": 2, "GPU": 0.25}`. None is one CPU.
            num_learners: Data-parallel learners that share each minibatch, the driver included.
            learner_threads: The threads that torch uses in the driver. "auto" is one, or up to 8 free cores for a model of 500,000 weights or more.
            max_worker_restarts: How often in a row a dead worker is replaced, with no fragment between, before the run fails.
            sample_timeout_s: Seconds that a remote worker may take over a fragment before it is replaced. None is no limit.
            restart_failed_envs: Whether an env that raises is made anew, in place of ending the run. Its open episode is not reported, and the fifth failure in a row is raised.
            metrics_num_episodes_for_smoothing: The fewest episodes behind `episode_reward_mean` and the other episode figures. Earlier episodes fill up an iteration that finished fewer.
            metrics_episode_collection_timeout_s: Seconds that a result waits for the episodes in fragments that are still being sampled.
        """
    @overload
    def __init__(self, env: Any = None, config: _Section = None, *, policy: Any, **settings: Any) -> None:
        """With a policy of your own, which may bring further settings."""

class DQN(dqn.DQN):
    """Off-policy, for Discrete actions: double, dueling, prioritized, n-step, noisy and C51."""

    config: dqn.DQN.Config
    @overload
    def __init__(
        self,
        env: Any = None,
        config: _Section = None,
        *,
        execution_plan: Callable[..., Any] | None = None,
        policy_config: _Section = None,
        tau: float = 1.0,
        double_q: bool = True,
        dueling: bool = True,
        n_step: int = 1,
        noisy: bool = False,
        sigma0: float = 0.5,
        num_atoms: int = 1,
        v_min: float = -10.0,
        v_max: float = 10.0,
        grad_clip: float | None = 40.0,
        exploration_config: _Section = ...,
        gamma: float = 0.99,
        lr: _Schedule = 0.0005,
        lr_schedule: Sequence[Sequence[float]] | None = None,
        optimizer: str | Callable[..., Any] = 'adam',
        optimizer_config: _Section = ...,
        adam_epsilon: float = 1e-08,
        model: _Section = ...,
        observation_filter: Literal['NoFilter', 'MeanStdFilter'] = 'NoFilter',
        device: str | torch.device = 'cpu',
        compile: bool | None = None,
        replay_buffer_config: _Section = ...,
        training_intensity: float | None = None,
        rollout_fragment_length: int | Literal['auto'] = 4,
        train_batch_size: int = 32,
        hindsight: _Section | None = None,
        target_network_update_freq: int = 500,
        target_network_update_by: Literal['sampled', 'trained'] = 'sampled',
        min_sample_timesteps_per_reporting: int = 1000,
        min_time_s_per_reporting: float = 1.0,
        policies: _Section | Sequence[str] | None = None,
        evaluation_interval: int | None = None,
        evaluation_duration: int = 10,
        evaluation_config: _Section = ...,
        store_buffer_in_checkpoints: bool = False,
        num_workers: int = 0,
        num_envs_per_worker: int = 1,
        batch_mode: Literal['truncate_episodes', 'complete_episodes'] = 'truncate_episodes',
        seed: int | None = None,
        env_config: _Section = ...,
        env_wrappers: Sequence[Any] = ...,
        env_imports: Sequence[str] = ...,
        action_mask_in_info: bool | None = None,
        callbacks: Any = None,
        info_columns: Sequence[str] = ...,
        info_metrics: Sequence[str] = ...,
        env_state: bool | Literal['auto', 'observations'] = False,
        obs_agent_id: bool = False,
        policy_mapping_fn: Callable[..., Any] | None = None,
        policies_to_train: Sequence[str] | None = None,
        backend: Literal['multiprocess', 'inline', 'ray'] = 'multiprocess',
        resources_per_worker: _Section | None = None,
        num_learners: int = 1,
        learner_threads: int | Literal['auto'] = 'auto',
        max_worker_restarts: int = 3,
        sample_timeout_s: float | None = None,
        restart_failed_envs: bool = False,
        metrics_num_episodes_for_smoothing: int = 100,
        metrics_episode_collection_timeout_s: float = 0.0,
    ) -> None:
        """Args:
            tau: How far a target update moves the target network toward the model. 1 copies it.
            double_q: Whether the online network picks the next action that the target network values.
            dueling: Whether the output layer gives a state value and zero-mean advantages.
            n_step: Steps of rewards in each return. Shorter fragments are lengthened to this.
            noisy: Whether dense layers have learned noise (NoisyNet), on top of `exploration_config`.
            sigma0: The initial scale of the noisy layers' noise.
            num_atoms: Atoms in the distribution of returns (C51). 1 learns only the mean.
            v_min: The lowest atom. The atoms must span the discounted returns.
            v_max: The highest atom. The atoms must span the discounted returns.
            grad_clip: The largest global norm that a gradient may have. None does not clip.
            exploration_config: How the policy explores while it samples. Evaluation is greedy.
            gamma: The discount factor.
            lr: The learning rate. A schedule given here becomes `lr_schedule`.
            lr_schedule: `[[env steps sampled, lr], ...]`, linear between points and flat beyond them. It replaces `lr`; None keeps `lr` constant.
            optimizer: The name of an optimizer in `torch.optim`, such as "adamw" or "rmsprop", or its class.
            optimizer_config: Further keyword arguments for the optimizer, such as `weight_decay`.
            adam_epsilon: The ε in the denominator of Adam and AdamW.
            model: The networks' architecture.
            observation_filter: "MeanStdFilter" normalises observations by their running mean and standard deviation.
            device: Where the learner runs: "cpu", "cuda", "cuda:N", "mps", or "auto" for a GPU if there is one.
            compile: When a loss takes the fast path: None after a few updates, True at once, False never.
            replay_buffer_config: The replay buffer.
            training_intensity: The replay ratio: steps trained on for each step sampled. None is one train batch for each round of fragments, so that more envs mean fewer updates a step.
            rollout_fragment_length: Steps from each env in a fragment. "auto" makes one round of fragments fill a train batch.
            train_batch_size: Steps drawn from the replay buffer for each update.
            hindsight: Hindsight experience replay (HER), for envs with goals. None is off; `{}` is the defaults.
            target_network_update_freq: Steps between two updates of the target network. 0 is after every training update.
            target_network_update_by: Whether `target_network_update_freq` counts the steps sampled or the steps trained on.
            min_sample_timesteps_per_reporting: The fewest env steps between results; where none are sampled, rows trained on.
            min_time_s_per_reporting: The fewest seconds of training between results.
            policies: Several policies: a list of ids, or a dict from id to settings, a class or a `PolicySpec`. None is one policy for all agents.
            evaluation_interval: Training iterations between evaluations, which add `evaluation` to a result. None is never.
            evaluation_duration: Episodes in each of those evaluations.
            evaluation_config: Overrides while evaluating, such as `explore`, `env_config` or `max_episode_steps`.
            store_buffer_in_checkpoints: Whether checkpoints hold the contents of replay buffers too.
            num_workers: Remote workers that sample. With 0, the driver samples.
            num_envs_per_worker: Envs that each worker steps together, with one forward pass. A vector env keeps its size.
            batch_mode: Whether episodes may go on in the next fragment, or fragments hold only whole episodes and so may be longer.
            seed: Seeds the envs, weights, exploration and replay. None draws one, kept in `workers.seed`. Asynchronous plans also depend on timing.
            env_config: The arguments that the env is made with.
            env_wrappers: Wrappers around each env, innermost first.
            env_imports: Modules to import, for the env ids that they register.
            action_mask_in_info: Whether the policy obeys an `action_mask` in the env's info. None finds out from the env.
            callbacks: Hooks into episodes and results: a `Callbacks` subclass, an instance, or a dict of functions by the hooks' names.
            info_columns: Keys of each step's info to keep as float32 columns: numbers, bools or arrays of one shape. A step without the key gives 0. A reset's info does not count, and an Atari id's last is lost. A key that has not come after a worker's first episode, or 1,000 steps, earns a warning.
            info_metrics: Keys of the info of each episode's last step to report in `custom_metrics`, as `KEY_mean`, `KEY_min` and `KEY_max` over the episodes that have them. Each value is one number or bool.
            env_state: Adds the columns `env_state` and `new_env_state`, for a critic that sees more than the actor. True reads the env's `state()`, "observations" joins those of all agents, and "auto" takes the first of these that the env has.
            obs_agent_id: Adds each agent's place in `possible_agents` to its observation, one-hot.
            policy_mapping_fn: Gives the id of the policy that plays an agent, from any of `agent_id`, `episode` and `worker`. With None, an agent plays the policy of its own name, or else the only one.
            policies_to_train: The ids of the policies that learn. None is all that can.
            backend: Where remote workers run: in local processes, on a Ray cluster, or "inline" in the driver, for breakpoints and tests.
            resources_per_worker: What each worker reserves on Ray, such as `{"CPU": 2, "GPU": 0.25}`. None is one CPU.
            num_learners: Data-parallel learners that share each minibatch, the driver included.
            learner_threads: The threads that torch uses in the driver. "auto" is one, or up to 8 free cores for a model of 500,000 weights or more.
            max_worker_restarts: How often in a row a dead worker is replaced, with no fragment between, before the run fails.
            sample_timeout_s: Seconds that a remote worker may take over a fragment before it is replaced. None is no limit.
            restart_failed_envs: Whether an env that raises is made anew, in place of ending the run. Its open episode is not reported, and the fifth failure in a row is raised.
            metrics_num_episodes_for_smoothing: The fewest episodes behind `episode_reward_mean` and the other episode figures. Earlier episodes fill up an iteration that finished fewer.
            metrics_episode_collection_timeout_s: Seconds that a result waits for the episodes in fragments that are still being sampled.
        """
    @overload
    def __init__(self, env: Any = None, config: _Section = None, *, policy: Any, **settings: Any) -> None:
        """With a policy of your own, which may bring further settings."""

class ApexDQN(apex.ApexDQN):
    """Asynchronous DQN: each worker explores at its own rate, into sharded prioritized replay."""

    config: apex.ApexDQN.Config
    @overload
    def __init__(
        self,
        env: Any = None,
        config: _Section = None,
        *,
        execution_plan: Callable[..., Any] | None = None,
        policy_config: _Section = None,
        num_workers: int = 2,
        rollout_fragment_length: int | Literal['auto'] = 50,
        train_batch_size: int = 256,
        replay_buffer_config: _Section = ...,
        num_replay_buffer_shards: int = 2,
        max_weight_sync_delay: int = 400,
        target_network_update_freq: int = 25000,
        target_network_update_by: Literal['sampled', 'trained'] = 'trained',
        n_step: int = 3,
        exploration_config: _Section = ...,
        tau: float = 1.0,
        double_q: bool = True,
        dueling: bool = True,
        noisy: bool = False,
        sigma0: float = 0.5,
        num_atoms: int = 1,
        v_min: float = -10.0,
        v_max: float = 10.0,
        grad_clip: float | None = 40.0,
        gamma: float = 0.99,
        lr: _Schedule = 0.0005,
        lr_schedule: Sequence[Sequence[float]] | None = None,
        optimizer: str | Callable[..., Any] = 'adam',
        optimizer_config: _Section = ...,
        adam_epsilon: float = 1e-08,
        model: _Section = ...,
        observation_filter: Literal['NoFilter', 'MeanStdFilter'] = 'NoFilter',
        device: str | torch.device = 'cpu',
        compile: bool | None = None,
        hindsight: _Section | None = None,
        min_sample_timesteps_per_reporting: int = 1000,
        min_time_s_per_reporting: float = 1.0,
        policies: _Section | Sequence[str] | None = None,
        evaluation_interval: int | None = None,
        evaluation_duration: int = 10,
        evaluation_config: _Section = ...,
        store_buffer_in_checkpoints: bool = False,
        num_envs_per_worker: int = 1,
        batch_mode: Literal['truncate_episodes', 'complete_episodes'] = 'truncate_episodes',
        seed: int | None = None,
        env_config: _Section = ...,
        env_wrappers: Sequence[Any] = ...,
        env_imports: Sequence[str] = ...,
        action_mask_in_info: bool | None = None,
        callbacks: Any = None,
        info_columns: Sequence[str] = ...,
        info_metrics: Sequence[str] = ...,
        env_state: bool | Literal['auto', 'observations'] = False,
        obs_agent_id: bool = False,
        policy_mapping_fn: Callable[..., Any] | None = None,
        policies_to_train: Sequence[str] | None = None,
        backend: Literal['multiprocess', 'inline', 'ray'] = 'multiprocess',
        resources_per_worker: _Section | None = None,
        num_learners: int = 1,
        learner_threads: int | Literal['auto'] = 'auto',
        max_worker_restarts: int = 3,
        sample_timeout_s: float | None = None,
        restart_failed_envs: bool = False,
        metrics_num_episodes_for_smoothing: int = 100,
        metrics_episode_collection_timeout_s: float = 0.0,
    ) -> None:
        """Args:
            num_workers: Remote workers that sample. With 0, the driver samples.
            rollout_fragment_length: Steps from each env in a fragment. "auto" makes one round of fragments fill a train batch.
            train_batch_size: Steps drawn from the replay buffer for each update.
            replay_buffer_config: The replay buffer.
            num_replay_buffer_shards: Replay actors, which share `capacity` and `learning_starts` between them.
            max_weight_sync_delay: Env steps that a worker samples before it gets new weights.
            target_network_update_freq: Steps between two updates of the target network. 0 is after every training update.
            target_network_update_by: Whether `target_network_update_freq` counts the steps sampled or the steps trained on.
            n_step: Steps of rewards in each return. Shorter fragments are lengthened to this.
            exploration_config: How the policy explores while it samples. Evaluation is greedy.
            tau: How far a target update moves the target network toward the model. 1 copies it.
            double_q: Whether the online network picks the next action that the target network values.
            dueling: Whether the output layer gives a state value and zero-mean advantages.
            noisy: Whether dense layers have learned noise (NoisyNet), on top of `exploration_config`.
            sigma0: The initial scale of the noisy layers' noise.
            num_atoms: Atoms in the distribution of returns (C51). 1 learns only the mean.
            v_min: The lowest atom. The atoms must span the discounted returns.
            v_max: The highest atom. The atoms must span the discounted returns.
            grad_clip: The largest global norm that a gradient may have. None does not clip.
            gamma: The discount factor.
            lr: The learning rate. A schedule given here becomes `lr_schedule`.
            lr_schedule: `[[env steps sampled, lr], ...]`, linear between points and flat beyond them. It replaces `lr`; None keeps `lr` constant.
            optimizer: The name of an optimizer in `torch.optim`, such as "adamw" or "rmsprop", or its class.
            optimizer_config: Further keyword arguments for the optimizer, such as `weight_decay`.
            adam_epsilon: The ε in the denominator of Adam and AdamW.
            model: The networks' architecture.
            observation_filter: "MeanStdFilter" normalises observations by their running mean and standard deviation.
            device: Where the learner runs: "cpu", "cuda", "cuda:N", "mps", or "auto" for a GPU if there is one.
            compile: When a loss takes the fast path: None after a few updates, True at once, False never.
            hindsight: Hindsight experience replay (HER), for envs with goals. None is off; `{}` is the defaults.
            min_sample_timesteps_per_reporting: The fewest env steps between results; where none are sampled, rows trained on.
            min_time_s_per_reporting: The fewest seconds of training between results.
            policies: Several policies: a list of ids, or a dict from id to settings, a class or a `PolicySpec`. None is one policy for all agents.
            evaluation_interval: Training iterations between evaluations, which add `evaluation` to a result. None is never.
            evaluation_duration: Episodes in each of those evaluations.
            evaluation_config: Overrides while evaluating, such as `explore`, `env_config` or `max_episode_steps`.
            store_buffer_in_checkpoints: Whether checkpoints hold the contents of replay buffers too.
            num_envs_per_worker: Envs that each worker steps together, with one forward pass. A vector env keeps its size.
            batch_mode: Whether episodes may go on in the next fragment, or fragments hold only whole episodes and so may be longer.
            seed: Seeds the envs, weights, exploration and replay. None draws one, kept in `workers.seed`. Asynchronous plans also depend on timing.
            env_config: The arguments that the env is made with.
            env_wrappers: Wrappers around each env, innermost first.
            env_imports: Modules to import, for the env ids that they register.
            action_mask_in_info: Whether the policy obeys an `action_mask` in the env's info. None finds out from the env.
            callbacks: Hooks into episodes and results: a `Callbacks` subclass, an instance, or a dict of functions by the hooks' names.
            info_columns: Keys of each step's info to keep as float32 columns: numbers, bools or arrays of one shape. A step without the key gives 0. A reset's info does not count, and an Atari id's last is lost. A key that has not come after a worker's first episode, or 1,000 steps, earns a warning.
            info_metrics: Keys of the info of each episode's last step to report in `custom_metrics`, as `KEY_mean`, `KEY_min` and `KEY_max` over the episodes that have them. Each value is one number or bool.
            env_state: Adds the columns `env_state` and `new_env_state`, for a critic that sees more than the actor. True reads the env's `state()`, "observations" joins those of all agents, and "auto" takes the first of these that the env has.
            obs_agent_id: Adds each agent's place in `possible_agents` to its observation, one-hot.
            policy_mapping_fn: Gives the id of the policy that plays an agent, from any of `agent_id`, `episode` and `worker`. With None, an agent plays the policy of its own name, or else the only one.
            policies_to_train: The ids of the policies that learn. None is all that can.
            backend: Where remote workers run: in local processes, on a Ray cluster, or "inline" in the driver, for breakpoints and tests.
            resources_per_worker: What each worker reserves on Ray, such as `{"CPU": 2, "GPU": 0.25}`. None is one CPU.
            num_learners: Data-parallel learners that share each minibatch, the driver included.
            learner_threads: The threads that torch uses in the driver. "auto" is one, or up to 8 free cores for a model of 500,000 weights or more.
            max_worker_restarts: How often in a row a dead worker is replaced, with no fragment between, before the run fails.
            sample_timeout_s: Seconds that a remote worker may take over a fragment before it is replaced. None is no limit.
            restart_failed_envs: Whether an env that raises is made anew, in place of ending the run. Its open episode is not reported, and the fifth failure in a row is raised.
            metrics_num_episodes_for_smoothing: The fewest episodes behind `episode_reward_mean` and the other episode figures. Earlier episodes fill up an iteration that finished fewer.
            metrics_episode_collection_timeout_s: Seconds that a result waits for the episodes in fragments that are still being sampled.
        """
    @overload
    def __init__(self, env: Any = None, config: _Section = None, *, policy: Any, **settings: Any) -> None:
        """With a policy of your own, which may bring further settings."""

class PQN(pqn.PQN):
    """For Discrete actions: Q-learning on fresh batches, with no replay and no target network."""

    config: pqn.PQN.Config
    @overload
    def __init__(
        self,
        env: Any = None,
        config: _Section = None,
        *,
        execution_plan: Callable[..., Any] | None = None,
        policy_config: _Section = None,
        num_envs_per_worker: int = 4,
        train_batch_size: int = 512,
        num_sgd_iter: int = 4,
        sgd_minibatch_size: int = 128,
        min_sample_timesteps_per_reporting: int = 1000,
        lr: _Schedule = 0.00025,
        optimizer: str | Callable[..., Any] = 'radam',
        grad_clip: float | None = 10.0,
        lambda_: float = 0.65,
        model: _Section = ...,
        exploration_config: _Section = ...,
        gamma: float = 0.99,
        lr_schedule: Sequence[Sequence[float]] | None = None,
        optimizer_config: _Section = ...,
        adam_epsilon: float = 1e-08,
        observation_filter: Literal['NoFilter', 'MeanStdFilter'] = 'NoFilter',
        device: str | torch.device = 'cpu',
        compile: bool | None = None,
        rollout_fragment_length: int | Literal['auto'] = 'auto',
        policies: _Section | Sequence[str] | None = None,
        evaluation_interval: int | None = None,
        evaluation_duration: int = 10,
        evaluation_config: _Section = ...,
        store_buffer_in_checkpoints: bool = False,
        num_workers: int = 0,
        batch_mode: Literal['truncate_episodes', 'complete_episodes'] = 'truncate_episodes',
        seed: int | None = None,
        env_config: _Section = ...,
        env_wrappers: Sequence[Any] = ...,
        env_imports: Sequence[str] = ...,
        action_mask_in_info: bool | None = None,
        callbacks: Any = None,
        info_columns: Sequence[str] = ...,
        info_metrics: Sequence[str] = ...,
        env_state: bool | Literal['auto', 'observations'] = False,
        obs_agent_id: bool = False,
        policy_mapping_fn: Callable[..., Any] | None = None,
        policies_to_train: Sequence[str] | None = None,
        backend: Literal['multiprocess', 'inline', 'ray'] = 'multiprocess',
        resources_per_worker: _Section | None = None,
        num_learners: int = 1,
        learner_threads: int | Literal['auto'] = 'auto',
        max_worker_restarts: int = 3,
        sample_timeout_s: float | None = None,
        restart_failed_envs: bool = False,
        min_time_s_per_reporting: float = 0.0,
        metrics_num_episodes_for_smoothing: int = 100,
        metrics_episode_collection_timeout_s: float = 0.0,
    ) -> None:
        """Args:
            num_envs_per_worker: Envs that each worker steps together, with one forward pass. A vector env keeps its size.
            train_batch_size: Env steps in a training batch.
            num_sgd_iter: Epochs: passes over each training batch.
            sgd_minibatch_size: The most rows in a minibatch; a pass is cut into near-equal parts. 0 is the whole batch.
            min_sample_timesteps_per_reporting: The fewest env steps between results; where none are sampled, rows trained on.
            lr: The learning rate. A schedule given here becomes `lr_schedule`.
            optimizer: The name of an optimizer in `torch.optim`, such as "adamw" or "rmsprop", or its class.
            grad_clip: The largest global norm that a gradient may have. None does not clip.
            lambda_: The λ of the Q(λ) returns. 0 is one-step Q-learning.
            model: The networks' architecture.
            exploration_config: How the policy explores while it samples. Evaluation is greedy.
            gamma: The discount factor.
            lr_schedule: `[[env steps sampled, lr], ...]`, linear between points and flat beyond them. It replaces `lr`; None keeps `lr` constant.
            optimizer_config: Further keyword arguments for the optimizer, such as `weight_decay`.
            adam_epsilon: The ε in the denominator of Adam and AdamW.
            observation_filter: "MeanStdFilter" normalises observations by their running mean and standard deviation.
            device: Where the learner runs: "cpu", "cuda", "cuda:N", "mps", or "auto" for a GPU if there is one.
            compile: When a loss takes the fast path: None after a few updates, True at once, False never.
            rollout_fragment_length: Steps from each env in a fragment. "auto" makes one round of fragments fill a train batch.
            policies: Several policies: a list of ids, or a dict from id to settings, a class or a `PolicySpec`. None is one policy for all agents.
            evaluation_interval: Training iterations between evaluations, which add `evaluation` to a result. None is never.
            evaluation_duration: Episodes in each of those evaluations.
            evaluation_config: Overrides while evaluating, such as `explore`, `env_config` or `max_episode_steps`.
            store_buffer_in_checkpoints: Whether checkpoints hold the contents of replay buffers too.
            num_workers: Remote workers that sample. With 0, the driver samples.
            batch_mode: Whether episodes may go on in the next fragment, or fragments hold only whole episodes and so may be longer.
            seed: Seeds the envs, weights, exploration and replay. None draws one, kept in `workers.seed`. Asynchronous plans also depend on timing.
            env_config: The arguments that the env is made with.
            env_wrappers: Wrappers around each env, innermost first.
            env_imports: Modules to import, for the env ids that they register.
            action_mask_in_info: Whether the policy obeys an `action_mask` in the env's info. None finds out from the env.
            callbacks: Hooks into episodes and results: a `Callbacks` subclass, an instance, or a dict of functions by the hooks' names.
            info_columns: Keys of each step's info to keep as float32 columns: numbers, bools or arrays of one shape. A step without the key gives 0. A reset's info does not count, and an Atari id's last is lost. A key that has not come after a worker's first episode, or 1,000 steps, earns a warning.
            info_metrics: Keys of the info of each episode's last step to report in `custom_metrics`, as `KEY_mean`, `KEY_min` and `KEY_max` over the episodes that have them. Each value is one number or bool.
            env_state: Adds the columns `env_state` and `new_env_state`, for a critic that sees more than the actor. True reads the env's `state()`, "observations" joins those of all agents, and "auto" takes the first of these that the env has.
            obs_agent_id: Adds each agent's place in `possible_agents` to its observation, one-hot.
            policy_mapping_fn: Gives the id of the policy that plays an agent, from any of `agent_id`, `episode` and `worker`. With None, an agent plays the policy of its own name, or else the only one.
            policies_to_train: The ids of the policies that learn. None is all that can.
            backend: Where remote workers run: in local processes, on a Ray cluster, or "inline" in the driver, for breakpoints and tests.
            resources_per_worker: What each worker reserves on Ray, such as `{"CPU": 2, "GPU": 0.25}`. None is one CPU.
            num_learners: Data-parallel learners that share each minibatch, the driver included.
            learner_threads: The threads that torch uses in the driver. "auto" is one, or up to 8 free cores for a model of 500,000 weights or more.
            max_worker_restarts: How often in a row a dead worker is replaced, with no fragment between, before the run fails.
            sample_timeout_s: Seconds that a remote worker may take over a fragment before it is replaced. None is no limit.
            restart_failed_envs: Whether an env that raises is made anew, in place of ending the run. Its open episode is not reported, and the fifth failure in a row is raised.
            min_time_s_per_reporting: The fewest seconds of training between results.
            metrics_num_episodes_for_smoothing: The fewest episodes behind `episode_reward_mean` and the other episode figures. Earlier episodes fill up an iteration that finished fewer.
            metrics_episode_collection_timeout_s: Seconds that a result waits for the episodes in fragments that are still being sampled.
        """
    @overload
    def __init__(self, env: Any = None, config: _Section = None, *, policy: Any, **settings: Any) -> None:
        """With a policy of your own, which may bring further settings."""

class SAC(sac.SAC):
    """Off-policy, for bounded continuous actions: maximises return plus entropy."""

    config: sac.SAC.Config
    @overload
    def __init__(
        self,
        env: Any = None,
        config: _Section = None,
        *,
        execution_plan: Callable[..., Any] | None = None,
        policy_config: _Section = None,
        lr: _Schedule = 0.0003,
        fixed_alpha: float | None = None,
        initial_alpha: float = 1.0,
        target_entropy: float | Literal['auto'] = 'auto',
        model: _Section = ...,
        tau: float = 0.005,
        n_step: int = 1,
        critic_lr: float | None = None,
        random_timesteps: int = 1000,
        gamma: float = 0.99,
        lr_schedule: Sequence[Sequence[float]] | None = None,
        grad_clip: float | None = None,
        optimizer: str | Callable[..., Any] = 'adam',
        optimizer_config: _Section = ...,
        adam_epsilon: float = 1e-08,
        observation_filter: Literal['NoFilter', 'MeanStdFilter'] = 'NoFilter',
        device: str | torch.device = 'cpu',
        compile: bool | None = None,
        rollout_fragment_length: int | Literal['auto'] = 1,
        train_batch_size: int = 256,
        replay_buffer_config: _Section = ...,
        target_network_update_freq: int = 0,
        target_network_update_by: Literal['sampled', 'trained'] = 'trained',
        training_intensity: float | None = None,
        hindsight: _Section | None = None,
        min_sample_timesteps_per_reporting: int = 1000,
        min_time_s_per_reporting: float = 1.0,
        policies: _Section | Sequence[str] | None = None,
        evaluation_interval: int | None = None,
        evaluation_duration: int = 10,
        evaluation_config: _Section = ...,
        store_buffer_in_checkpoints: bool = False,
        num_workers: int = 0,
        num_envs_per_worker: int = 1,
        batch_mode: Literal['truncate_episodes', 'complete_episodes'] = 'truncate_episodes',
        seed: int | None = None,
        env_config: _Section = ...,
        env_wrappers: Sequence[Any] = ...,
        env_imports: Sequence[str] = ...,
        action_mask_in_info: bool | None = None,
        callbacks: Any = None,
        info_columns: Sequence[str] = ...,
        info_metrics: Sequence[str] = ...,
        env_state: bool | Literal['auto', 'observations'] = False,
        obs_agent_id: bool = False,
        policy_mapping_fn: Callable[..., Any] | None = None,
        policies_to_train: Sequence[str] | None = None,
        backend: Literal['multiprocess', 'inline', 'ray'] = 'multiprocess',
        resources_per_worker: _Section | None = None,
        num_learners: int = 1,
        learner_threads: int | Literal['auto'] = 'auto',
        max_worker_restarts: int = 3,
        sample_timeout_s: float | None = None,
        restart_failed_envs: bool = False,
        metrics_num_episodes_for_smoothing: int = 100,
        metrics_episode_collection_timeout_s: float = 0.0,
    ) -> None:
        """Args:
            lr: The learning rate. A schedule given here becomes `lr_schedule`.
            fixed_alpha: A constant temperature α, the weight of the entropy. None learns it.
            initial_alpha: The initial value of the learned temperature.
            target_entropy: The entropy that α is tuned for. "auto" is minus the number of action dimensions.
            model: The networks' architecture.
            tau: How far a target update moves the target network toward the model. 1 copies it.
            n_step: Steps of rewards in each return. Shorter fragments are lengthened to this.
            critic_lr: The critics' learning rate. None is `lr`.
            random_timesteps: Env steps of uniformly random actions at the start.
            gamma: The discount factor.
            lr_schedule: `[[env steps sampled, lr], ...]`, linear between points and flat beyond them. It replaces `lr`; None keeps `lr` constant.
            grad_clip: The largest global norm that a gradient may have. None does not clip.
            optimizer: The name of an optimizer in `torch.optim`, such as "adamw" or "rmsprop", or its class.
            optimizer_config: Further keyword arguments for the optimizer, such as `weight_decay`.
            adam_epsilon: The ε in the denominator of Adam and AdamW.
            observation_filter: "MeanStdFilter" normalises observations by their running mean and standard deviation.
            device: Where the learner runs: "cpu", "cuda", "cuda:N", "mps", or "auto" for a GPU if there is one.
            compile: When a loss takes the fast path: None after a few updates, True at once, False never.
            rollout_fragment_length: Steps from each env in a fragment. "auto" makes one round of fragments fill a train batch.
            train_batch_size: Steps drawn from the replay buffer for each update.
            replay_buffer_config: The replay buffer.
            target_network_update_freq: Steps between two updates of the target network. 0 is after every training update.
            target_network_update_by: Whether `target_network_update_freq` counts the steps sampled or the steps trained on.
            training_intensity: The replay ratio: steps trained on for each step sampled. None is one train batch for each round of fragments, so that more envs mean fewer updates a step.
            hindsight: Hindsight experience replay (HER), for envs with goals. None is off; `{}` is the defaults.
            min_sample_timesteps_per_reporting: The fewest env steps between results; where none are sampled, rows trained on.
            min_time_s_per_reporting: The fewest seconds of training between results.
            policies: Several policies: a list of ids, or a dict from id to settings, a class or a `PolicySpec`. None is one policy for all agents.
            evaluation_interval: Training iterations between evaluations, which add `evaluation` to a result. None is never.
            evaluation_duration: Episodes in each of those evaluations.
            evaluation_config: Overrides while evaluating, such as `explore`, `env_config` or `max_episode_steps`.
            store_buffer_in_checkpoints: Whether checkpoints hold the contents of replay buffers too.
            num_workers: Remote workers that sample. With 0, the driver samples.
            num_envs_per_worker: Envs that each worker steps together, with one forward pass. A vector env keeps its size.
            batch_mode: Whether episodes may go on in the next fragment, or fragments hold only whole episodes and so may be longer.
            seed: Seeds the envs, weights, exploration and replay. None draws one, kept in `workers.seed`. Asynchronous plans also depend on timing.
            env_config: The arguments that the env is made with.
            env_wrappers: Wrappers around each env, innermost first.
            env_imports: Modules to import, for the env ids that they register.
            action_mask_in_info: Whether the policy obeys an `action_mask` in the env's info. None finds out from the env.
            callbacks: Hooks into episodes and results: a `Callbacks` subclass, an instance, or a dict of functions by the hooks' names.
            info_columns: Keys of each step's info to keep as float32 columns: numbers, bools or arrays of one shape. A step without the key gives 0. A reset's info does not count, and an Atari id's last is lost. A key that has not come after a worker's first episode, or 1,000 steps, earns a warning.
            info_metrics: Keys of the info of each episode's last step to report in `custom_metrics`, as `KEY_mean`, `KEY_min` and `KEY_max` over the episodes that have them. Each value is one number or bool.
            env_state: Adds the columns `env_state` and `new_env_state`, for a critic that sees more than the actor. True reads the env's `state()`, "observations" joins those of all agents, and "auto" takes the first of these that the env has.
            obs_agent_id: Adds each agent's place in `possible_agents` to its observation, one-hot.
            policy_mapping_fn: Gives the id of the policy that plays an agent, from any of `agent_id`, `episode` and `worker`. With None, an agent plays the policy of its own name, or else the only one.
            policies_to_train: The ids of the policies that learn. None is all that can.
            backend: Where remote workers run: in local processes, on a Ray cluster, or "inline" in the driver, for breakpoints and tests.
            resources_per_worker: What each worker reserves on Ray, such as `{"CPU": 2, "GPU": 0.25}`. None is one CPU.
            num_learners: Data-parallel learners that share each minibatch, the driver included.
            learner_threads: The threads that torch uses in the driver. "auto" is one, or up to 8 free cores for a model of 500,000 weights or more.
            max_worker_restarts: How often in a row a dead worker is replaced, with no fragment between, before the run fails.
            sample_timeout_s: Seconds that a remote worker may take over a fragment before it is replaced. None is no limit.
            restart_failed_envs: Whether an env that raises is made anew, in place of ending the run. Its open episode is not reported, and the fifth failure in a row is raised.
            metrics_num_episodes_for_smoothing: The fewest episodes behind `episode_reward_mean` and the other episode figures. Earlier episodes fill up an iteration that finished fewer.
            metrics_episode_collection_timeout_s: Seconds that a result waits for the episodes in fragments that are still being sampled.
        """
    @overload
    def __init__(self, env: Any = None, config: _Section = None, *, policy: Any, **settings: Any) -> None:
        """With a policy of your own, which may bring further settings."""

class TD3(td3.TD3):
    """Off-policy, for bounded continuous actions: a deterministic actor and two critics."""

    config: td3.TD3.Config
    @overload
    def __init__(
        self,
        env: Any = None,
        config: _Section = None,
        *,
        execution_plan: Callable[..., Any] | None = None,
        policy_config: _Section = None,
        lr: _Schedule = 0.001,
        policy_delay: int = 2,
        exploration_noise: float = 0.1,
        target_noise: float = 0.2,
        target_noise_clip: float = 0.5,
        model: _Section = ...,
        tau: float = 0.005,
        n_step: int = 1,
        critic_lr: float | None = None,
        random_timesteps: int = 1000,
        gamma: float = 0.99,
        lr_schedule: Sequence[Sequence[float]] | None = None,
        grad_clip: float | None = None,
        optimizer: str | Callable[..., Any] = 'adam',
        optimizer_config: _Section = ...,
        adam_epsilon: float = 1e-08,
        observation_filter: Literal['NoFilter', 'MeanStdFilter'] = 'NoFilter',
        device: str | torch.device = 'cpu',
        compile: bool | None = None,
        rollout_fragment_length: int | Literal['auto'] = 1,
        train_batch_size: int = 256,
        replay_buffer_config: _Section = ...,
        target_network_update_freq: int = 0,
        target_network_update_by: Literal['sampled', 'trained'] = 'trained',
        training_intensity: float | None = None,
        hindsight: _Section | None = None,
        min_sample_timesteps_per_reporting: int = 1000,
        min_time_s_per_reporting: float = 1.0,
        policies: _Section | Sequence[str] | None = None,
        evaluation_interval: int | None = None,
        evaluation_duration: int = 10,
        evaluation_config: _Section = ...,
        store_buffer_in_checkpoints: bool = False,
        num_workers: int = 0,
        num_envs_per_worker: int = 1,
        batch_mode: Literal['truncate_episodes', 'complete_episodes'] = 'truncate_episodes',
        seed: int | None = None,
        env_config: _Section = ...,
        env_wrappers: Sequence[Any] = ...,
        env_imports: Sequence[str] = ...,
        action_mask_in_info: bool | None = None,
        callbacks: Any = None,
        info_columns: Sequence[str] = ...,
        info_metrics: Sequence[str] = ...,
        env_state: bool | Literal['auto', 'observations'] = False,
        obs_agent_id: bool = False,
        policy_mapping_fn: Callable[..., Any] | None = None,
        policies_to_train: Sequence[str] | None = None,
        backend: Literal['multiprocess', 'inline', 'ray'] = 'multiprocess',
        resources_per_worker: _Section | None = None,
        num_learners: int = 1,
        learner_threads: int | Literal['auto'] = 'auto',
        max_worker_restarts: int = 3,
        sample_timeout_s: float | None = None,
        restart_failed_envs: bool = False,
        metrics_num_episodes_for_smoothing: int = 100,
        metrics_episode_collection_timeout_s: float = 0.0,
    ) -> None:
        """Args:
            lr: The learning rate. A schedule given here becomes `lr_schedule`.
            policy_delay: Critic updates for each update of the actor and the target networks.
            exploration_noise: The standard deviation of the noise on actions taken, in half-widths of the space.
            target_noise: The standard deviation of the noise on target actions, in half-widths of the space.
            target_noise_clip: The limit on the noise on target actions, in half-widths of the space.
            model: The networks' architecture.
            tau: How far a target update moves the target network toward the model. 1 copies it.
            n_step: Steps of rewards in each return. Shorter fragments are lengthened to this.
            critic_lr: The critics' learning rate. None is `lr`.
            random_timesteps: Env steps of uniformly random actions at the start.
            gamma: The discount factor.
            lr_schedule: `[[env steps sampled, lr], ...]`, linear between points and flat beyond them. It replaces `lr`; None keeps `lr` constant.
            grad_clip: The largest global norm that a gradient may have. None does not clip.
            optimizer: The name of an optimizer in `torch.optim`, such as "adamw" or "rmsprop", or its class.
            optimizer_config: Further keyword arguments for the optimizer, such as `weight_decay`.
            adam_epsilon: The ε in the denominator of Adam and AdamW.
            observation_filter: "MeanStdFilter" normalises observations by their running mean and standard deviation.
            device: Where the learner runs: "cpu", "cuda", "cuda:N", "mps", or "auto" for a GPU if there is one.
            compile: When a loss takes the fast path: None after a few updates, True at once, False never.
            rollout_fragment_length: Steps from each env in a fragment. "auto" makes one round of fragments fill a train batch.
            train_batch_size: Steps drawn from the replay buffer for each update.
            replay_buffer_config: The replay buffer.
            target_network_update_freq: Steps between two updates of the target network. 0 is after every training update.
            target_network_update_by: Whether `target_network_update_freq` counts the steps sampled or the steps trained on.
            training_intensity: The replay ratio: steps trained on for each step sampled. None is one train batch for each round of fragments, so that more envs mean fewer updates a step.
            hindsight: Hindsight experience replay (HER), for envs with goals. None is off; `{}` is the defaults.
            min_sample_timesteps_per_reporting: The fewest env steps between results; where none are sampled, rows trained on.
            min_time_s_per_reporting: The fewest seconds of training between results.
            policies: Several policies: a list of ids, or a dict from id to settings, a class or a `PolicySpec`. None is one policy for all agents.
            evaluation_interval: Training iterations between evaluations, which add `evaluation` to a result. None is never.
            evaluation_duration: Episodes in each of those evaluations.
            evaluation_config: Overrides while evaluating, such as `explore`, `env_config` or `max_episode_steps`.
            store_buffer_in_checkpoints: Whether checkpoints hold the contents of replay buffers too.
            num_workers: Remote workers that sample. With 0, the driver samples.
            num_envs_per_worker: Envs that each worker steps together, with one forward pass. A vector env keeps its size.
            batch_mode: Whether episodes may go on in the next fragment, or fragments hold only whole episodes and so may be longer.
            seed: Seeds the envs, weights, exploration and replay. None draws one, kept in `workers.seed`. Asynchronous plans also depend on timing.
            env_config: The arguments that the env is made with.
            env_wrappers: Wrappers around each env, innermost first.
            env_imports: Modules to import, for the env ids that they register.
            action_mask_in_info: Whether the policy obeys an `action_mask` in the env's info. None finds out from the env.
            callbacks: Hooks into episodes and results: a `Callbacks` subclass, an instance, or a dict of functions by the hooks' names.
            info_columns: Keys of each step's info to keep as float32 columns: numbers, bools or arrays of one shape. A step without the key gives 0. A reset's info does not count, and an Atari id's last is lost. A key that has not come after a worker's first episode, or 1,000 steps, earns a warning.
            info_metrics: Keys of the info of each episode's last step to report in `custom_metrics`, as `KEY_mean`, `KEY_min` and `KEY_max` over the episodes that have them. Each value is one number or bool.
            env_state: Adds the columns `env_state` and `new_env_state`, for a critic that sees more than the actor. True reads the env's `state()`, "observations" joins those of all agents, and "auto" takes the first of these that the env has.
            obs_agent_id: Adds each agent's place in `possible_agents` to its observation, one-hot.
            policy_mapping_fn: Gives the id of the policy that plays an agent, from any of `agent_id`, `episode` and `worker`. With None, an agent plays the policy of its own name, or else the only one.
            policies_to_train: The ids of the policies that learn. None is all that can.
            backend: Where remote workers run: in local processes, on a Ray cluster, or "inline" in the driver, for breakpoints and tests.
            resources_per_worker: What each worker reserves on Ray, such as `{"CPU": 2, "GPU": 0.25}`. None is one CPU.
            num_learners: Data-parallel learners that share each minibatch, the driver included.
            learner_threads: The threads that torch uses in the driver. "auto" is one, or up to 8 free cores for a model of 500,000 weights or more.
            max_worker_restarts: How often in a row a dead worker is replaced, with no fragment between, before the run fails.
            sample_timeout_s: Seconds that a remote worker may take over a fragment before it is replaced. None is no limit.
            restart_failed_envs: Whether an env that raises is made anew, in place of ending the run. Its open episode is not reported, and the fifth failure in a row is raised.
            metrics_num_episodes_for_smoothing: The fewest episodes behind `episode_reward_mean` and the other episode figures. Earlier episodes fill up an iteration that finished fewer.
            metrics_episode_collection_timeout_s: Seconds that a result waits for the episodes in fragments that are still being sampled.
        """
    @overload
    def __init__(self, env: Any = None, config: _Section = None, *, policy: Any, **settings: Any) -> None:
        """With a policy of your own, which may bring further settings."""

class TQC(tqc.TQC):
    """Off-policy, for bounded continuous actions: SAC with distributional critics."""

    config: tqc.TQC.Config
    @overload
    def __init__(
        self,
        env: Any = None,
        config: _Section = None,
        *,
        execution_plan: Callable[..., Any] | None = None,
        policy_config: _Section = None,
        n_critics: int = 2,
        n_quantiles: int = 25,
        top_quantiles_to_drop_per_net: int = 2,
        lr: _Schedule = 0.0003,
        fixed_alpha: float | None = None,
        initial_alpha: float = 1.0,
        target_entropy: float | Literal['auto'] = 'auto',
        model: _Section = ...,
        tau: float = 0.005,
        n_step: int = 1,
        critic_lr: float | None = None,
        random_timesteps: int = 1000,
        gamma: float = 0.99,
        lr_schedule: Sequence[Sequence[float]] | None = None,
        grad_clip: float | None = None,
        optimizer: str | Callable[..., Any] = 'adam',
        optimizer_config: _Section = ...,
        adam_epsilon: float = 1e-08,
        observation_filter: Literal['NoFilter', 'MeanStdFilter'] = 'NoFilter',
        device: str | torch.device = 'cpu',
        compile: bool | None = None,
        rollout_fragment_length: int | Literal['auto'] = 1,
        train_batch_size: int = 256,
        replay_buffer_config: _Section = ...,
        target_network_update_freq: int = 0,
        target_network_update_by: Literal['sampled', 'trained'] = 'trained',
        training_intensity: float | None = None,
        hindsight: _Section | None = None,
        min_sample_timesteps_per_reporting: int = 1000,
        min_time_s_per_reporting: float = 1.0,
        policies: _Section | Sequence[str] | None = None,
        evaluation_interval: int | None = None,
        evaluation_duration: int = 10,
        evaluation_config: _Section = ...,
        store_buffer_in_checkpoints: bool = False,
        num_workers: int = 0,
        num_envs_per_worker: int = 1,
        batch_mode: Literal['truncate_episodes', 'complete_episodes'] = 'truncate_episodes',
        seed: int | None = None,
        env_config: _Section = ...,
        env_wrappers: Sequence[Any] = ...,
        env_imports: Sequence[str] = ...,
        action_mask_in_info: bool | None = None,
        callbacks: Any = None,
        info_columns: Sequence[str] = ...,
        info_metrics: Sequence[str] = ...,
        env_state: bool | Literal['auto', 'observations'] = False,
        obs_agent_id: bool = False,
        policy_mapping_fn: Callable[..., Any] | None = None,
        policies_to_train: Sequence[str] | None = None,
        backend: Literal['multiprocess', 'inline', 'ray'] = 'multiprocess',
        resources_per_worker: _Section | None = None,
        num_learners: int = 1,
        learner_threads: int | Literal['auto'] = 'auto',
        max_worker_restarts: int = 3,
        sample_timeout_s: float | None = None,
        restart_failed_envs: bool = False,
        metrics_num_episodes_for_smoothing: int = 100,
        metrics_episode_collection_timeout_s: float = 0.0,
    ) -> None:
        """Args:
            n_critics: The number of critics.
            n_quantiles: Quantiles of the return that each critic gives.
            top_quantiles_to_drop_per_net: Highest pooled target quantiles dropped, per critic. More is more pessimistic.
            lr: The learning rate. A schedule given here becomes `lr_schedule`.
            fixed_alpha: A constant temperature α, the weight of the entropy. None learns it.
            initial_alpha: The initial value of the learned temperature.
            target_entropy: The entropy that α is tuned for. "auto" is minus the number of action dimensions.
            model: The networks' architecture.
            tau: How far a target update moves the target network toward the model. 1 copies it.
            n_step: Steps of rewards in each return. Shorter fragments are lengthened to this.
            critic_lr: The critics' learning rate. None is `lr`.
            random_timesteps: Env steps of uniformly random actions at the start.
            gamma: The discount factor.
            lr_schedule: `[[env steps sampled, lr], ...]`, linear between points and flat beyond them. It replaces `lr`; None keeps `lr` constant.
            grad_clip: The largest global norm that a gradient may have. None does not clip.
            optimizer: The name of an optimizer in `torch.optim`, such as "adamw" or "rmsprop", or its class.
            optimizer_config: Further keyword arguments for the optimizer, such as `weight_decay`.
            adam_epsilon: The ε in the denominator of Adam and AdamW.
            observation_filter: "MeanStdFilter" normalises observations by their running mean and standard deviation.
            device: Where the learner runs: "cpu", "cuda", "cuda:N", "mps", or "auto" for a GPU if there is one.
            compile: When a loss takes the fast path: None after a few updates, True at once, False never.
            rollout_fragment_length: Steps from each env in a fragment. "auto" makes one round of fragments fill a train batch.
            train_batch_size: Steps drawn from the replay buffer for each update.
            replay_buffer_config: The replay buffer.
            target_network_update_freq: Steps between two updates of the target network. 0 is after every training update.
            target_network_update_by: Whether `target_network_update_freq` counts the steps sampled or the steps trained on.
            training_intensity: The replay ratio: steps trained on for each step sampled. None is one train batch for each round of fragments, so that more envs mean fewer updates a step.
            hindsight: Hindsight experience replay (HER), for envs with goals. None is off; `{}` is the defaults.
            min_sample_timesteps_per_reporting: The fewest env steps between results; where none are sampled, rows trained on.
            min_time_s_per_reporting: The fewest seconds of training between results.
            policies: Several policies: a list of ids, or a dict from id to settings, a class or a `PolicySpec`. None is one policy for all agents.
            evaluation_interval: Training iterations between evaluations, which add `evaluation` to a result. None is never.
            evaluation_duration: Episodes in each of those evaluations.
            evaluation_config: Overrides while evaluating, such as `explore`, `env_config` or `max_episode_steps`.
            store_buffer_in_checkpoints: Whether checkpoints hold the contents of replay buffers too.
            num_workers: Remote workers that sample. With 0, the driver samples.
            num_envs_per_worker: Envs that each worker steps together, with one forward pass. A vector env keeps its size.
            batch_mode: Whether episodes may go on in the next fragment, or fragments hold only whole episodes and so may be longer.
            seed: Seeds the envs, weights, exploration and replay. None draws one, kept in `workers.seed`. Asynchronous plans also depend on timing.
            env_config: The arguments that the env is made with.
            env_wrappers: Wrappers around each env, innermost first.
            env_imports: Modules to import, for the env ids that they register.
            action_mask_in_info: Whether the policy obeys an `action_mask` in the env's info. None finds out from the env.
            callbacks: Hooks into episodes and results: a `Callbacks` subclass, an instance, or a dict of functions by the hooks' names.
            info_columns: Keys of each step's info to keep as float32 columns: numbers, bools or arrays of one shape. A step without the key gives 0. A reset's info does not count, and an Atari id's last is lost. A key that has not come after a worker's first episode, or 1,000 steps, earns a warning.
            info_metrics: Keys of the info of each episode's last step to report in `custom_metrics`, as `KEY_mean`, `KEY_min` and `KEY_max` over the episodes that have them. Each value is one number or bool.
            env_state: Adds the columns `env_state` and `new_env_state`, for a critic that sees more than the actor. True reads the env's `state()`, "observations" joins those of all agents, and "auto" takes the first of these that the env has.
            obs_agent_id: Adds each agent's place in `possible_agents` to its observation, one-hot.
            policy_mapping_fn: Gives the id of the policy that plays an agent, from any of `agent_id`, `episode` and `worker`. With None, an agent plays the policy of its own name, or else the only one.
            policies_to_train: The ids of the policies that learn. None is all that can.
            backend: Where remote workers run: in local processes, on a Ray cluster, or "inline" in the driver, for breakpoints and tests.
            resources_per_worker: What each worker reserves on Ray, such as `{"CPU": 2, "GPU": 0.25}`. None is one CPU.
            num_learners: Data-parallel learners that share each minibatch, the driver included.
            learner_threads: The threads that torch uses in the driver. "auto" is one, or up to 8 free cores for a model of 500,000 weights or more.
            max_worker_restarts: How often in a row a dead worker is replaced, with no fragment between, before the run fails.
            sample_timeout_s: Seconds that a remote worker may take over a fragment before it is replaced. None is no limit.
            restart_failed_envs: Whether an env that raises is made anew, in place of ending the run. Its open episode is not reported, and the fifth failure in a row is raised.
            metrics_num_episodes_for_smoothing: The fewest episodes behind `episode_reward_mean` and the other episode figures. Earlier episodes fill up an iteration that finished fewer.
            metrics_episode_collection_timeout_s: Seconds that a result waits for the episodes in fragments that are still being sampled.
        """
    @overload
    def __init__(self, env: Any = None, config: _Section = None, *, policy: Any, **settings: Any) -> None:
        """With a policy of your own, which may bring further settings."""

class MAPPO(mappo.MAPPO):
    """On-policy, for cooperating agents and any space: PPO's plan, with a central critic."""

    config: mappo.MAPPO.Config
    @overload
    def __init__(
        self,
        env: Any = None,
        config: _Section = None,
        *,
        execution_plan: Callable[..., Any] | None = None,
        policy_config: _Section = None,
        env_state: bool | Literal['auto', 'observations'] = 'auto',
        obs_agent_id: bool = True,
        train_batch_size: int = 512,
        num_sgd_iter: int = 4,
        entropy_coeff: _Schedule = 0.001,
        model: _Section = ...,
        sgd_minibatch_size: int = 128,
        reward_scaling: bool = False,
        lr: _Schedule = 0.0003,
        adam_epsilon: float = 1e-05,
        grad_clip: float | None = 0.5,
        lambda_: float = 0.95,
        clip_param: _Schedule = 0.2,
        vf_loss_coeff: float = 0.5,
        value_clip: float | None = None,
        kl_coeff: float = 0.0,
        kl_target: float = 0.01,
        early_stop_kl: float | None = None,
        clip_separately: bool = True,
        gamma: float = 0.99,
        lr_schedule: Sequence[Sequence[float]] | None = None,
        optimizer: str | Callable[..., Any] = 'adam',
        optimizer_config: _Section = ...,
        observation_filter: Literal['NoFilter', 'MeanStdFilter'] = 'NoFilter',
        device: str | torch.device = 'cpu',
        compile: bool | None = None,
        rollout_fragment_length: int | Literal['auto'] = 'auto',
        policies: _Section | Sequence[str] | None = None,
        evaluation_interval: int | None = None,
        evaluation_duration: int = 10,
        evaluation_config: _Section = ...,
        store_buffer_in_checkpoints: bool = False,
        num_workers: int = 0,
        num_envs_per_worker: int = 1,
        batch_mode: Literal['truncate_episodes', 'complete_episodes'] = 'truncate_episodes',
        seed: int | None = None,
        env_config: _Section = ...,
        env_wrappers: Sequence[Any] = ...,
        env_imports: Sequence[str] = ...,
        action_mask_in_info: bool | None = None,
        callbacks: Any = None,
        info_columns: Sequence[str] = ...,
        info_metrics: Sequence[str] = ...,
        policy_mapping_fn: Callable[..., Any] | None = None,
        policies_to_train: Sequence[str] | None = None,
        backend: Literal['multiprocess', 'inline', 'ray'] = 'multiprocess',
        resources_per_worker: _Section | None = None,
        num_learners: int = 1,
        learner_threads: int | Literal['auto'] = 'auto',
        max_worker_restarts: int = 3,
        sample_timeout_s: float | None = None,
        restart_failed_envs: bool = False,
        min_time_s_per_reporting: float = 0.0,
        min_sample_timesteps_per_reporting: int = 0,
        metrics_num_episodes_for_smoothing: int = 100,
        metrics_episode_collection_timeout_s: float = 0.0,
    ) -> None:
        """Args:
            env_state: Adds the columns `env_state` and `new_env_state`, for a critic that sees more than the actor. True reads the env's `state()`, "observations" joins those of all agents, and "auto" takes the first of these that the env has.
            obs_agent_id: Adds each agent's place in `possible_agents` to its observation, one-hot.
            train_batch_size: Env steps in a training batch.
            num_sgd_iter: Epochs: passes over each training batch.
            entropy_coeff: The weight of the entropy bonus.
            model: The networks' architecture.
            sgd_minibatch_size: The most rows in a minibatch; a pass is cut into near-equal parts. 0 is the whole batch.
            reward_scaling: Whether to train on rewards divided by the running standard deviation of the return.
            lr: The learning rate. A schedule given here becomes `lr_schedule`.
            adam_epsilon: The ε in the denominator of Adam and AdamW.
            grad_clip: The largest global norm that a gradient may have. None does not clip.
            lambda_: The λ of GAE or V-trace: 0 bootstraps after one step, 1 only where a trajectory is cut.
            clip_param: How far the probability ratio may move from 1.
            vf_loss_coeff: The weight of the value loss.
            value_clip: How far a value may move from its old prediction, in reward units. None is no limit.
            kl_coeff: The initial weight of the adaptive KL penalty. 0 leaves the penalty out.
            kl_target: The KL aimed at. The weight grows by 50% above twice this, and halves below half.
            early_stop_kl: Training on a batch stops at the first minibatch with a larger KL. None never stops.
            clip_separately: Whether a critic that shares no parameter with the actor has `grad_clip` to itself, so that large rewards do not starve the actor.
            gamma: The discount factor.
            lr_schedule: `[[env steps sampled, lr], ...]`, linear between points and flat beyond them. It replaces `lr`; None keeps `lr` constant.
            optimizer: The name of an optimizer in `torch.optim`, such as "adamw" or "rmsprop", or its class.
            optimizer_config: Further keyword arguments for the optimizer, such as `weight_decay`.
            observation_filter: "MeanStdFilter" normalises observations by their running mean and standard deviation.
            device: Where the learner runs: "cpu", "cuda", "cuda:N", "mps", or "auto" for a GPU if there is one.
            compile: When a loss takes the fast path: None after a few updates, True at once, False never.
            rollout_fragment_length: Steps from each env in a fragment. "auto" makes one round of fragments fill a train batch.
            policies: Several policies: a list of ids, or a dict from id to settings, a class or a `PolicySpec`. None is one policy for all agents.
            evaluation_interval: Training iterations between evaluations, which add `evaluation` to a result. None is never.
            evaluation_duration: Episodes in each of those evaluations.
            evaluation_config: Overrides while evaluating, such as `explore`, `env_config` or `max_episode_steps`.
            store_buffer_in_checkpoints: Whether checkpoints hold the contents of replay buffers too.
            num_workers: Remote workers that sample. With 0, the driver samples.
            num_envs_per_worker: Envs that each worker steps together, with one forward pass. A vector env keeps its size.
            batch_mode: Whether episodes may go on in the next fragment, or fragments hold only whole episodes and so may be longer.
            seed: Seeds the envs, weights, exploration and replay. None draws one, kept in `workers.seed`. Asynchronous plans also depend on timing.
            env_config: The arguments that the env is made with.
            env_wrappers: Wrappers around each env, innermost first.
            env_imports: Modules to import, for the env ids that they register.
            action_mask_in_info: Whether the policy obeys an `action_mask` in the env's info. None finds out from the env.
            callbacks: Hooks into episodes and results: a `Callbacks` subclass, an instance, or a dict of functions by the hooks' names.
            info_columns: Keys of each step's info to keep as float32 columns: numbers, bools or arrays of one shape. A step without the key gives 0. A reset's info does not count, and an Atari id's last is lost. A key that has not come after a worker's first episode, or 1,000 steps, earns a warning.
            info_metrics: Keys of the info of each episode's last step to report in `custom_metrics`, as `KEY_mean`, `KEY_min` and `KEY_max` over the episodes that have them. Each value is one number or bool.
            policy_mapping_fn: Gives the id of the policy that plays an agent, from any of `agent_id`, `episode` and `worker`. With None, an agent plays the policy of its own name, or else the only one.
            policies_to_train: The ids of the policies that learn. None is all that can.
            backend: Where remote workers run: in local processes, on a Ray cluster, or "inline" in the driver, for breakpoints and tests.
            resources_per_worker: What each worker reserves on Ray, such as `{"CPU": 2, "GPU": 0.25}`. None is one CPU.
            num_learners: Data-parallel learners that share each minibatch, the driver included.
            learner_threads: The threads that torch uses in the driver. "auto" is one, or up to 8 free cores for a model of 500,000 weights or more.
            max_worker_restarts: How often in a row a dead worker is replaced, with no fragment between, before the run fails.
            sample_timeout_s: Seconds that a remote worker may take over a fragment before it is replaced. None is no limit.
            restart_failed_envs: Whether an env that raises is made anew, in place of ending the run. Its open episode is not reported, and the fifth failure in a row is raised.
            min_time_s_per_reporting: The fewest seconds of training between results.
            min_sample_timesteps_per_reporting: The fewest env steps between results; where none are sampled, rows trained on.
            metrics_num_episodes_for_smoothing: The fewest episodes behind `episode_reward_mean` and the other episode figures. Earlier episodes fill up an iteration that finished fewer.
            metrics_episode_collection_timeout_s: Seconds that a result waits for the episodes in fragments that are still being sampled.
        """
    @overload
    def __init__(self, env: Any = None, config: _Section = None, *, policy: Any, **settings: Any) -> None:
        """With a policy of your own, which may bring further settings."""

class QMIX(qmix.QMIX):
    """Off-policy, for cooperating agents with Discrete actions: their Q-values mix into one."""

    config: qmix.QMIX.Config
    @overload
    def __init__(
        self,
        env: Any = None,
        config: _Section = None,
        *,
        execution_plan: Callable[..., Any] | None = None,
        policy_config: _Section = None,
        env_state: bool | Literal['auto', 'observations'] = 'auto',
        obs_agent_id: bool = True,
        train_batch_size: int = 128,
        target_network_update_freq: int = 200,
        replay_buffer_config: _Section = ...,
        tau: float = 1.0,
        mixer: Literal['qmix', 'vdn'] = 'qmix',
        mixing_embed_dim: int = 32,
        hypernet_embed: int = 64,
        double_q: bool = True,
        n_step: int = 1,
        grad_clip: float | None = 10.0,
        model: _Section = ...,
        exploration_config: _Section = ...,
        gamma: float = 0.99,
        lr: _Schedule = 0.0005,
        lr_schedule: Sequence[Sequence[float]] | None = None,
        optimizer: str | Callable[..., Any] = 'adam',
        optimizer_config: _Section = ...,
        adam_epsilon: float = 1e-08,
        observation_filter: Literal['NoFilter', 'MeanStdFilter'] = 'NoFilter',
        device: str | torch.device = 'cpu',
        compile: bool | None = None,
        training_intensity: float | None = None,
        rollout_fragment_length: int | Literal['auto'] = 4,
        hindsight: _Section | None = None,
        target_network_update_by: Literal['sampled', 'trained'] = 'sampled',
        min_sample_timesteps_per_reporting: int = 1000,
        min_time_s_per_reporting: float = 1.0,
        policies: _Section | Sequence[str] | None = None,
        evaluation_interval: int | None = None,
        evaluation_duration: int = 10,
        evaluation_config: _Section = ...,
        store_buffer_in_checkpoints: bool = False,
        num_workers: int = 0,
        num_envs_per_worker: int = 1,
        batch_mode: Literal['truncate_episodes', 'complete_episodes'] = 'truncate_episodes',
        seed: int | None = None,
        env_config: _Section = ...,
        env_wrappers: Sequence[Any] = ...,
        env_imports: Sequence[str] = ...,
        action_mask_in_info: bool | None = None,
        callbacks: Any = None,
        info_columns: Sequence[str] = ...,
        info_metrics: Sequence[str] = ...,
        policy_mapping_fn: Callable[..., Any] | None = None,
        policies_to_train: Sequence[str] | None = None,
        backend: Literal['multiprocess', 'inline', 'ray'] = 'multiprocess',
        resources_per_worker: _Section | None = None,
        num_learners: int = 1,
        learner_threads: int | Literal['auto'] = 'auto',
        max_worker_restarts: int = 3,
        sample_timeout_s: float | None = None,
        restart_failed_envs: bool = False,
        metrics_num_episodes_for_smoothing: int = 100,
        metrics_episode_collection_timeout_s: float = 0.0,
    ) -> None:
        """Args:
            env_state: Adds the columns `env_state` and `new_env_state`, for a critic that sees more than the actor. True reads the env's `state()`, "observations" joins those of all agents, and "auto" takes the first of these that the env has.
            obs_agent_id: Adds each agent's place in `possible_agents` to its observation, one-hot.
            train_batch_size: Env steps drawn from replay for each update, each with all its agents.
            target_network_update_freq: Steps between two updates of the target network. 0 is after every training update.
            replay_buffer_config: The replay buffer.
            tau: How far a target update moves the target network toward the model. 1 copies it.
            mixer: How the agents' Q-values combine: by a monotonic network ("qmix") or a sum ("vdn").
            mixing_embed_dim: The width of the mixer's hidden layer.
            hypernet_embed: The width of the hypernetworks that make the mixer's weights from the state.
            double_q: Whether the online network picks the next actions that the target network values.
            n_step: Steps of rewards in each return. Shorter fragments are lengthened to this.
            grad_clip: The largest global norm that a gradient may have. None does not clip.
            model: The networks' architecture.
            exploration_config: How the policy explores while it samples. Evaluation is greedy.
            gamma: The discount factor.
            lr: The learning rate. A schedule given here becomes `lr_schedule`.
            lr_schedule: `[[env steps sampled, lr], ...]`, linear between points and flat beyond them. It replaces `lr`; None keeps `lr` constant.
            optimizer: The name of an optimizer in `torch.optim`, such as "adamw" or "rmsprop", or its class.
            optimizer_config: Further keyword arguments for the optimizer, such as `weight_decay`.
            adam_epsilon: The ε in the denominator of Adam and AdamW.
            observation_filter: "MeanStdFilter" normalises observations by their running mean and standard deviation.
            device: Where the learner runs: "cpu", "cuda", "cuda:N", "mps", or "auto" for a GPU if there is one.
            compile: When a loss takes the fast path: None after a few updates, True at once, False never.
            training_intensity: The replay ratio: steps trained on for each step sampled. None is one train batch for each round of fragments, so that more envs mean fewer updates a step.
            rollout_fragment_length: Steps from each env in a fragment. "auto" makes one round of fragments fill a train batch.
            hindsight: Hindsight experience replay (HER), for envs with goals. None is off; `{}` is the defaults.
            target_network_update_by: Whether `target_network_update_freq` counts the steps sampled or the steps trained on.
            min_sample_timesteps_per_reporting: The fewest env steps between results; where none are sampled, rows trained on.
            min_time_s_per_reporting: The fewest seconds of training between results.
            policies: Several policies: a list of ids, or a dict from id to settings, a class or a `PolicySpec`. None is one policy for all agents.
            evaluation_interval: Training iterations between evaluations, which add `evaluation` to a result. None is never.
            evaluation_duration: Episodes in each of those evaluations.
            evaluation_config: Overrides while evaluating, such as `explore`, `env_config` or `max_episode_steps`.
            store_buffer_in_checkpoints: Whether checkpoints hold the contents of replay buffers too.
            num_workers: Remote workers that sample. With 0, the driver samples.
            num_envs_per_worker: Envs that each worker steps together, with one forward pass. A vector env keeps its size.
            batch_mode: Whether episodes may go on in the next fragment, or fragments hold only whole episodes and so may be longer.
            seed: Seeds the envs, weights, exploration and replay. None draws one, kept in `workers.seed`. Asynchronous plans also depend on timing.
            env_config: The arguments that the env is made with.
            env_wrappers: Wrappers around each env, innermost first.
            env_imports: Modules to import, for the env ids that they register.
            action_mask_in_info: Whether the policy obeys an `action_mask` in the env's info. None finds out from the env.
            callbacks: Hooks into episodes and results: a `Callbacks` subclass, an instance, or a dict of functions by the hooks' names.
            info_columns: Keys of each step's info to keep as float32 columns: numbers, bools or arrays of one shape. A step without the key gives 0. A reset's info does not count, and an Atari id's last is lost. A key that has not come after a worker's first episode, or 1,000 steps, earns a warning.
            info_metrics: Keys of the info of each episode's last step to report in `custom_metrics`, as `KEY_mean`, `KEY_min` and `KEY_max` over the episodes that have them. Each value is one number or bool.
            policy_mapping_fn: Gives the id of the policy that plays an agent, from any of `agent_id`, `episode` and `worker`. With None, an agent plays the policy of its own name, or else the only one.
            policies_to_train: The ids of the policies that learn. None is all that can.
            backend: Where remote workers run: in local processes, on a Ray cluster, or "inline" in the driver, for breakpoints and tests.
            resources_per_worker: What each worker reserves on Ray, such as `{"CPU": 2, "GPU": 0.25}`. None is one CPU.
            num_learners: Data-parallel learners that share each minibatch, the driver included.
            learner_threads: The threads that torch uses in the driver. "auto" is one, or up to 8 free cores for a model of 500,000 weights or more.
            max_worker_restarts: How often in a row a dead worker is replaced, with no fragment between, before the run fails.
            sample_timeout_s: Seconds that a remote worker may take over a fragment before it is replaced. None is no limit.
            restart_failed_envs: Whether an env that raises is made anew, in place of ending the run. Its open episode is not reported, and the fifth failure in a row is raised.
            metrics_num_episodes_for_smoothing: The fewest episodes behind `episode_reward_mean` and the other episode figures. Earlier episodes fill up an iteration that finished fewer.
            metrics_episode_collection_timeout_s: Seconds that a result waits for the episodes in fragments that are still being sampled.
        """
    @overload
    def __init__(self, env: Any = None, config: _Section = None, *, policy: Any, **settings: Any) -> None:
        """With a policy of your own, which may bring further settings."""

class AlphaZero(alphazero.AlphaZero):
    """For games and puzzles that can be rewound: a network learns from its own tree search."""

    config: alphazero.AlphaZero.Config
    @overload
    def __init__(
        self,
        env: Any = None,
        config: _Section = None,
        *,
        execution_plan: Callable[..., Any] | None = None,
        policy_config: _Section = None,
        rollout_fragment_length: int | Literal['auto'] = 200,
        train_batch_size: int = 4000,
        sgd_minibatch_size: int = 128,
        num_sgd_iter: int = 30,
        ranked_rewards: _Section = ...,
        simple_optimizer: bool = False,
        replay_buffer_config: _Section = ...,
        lr: _Schedule = 5e-05,
        mcts_config: _Section = ...,
        search: bool = True,
        gamma: float = 0.99,
        lr_schedule: Sequence[Sequence[float]] | None = None,
        grad_clip: float | None = None,
        optimizer: str | Callable[..., Any] = 'adam',
        optimizer_config: _Section = ...,
        adam_epsilon: float = 1e-08,
        model: _Section = ...,
        observation_filter: Literal['NoFilter', 'MeanStdFilter'] = 'NoFilter',
        device: str | torch.device = 'cpu',
        compile: bool | None = None,
        batch_mode: Literal['truncate_episodes', 'complete_episodes'] = 'complete_episodes',
        policies: _Section | Sequence[str] | None = None,
        evaluation_interval: int | None = None,
        evaluation_duration: int = 10,
        evaluation_config: _Section = ...,
        store_buffer_in_checkpoints: bool = False,
        num_workers: int = 0,
        num_envs_per_worker: int = 1,
        seed: int | None = None,
        env_config: _Section = ...,
        env_wrappers: Sequence[Any] = ...,
        env_imports: Sequence[str] = ...,
        action_mask_in_info: bool | None = None,
        callbacks: Any = None,
        info_columns: Sequence[str] = ...,
        info_metrics: Sequence[str] = ...,
        env_state: bool | Literal['auto', 'observations'] = False,
        obs_agent_id: bool = False,
        policy_mapping_fn: Callable[..., Any] | None = None,
        policies_to_train: Sequence[str] | None = None,
        backend: Literal['multiprocess', 'inline', 'ray'] = 'multiprocess',
        resources_per_worker: _Section | None = None,
        num_learners: int = 1,
        learner_threads: int | Literal['auto'] = 'auto',
        max_worker_restarts: int = 3,
        sample_timeout_s: float | None = None,
        restart_failed_envs: bool = False,
        min_time_s_per_reporting: float = 0.0,
        min_sample_timesteps_per_reporting: int = 0,
        metrics_num_episodes_for_smoothing: int = 100,
        metrics_episode_collection_timeout_s: float = 0.0,
    ) -> None:
        """Args:
            rollout_fragment_length: The fewest env steps per env in a fragment, which holds whole episodes.
            train_batch_size: Env steps in a training batch.
            sgd_minibatch_size: The most rows in a minibatch; a pass is cut into near-equal parts. 0 is the whole batch.
            num_sgd_iter: Epochs: passes over each training batch.
            ranked_rewards: How a puzzle's returns are ranked against recent ones.
            simple_optimizer: Whether to train on fresh rollouts only, with no replay buffer.
            replay_buffer_config: The replay buffer, which holds whole batches.
            lr: The learning rate. A schedule given here becomes `lr_schedule`.
            mcts_config: The Monte Carlo tree search.
            search: Whether to act by search. False plays the network alone, and is only for evaluation.
            gamma: The discount factor.
            lr_schedule: `[[env steps sampled, lr], ...]`, linear between points and flat beyond them. It replaces `lr`; None keeps `lr` constant.
            grad_clip: The largest global norm that a gradient may have. None does not clip.
            optimizer: The name of an optimizer in `torch.optim`, such as "adamw" or "rmsprop", or its class.
            optimizer_config: Further keyword arguments for the optimizer, such as `weight_decay`.
            adam_epsilon: The ε in the denominator of Adam and AdamW.
            model: The networks' architecture.
            observation_filter: "MeanStdFilter" normalises observations by their running mean and standard deviation.
            device: Where the learner runs: "cpu", "cuda", "cuda:N", "mps", or "auto" for a GPU if there is one.
            compile: When a loss takes the fast path: None after a few updates, True at once, False never.
            batch_mode: Whether episodes may go on in the next fragment, or fragments hold only whole episodes and so may be longer.
            policies: Several policies: a list of ids, or a dict from id to settings, a class or a `PolicySpec`. None is one policy for all agents.
            evaluation_interval: Training iterations between evaluations, which add `evaluation` to a result. None is never.
            evaluation_duration: Episodes in each of those evaluations.
            evaluation_config: Overrides while evaluating, such as `explore`, `env_config` or `max_episode_steps`.
            store_buffer_in_checkpoints: Whether checkpoints hold the contents of replay buffers too.
            num_workers: Remote workers that sample. With 0, the driver samples.
            num_envs_per_worker: Envs that each worker steps together, with one forward pass. A vector env keeps its size.
            seed: Seeds the envs, weights, exploration and replay. None draws one, kept in `workers.seed`. Asynchronous plans also depend on timing.
            env_config: The arguments that the env is made with.
            env_wrappers: Wrappers around each env, innermost first.
            env_imports: Modules to import, for the env ids that they register.
            action_mask_in_info: Whether the policy obeys an `action_mask` in the env's info. None finds out from the env.
            callbacks: Hooks into episodes and results: a `Callbacks` subclass, an instance, or a dict of functions by the hooks' names.
            info_columns: Keys of each step's info to keep as float32 columns: numbers, bools or arrays of one shape. A step without the key gives 0. A reset's info does not count, and an Atari id's last is lost. A key that has not come after a worker's first episode, or 1,000 steps, earns a warning.
            info_metrics: Keys of the info of each episode's last step to report in `custom_metrics`, as `KEY_mean`, `KEY_min` and `KEY_max` over the episodes that have them. Each value is one number or bool.
            env_state: Adds the columns `env_state` and `new_env_state`, for a critic that sees more than the actor. True reads the env's `state()`, "observations" joins those of all agents, and "auto" takes the first of these that the env has.
            obs_agent_id: Adds each agent's place in `possible_agents` to its observation, one-hot.
            policy_mapping_fn: Gives the id of the policy that plays an agent, from any of `agent_id`, `episode` and `worker`. With None, an agent plays the policy of its own name, or else the only one.
            policies_to_train: The ids of the policies that learn. None is all that can.
            backend: Where remote workers run: in local processes, on a Ray cluster, or "inline" in the driver, for breakpoints and tests.
            resources_per_worker: What each worker reserves on Ray, such as `{"CPU": 2, "GPU": 0.25}`. None is one CPU.
            num_learners: Data-parallel learners that share each minibatch, the driver included.
            learner_threads: The threads that torch uses in the driver. "auto" is one, or up to 8 free cores for a model of 500,000 weights or more.
            max_worker_restarts: How often in a row a dead worker is replaced, with no fragment between, before the run fails.
            sample_timeout_s: Seconds that a remote worker may take over a fragment before it is replaced. None is no limit.
            restart_failed_envs: Whether an env that raises is made anew, in place of ending the run. Its open episode is not reported, and the fifth failure in a row is raised.
            min_time_s_per_reporting: The fewest seconds of training between results.
            min_sample_timesteps_per_reporting: The fewest env steps between results; where none are sampled, rows trained on.
            metrics_num_episodes_for_smoothing: The fewest episodes behind `episode_reward_mean` and the other episode figures. Earlier episodes fill up an iteration that finished fewer.
            metrics_episode_collection_timeout_s: Seconds that a result waits for the episodes in fragments that are still being sampled.
        """
    @overload
    def __init__(self, env: Any = None, config: _Section = None, *, policy: Any, **settings: Any) -> None:
        """With a policy of your own, which may bring further settings."""

class BC(marwil.BC):
    """Offline, for any space: imitates the dataset's actions."""

    config: marwil.BC.Config
    @overload
    def __init__(
        self,
        env: Any = None,
        config: _Section = None,
        *,
        execution_plan: Callable[..., Any] | None = None,
        policy_config: _Section = None,
        lr: _Schedule = 0.001,
        clip_separately: bool = True,
        gamma: float = 0.99,
        lr_schedule: Sequence[Sequence[float]] | None = None,
        grad_clip: float | None = None,
        optimizer: str | Callable[..., Any] = 'adam',
        optimizer_config: _Section = ...,
        adam_epsilon: float = 1e-08,
        model: _Section = ...,
        observation_filter: Literal['NoFilter', 'MeanStdFilter'] = 'NoFilter',
        device: str | torch.device = 'cpu',
        compile: bool | None = None,
        input: str | PathLike[str] | None = None,
        input_max_bytes: int = 2147483648,
        observation_space: Space | None = None,
        action_space: Space | None = None,
        train_batch_size: int = 256,
        min_sample_timesteps_per_reporting: int = 25600,
        policies: _Section | Sequence[str] | None = None,
        evaluation_interval: int | None = None,
        evaluation_duration: int = 10,
        evaluation_config: _Section = ...,
        store_buffer_in_checkpoints: bool = False,
        num_envs_per_worker: int = 1,
        seed: int | None = None,
        env_config: _Section = ...,
        env_wrappers: Sequence[Any] = ...,
        env_imports: Sequence[str] = ...,
        action_mask_in_info: bool | None = None,
        callbacks: Any = None,
        info_metrics: Sequence[str] = ...,
        obs_agent_id: bool = False,
        backend: Literal['multiprocess', 'inline', 'ray'] = 'multiprocess',
        num_learners: int = 1,
        learner_threads: int | Literal['auto'] = 'auto',
        restart_failed_envs: bool = False,
        min_time_s_per_reporting: float = 0.0,
    ) -> None:
        """Args:
            lr: The learning rate. A schedule given here becomes `lr_schedule`.
            clip_separately: Whether a critic that shares no parameter with the actor has `grad_clip` to itself, so that large rewards do not starve the actor.
            gamma: The discount factor.
            lr_schedule: `[[env steps sampled, lr], ...]`, linear between points and flat beyond them. It replaces `lr`; None keeps `lr` constant.
            grad_clip: The largest global norm that a gradient may have. None does not clip.
            optimizer: The name of an optimizer in `torch.optim`, such as "adamw" or "rmsprop", or its class.
            optimizer_config: Further keyword arguments for the optimizer, such as `weight_decay`.
            adam_epsilon: The ε in the denominator of Adam and AdamW.
            model: The networks' architecture.
            observation_filter: "MeanStdFilter" normalises observations by their running mean and standard deviation.
            device: Where the learner runs: "cpu", "cuda", "cuda:N", "mps", or "auto" for a GPU if there is one.
            compile: When a loss takes the fast path: None after a few updates, True at once, False never.
            input: The dataset, which must be given: a folder, file or glob of recorded batches, or "minari:DATASET_ID".
            input_max_bytes: A dataset larger than this, or than a third of the machine's memory, is streamed.
            observation_space: The observation space. None is the env's, or else the dataset's.
            action_space: The action space. None is the env's, or else the dataset's.
            train_batch_size: Rows of the dataset in each update.
            min_sample_timesteps_per_reporting: The fewest rows that each `train()` trains on.
            policies: Several policies: a list of ids, or a dict from id to settings, a class or a `PolicySpec`. None is one policy for all agents.
            evaluation_interval: Training iterations between evaluations, which add `evaluation` to a result. None is never.
            evaluation_duration: Episodes in each of those evaluations.
            evaluation_config: Overrides while evaluating, such as `explore`, `env_config` or `max_episode_steps`.
            store_buffer_in_checkpoints: Whether checkpoints hold the contents of replay buffers too.
            num_envs_per_worker: Envs that each worker steps together, with one forward pass. A vector env keeps its size.
            seed: Seeds the envs, weights, exploration and replay. None draws one, kept in `workers.seed`. Asynchronous plans also depend on timing.
            env_config: The arguments that the env is made with.
            env_wrappers: Wrappers around each env, innermost first.
            env_imports: Modules to import, for the env ids that they register.
            action_mask_in_info: Whether the policy obeys an `action_mask` in the env's info. None finds out from the env.
            callbacks: Hooks into episodes and results: a `Callbacks` subclass, an instance, or a dict of functions by the hooks' names.
            info_metrics: Keys of the info of each episode's last step to report in `custom_metrics`, as `KEY_mean`, `KEY_min` and `KEY_max` over the episodes that have them. Each value is one number or bool.
            obs_agent_id: Adds each agent's place in `possible_agents` to its observation, one-hot.
            backend: Where remote workers run: in local processes, on a Ray cluster, or "inline" in the driver, for breakpoints and tests.
            num_learners: Data-parallel learners that share each minibatch, the driver included.
            learner_threads: The threads that torch uses in the driver. "auto" is one, or up to 8 free cores for a model of 500,000 weights or more.
            restart_failed_envs: Whether an env that raises is made anew, in place of ending the run. Its open episode is not reported, and the fifth failure in a row is raised.
            min_time_s_per_reporting: The fewest seconds of training between results.
        """
    @overload
    def __init__(self, env: Any = None, config: _Section = None, *, policy: Any, **settings: Any) -> None:
        """With a policy of your own, which may bring further settings."""

class MARWIL(marwil.MARWIL):
    """Offline, for any space: imitates most those actions that did better than expected."""

    config: marwil.MARWIL.Config
    @overload
    def __init__(
        self,
        env: Any = None,
        config: _Section = None,
        *,
        execution_plan: Callable[..., Any] | None = None,
        policy_config: _Section = None,
        beta: float = 1.0,
        vf_coeff: float = 1.0,
        max_weight: float = 20.0,
        moving_average_sqd_adv_norm_update_rate: float = 0.01,
        lr: _Schedule = 0.001,
        clip_separately: bool = True,
        gamma: float = 0.99,
        lr_schedule: Sequence[Sequence[float]] | None = None,
        grad_clip: float | None = None,
        optimizer: str | Callable[..., Any] = 'adam',
        optimizer_config: _Section = ...,
        adam_epsilon: float = 1e-08,
        model: _Section = ...,
        observation_filter: Literal['NoFilter', 'MeanStdFilter'] = 'NoFilter',
        device: str | torch.device = 'cpu',
        compile: bool | None = None,
        input: str | PathLike[str] | None = None,
        input_max_bytes: int = 2147483648,
        observation_space: Space | None = None,
        action_space: Space | None = None,
        train_batch_size: int = 256,
        min_sample_timesteps_per_reporting: int = 25600,
        policies: _Section | Sequence[str] | None = None,
        evaluation_interval: int | None = None,
        evaluation_duration: int = 10,
        evaluation_config: _Section = ...,
        store_buffer_in_checkpoints: bool = False,
        num_envs_per_worker: int = 1,
        seed: int | None = None,
        env_config: _Section = ...,
        env_wrappers: Sequence[Any] = ...,
        env_imports: Sequence[str] = ...,
        action_mask_in_info: bool | None = None,
        callbacks: Any = None,
        info_metrics: Sequence[str] = ...,
        obs_agent_id: bool = False,
        backend: Literal['multiprocess', 'inline', 'ray'] = 'multiprocess',
        num_learners: int = 1,
        learner_threads: int | Literal['auto'] = 'auto',
        restart_failed_envs: bool = False,
        min_time_s_per_reporting: float = 0.0,
    ) -> None:
        """Args:
            beta: The inverse temperature of the advantage weights. 0 is behaviour cloning.
            vf_coeff: The weight of the value loss.
            max_weight: The cap on a row's exponential advantage weight.
            moving_average_sqd_adv_norm_update_rate: The step size of the moving average of squared advantages, which normalises them.
            lr: The learning rate. A schedule given here becomes `lr_schedule`.
            clip_separately: Whether a critic that shares no parameter with the actor has `grad_clip` to itself, so that large rewards do not starve the actor.
            gamma: The discount factor.
            lr_schedule: `[[env steps sampled, lr], ...]`, linear between points and flat beyond them. It replaces `lr`; None keeps `lr` constant.
            grad_clip: The largest global norm that a gradient may have. None does not clip.
            optimizer: The name of an optimizer in `torch.optim`, such as "adamw" or "rmsprop", or its class.
            optimizer_config: Further keyword arguments for the optimizer, such as `weight_decay`.
            adam_epsilon: The ε in the denominator of Adam and AdamW.
            model: The networks' architecture.
            observation_filter: "MeanStdFilter" normalises observations by their running mean and standard deviation.
            device: Where the learner runs: "cpu", "cuda", "cuda:N", "mps", or "auto" for a GPU if there is one.
            compile: When a loss takes the fast path: None after a few updates, True at once, False never.
            input: The dataset, which must be given: a folder, file or glob of recorded batches, or "minari:DATASET_ID".
            input_max_bytes: A dataset larger than this, or than a third of the machine's memory, is streamed.
            observation_space: The observation space. None is the env's, or else the dataset's.
            action_space: The action space. None is the env's, or else the dataset's.
            train_batch_size: Rows of the dataset in each update.
            min_sample_timesteps_per_reporting: The fewest rows that each `train()` trains on.
            policies: Several policies: a list of ids, or a dict from id to settings, a class or a `PolicySpec`. None is one policy for all agents.
            evaluation_interval: Training iterations between evaluations, which add `evaluation` to a result. None is never.
            evaluation_duration: Episodes in each of those evaluations.
            evaluation_config: Overrides while evaluating, such as `explore`, `env_config` or `max_episode_steps`.
            store_buffer_in_checkpoints: Whether checkpoints hold the contents of replay buffers too.
            num_envs_per_worker: Envs that each worker steps together, with one forward pass. A vector env keeps its size.
            seed: Seeds the envs, weights, exploration and replay. None draws one, kept in `workers.seed`. Asynchronous plans also depend on timing.
            env_config: The arguments that the env is made with.
            env_wrappers: Wrappers around each env, innermost first.
            env_imports: Modules to import, for the env ids that they register.
            action_mask_in_info: Whether the policy obeys an `action_mask` in the env's info. None finds out from the env.
            callbacks: Hooks into episodes and results: a `Callbacks` subclass, an instance, or a dict of functions by the hooks' names.
            info_metrics: Keys of the info of each episode's last step to report in `custom_metrics`, as `KEY_mean`, `KEY_min` and `KEY_max` over the episodes that have them. Each value is one number or bool.
            obs_agent_id: Adds each agent's place in `possible_agents` to its observation, one-hot.
            backend: Where remote workers run: in local processes, on a Ray cluster, or "inline" in the driver, for breakpoints and tests.
            num_learners: Data-parallel learners that share each minibatch, the driver included.
            learner_threads: The threads that torch uses in the driver. "auto" is one, or up to 8 free cores for a model of 500,000 weights or more.
            restart_failed_envs: Whether an env that raises is made anew, in place of ending the run. Its open episode is not reported, and the fifth failure in a row is raised.
            min_time_s_per_reporting: The fewest seconds of training between results.
        """
    @overload
    def __init__(self, env: Any = None, config: _Section = None, *, policy: Any, **settings: Any) -> None:
        """With a policy of your own, which may bring further settings."""

class IQL(iql.IQL):
    """Offline, for bounded continuous actions: values only actions that the dataset has."""

    config: iql.IQL.Config
    @overload
    def __init__(
        self,
        env: Any = None,
        config: _Section = None,
        *,
        execution_plan: Callable[..., Any] | None = None,
        policy_config: _Section = None,
        lr: _Schedule = 0.0003,
        expectile: float = 0.7,
        beta: float = 3.0,
        max_weight: float = 100.0,
        model: _Section = ...,
        tau: float = 0.005,
        critic_lr: float | None = None,
        gamma: float = 0.99,
        lr_schedule: Sequence[Sequence[float]] | None = None,
        grad_clip: float | None = None,
        optimizer: str | Callable[..., Any] = 'adam',
        optimizer_config: _Section = ...,
        adam_epsilon: float = 1e-08,
        observation_filter: Literal['NoFilter', 'MeanStdFilter'] = 'NoFilter',
        device: str | torch.device = 'cpu',
        compile: bool | None = None,
        input: str | PathLike[str] | None = None,
        input_max_bytes: int = 2147483648,
        observation_space: Space | None = None,
        action_space: Space | None = None,
        train_batch_size: int = 256,
        min_sample_timesteps_per_reporting: int = 25600,
        policies: _Section | Sequence[str] | None = None,
        evaluation_interval: int | None = None,
        evaluation_duration: int = 10,
        evaluation_config: _Section = ...,
        store_buffer_in_checkpoints: bool = False,
        num_envs_per_worker: int = 1,
        seed: int | None = None,
        env_config: _Section = ...,
        env_wrappers: Sequence[Any] = ...,
        env_imports: Sequence[str] = ...,
        action_mask_in_info: bool | None = None,
        callbacks: Any = None,
        info_metrics: Sequence[str] = ...,
        obs_agent_id: bool = False,
        backend: Literal['multiprocess', 'inline', 'ray'] = 'multiprocess',
        num_learners: int = 1,
        learner_threads: int | Literal['auto'] = 'auto',
        restart_failed_envs: bool = False,
        min_time_s_per_reporting: float = 0.0,
    ) -> None:
        """Args:
            lr: The learning rate. A schedule given here becomes `lr_schedule`.
            expectile: The expectile of Q that V learns: 0.5 values the data's policy, near 1 its best.
            beta: The inverse temperature of the advantage weights. 0 is behaviour cloning.
            max_weight: The cap on a row's exponential advantage weight.
            model: The networks' architecture.
            tau: How far a target update moves the target network toward the model. 1 copies it.
            critic_lr: The critics' learning rate. None is `lr`.
            gamma: The discount factor.
            lr_schedule: `[[env steps sampled, lr], ...]`, linear between points and flat beyond them. It replaces `lr`; None keeps `lr` constant.
            grad_clip: The largest global norm that a gradient may have. None does not clip.
            optimizer: The name of an optimizer in `torch.optim`, such as "adamw" or "rmsprop", or its class.
            optimizer_config: Further keyword arguments for the optimizer, such as `weight_decay`.
            adam_epsilon: The ε in the denominator of Adam and AdamW.
            observation_filter: "MeanStdFilter" normalises observations by their running mean and standard deviation.
            device: Where the learner runs: "cpu", "cuda", "cuda:N", "mps", or "auto" for a GPU if there is one.
            compile: When a loss takes the fast path: None after a few updates, True at once, False never.
            input: The dataset, which must be given: a folder, file or glob of recorded batches, or "minari:DATASET_ID".
            input_max_bytes: A dataset larger than this, or than a third of the machine's memory, is streamed.
            observation_space: The observation space. None is the env's, or else the dataset's.
            action_space: The action space. None is the env's, or else the dataset's.
            train_batch_size: Rows of the dataset in each update.
            min_sample_timesteps_per_reporting: The fewest rows that each `train()` trains on.
            policies: Several policies: a list of ids, or a dict from id to settings, a class or a `PolicySpec`. None is one policy for all agents.
            evaluation_interval: Training iterations between evaluations, which add `evaluation` to a result. None is never.
            evaluation_duration: Episodes in each of those evaluations.
            evaluation_config: Overrides while evaluating, such as `explore`, `env_config` or `max_episode_steps`.
            store_buffer_in_checkpoints: Whether checkpoints hold the contents of replay buffers too.
            num_envs_per_worker: Envs that each worker steps together, with one forward pass. A vector env keeps its size.
            seed: Seeds the envs, weights, exploration and replay. None draws one, kept in `workers.seed`. Asynchronous plans also depend on timing.
            env_config: The arguments that the env is made with.
            env_wrappers: Wrappers around each env, innermost first.
            env_imports: Modules to import, for the env ids that they register.
            action_mask_in_info: Whether the policy obeys an `action_mask` in the env's info. None finds out from the env.
            callbacks: Hooks into episodes and results: a `Callbacks` subclass, an instance, or a dict of functions by the hooks' names.
            info_metrics: Keys of the info of each episode's last step to report in `custom_metrics`, as `KEY_mean`, `KEY_min` and `KEY_max` over the episodes that have them. Each value is one number or bool.
            obs_agent_id: Adds each agent's place in `possible_agents` to its observation, one-hot.
            backend: Where remote workers run: in local processes, on a Ray cluster, or "inline" in the driver, for breakpoints and tests.
            num_learners: Data-parallel learners that share each minibatch, the driver included.
            learner_threads: The threads that torch uses in the driver. "auto" is one, or up to 8 free cores for a model of 500,000 weights or more.
            restart_failed_envs: Whether an env that raises is made anew, in place of ending the run. Its open episode is not reported, and the fifth failure in a row is raised.
            min_time_s_per_reporting: The fewest seconds of training between results.
        """
    @overload
    def __init__(self, env: Any = None, config: _Section = None, *, policy: Any, **settings: Any) -> None:
        """With a policy of your own, which may bring further settings."""

class CQL(cql.CQL):
    """Offline, for Discrete or bounded continuous actions: distrusts those the dataset lacks."""

    config: cql.CQL.Config
    @overload
    def __init__(
        self,
        env: Any = None,
        config: _Section = None,
        *,
        execution_plan: Callable[..., Any] | None = None,
        policy_config: _Section = None,
        min_sample_timesteps_per_reporting: int = 5120,
        min_q_weight: float = 5.0,
        num_actions: int = 10,
        lr: _Schedule = 0.0003,
        fixed_alpha: float | None = None,
        initial_alpha: float = 1.0,
        target_entropy: float | Literal['auto'] = 'auto',
        model: _Section = ...,
        tau: float = 0.005,
        critic_lr: float | None = None,
        gamma: float = 0.99,
        lr_schedule: Sequence[Sequence[float]] | None = None,
        grad_clip: float | None = None,
        optimizer: str | Callable[..., Any] = 'adam',
        optimizer_config: _Section = ...,
        adam_epsilon: float = 1e-08,
        observation_filter: Literal['NoFilter', 'MeanStdFilter'] = 'NoFilter',
        device: str | torch.device = 'cpu',
        compile: bool | None = None,
        input: str | PathLike[str] | None = None,
        input_max_bytes: int = 2147483648,
        observation_space: Space | None = None,
        action_space: Space | None = None,
        train_batch_size: int = 256,
        policies: _Section | Sequence[str] | None = None,
        evaluation_interval: int | None = None,
        evaluation_duration: int = 10,
        evaluation_config: _Section = ...,
        store_buffer_in_checkpoints: bool = False,
        num_envs_per_worker: int = 1,
        seed: int | None = None,
        env_config: _Section = ...,
        env_wrappers: Sequence[Any] = ...,
        env_imports: Sequence[str] = ...,
        action_mask_in_info: bool | None = None,
        callbacks: Any = None,
        info_metrics: Sequence[str] = ...,
        obs_agent_id: bool = False,
        backend: Literal['multiprocess', 'inline', 'ray'] = 'multiprocess',
        num_learners: int = 1,
        learner_threads: int | Literal['auto'] = 'auto',
        restart_failed_envs: bool = False,
        min_time_s_per_reporting: float = 0.0,
    ) -> None:
        """Args:
            min_sample_timesteps_per_reporting: The fewest rows that each `train()` trains on.
            min_q_weight: The weight of the conservative penalty. The larger, the closer to behaviour cloning.
            num_actions: Actions per row drawn from the policy, and as many uniformly, to estimate the penalty.
            lr: The learning rate. A schedule given here becomes `lr_schedule`.
            fixed_alpha: A constant temperature α, the weight of the entropy. None learns it.
            initial_alpha: The initial value of the learned temperature.
            target_entropy: The entropy that α is tuned for. "auto" is minus the number of action dimensions.
            model: The networks' architecture.
            tau: How far a target update moves the target network toward the model. 1 copies it.
            critic_lr: The critics' learning rate. None is `lr`.
            gamma: The discount factor.
            lr_schedule: `[[env steps sampled, lr], ...]`, linear between points and flat beyond them. It replaces `lr`; None keeps `lr` constant.
            grad_clip: The largest global norm that a gradient may have. None does not clip.
            optimizer: The name of an optimizer in `torch.optim`, such as "adamw" or "rmsprop", or its class.
            optimizer_config: Further keyword arguments for the optimizer, such as `weight_decay`.
            adam_epsilon: The ε in the denominator of Adam and AdamW.
            observation_filter: "MeanStdFilter" normalises observations by their running mean and standard deviation.
            device: Where the learner runs: "cpu", "cuda", "cuda:N", "mps", or "auto" for a GPU if there is one.
            compile: When a loss takes the fast path: None after a few updates, True at once, False never.
            input: The dataset, which must be given: a folder, file or glob of recorded batches, or "minari:DATASET_ID".
            input_max_bytes: A dataset larger than this, or than a third of the machine's memory, is streamed.
            observation_space: The observation space. None is the env's, or else the dataset's.
            action_space: The action space. None is the env's, or else the dataset's.
            train_batch_size: Rows of the dataset in each update.
            policies: Several policies: a list of ids, or a dict from id to settings, a class or a `PolicySpec`. None is one policy for all agents.
            evaluation_interval: Training iterations between evaluations, which add `evaluation` to a result. None is never.
            evaluation_duration: Episodes in each of those evaluations.
            evaluation_config: Overrides while evaluating, such as `explore`, `env_config` or `max_episode_steps`.
            store_buffer_in_checkpoints: Whether checkpoints hold the contents of replay buffers too.
            num_envs_per_worker: Envs that each worker steps together, with one forward pass. A vector env keeps its size.
            seed: Seeds the envs, weights, exploration and replay. None draws one, kept in `workers.seed`. Asynchronous plans also depend on timing.
            env_config: The arguments that the env is made with.
            env_wrappers: Wrappers around each env, innermost first.
            env_imports: Modules to import, for the env ids that they register.
            action_mask_in_info: Whether the policy obeys an `action_mask` in the env's info. None finds out from the env.
            callbacks: Hooks into episodes and results: a `Callbacks` subclass, an instance, or a dict of functions by the hooks' names.
            info_metrics: Keys of the info of each episode's last step to report in `custom_metrics`, as `KEY_mean`, `KEY_min` and `KEY_max` over the episodes that have them. Each value is one number or bool.
            obs_agent_id: Adds each agent's place in `possible_agents` to its observation, one-hot.
            backend: Where remote workers run: in local processes, on a Ray cluster, or "inline" in the driver, for breakpoints and tests.
            num_learners: Data-parallel learners that share each minibatch, the driver included.
            learner_threads: The threads that torch uses in the driver. "auto" is one, or up to 8 free cores for a model of 500,000 weights or more.
            restart_failed_envs: Whether an env that raises is made anew, in place of ending the run. Its open episode is not reported, and the fifth failure in a row is raised.
            min_time_s_per_reporting: The fewest seconds of training between results.
        """
    @overload
    def __init__(self, env: Any = None, config: _Section = None, *, policy: Any, **settings: Any) -> None:
        """With a policy of your own, which may bring further settings."""
