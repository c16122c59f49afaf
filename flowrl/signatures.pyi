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
            num_sgd_iter: 
            sgd_minibatch_size: 
            reward_scaling: 
            lr: 
            adam_epsilon: 
            grad_clip: 
            lambda_: 
            clip_param: 
            vf_loss_coeff: 
            value_clip: 
            entropy_coeff: 
            kl_coeff: 
            kl_target: 
            early_stop_kl: 
            clip_separately: 
            gamma: 
            lr_schedule: 
            optimizer: 
            optimizer_config: 
            model: 
            observation_filter: 
            device: 
            compile: 
            rollout_fragment_length: 
            train_batch_size: 
            policies: 
            evaluation_interval: 
            evaluation_duration: 
            evaluation_config: 
            store_buffer_in_checkpoints: 
            num_workers: 
            num_envs_per_worker: 
            batch_mode: 
            seed: 
            env_config: 
            env_wrappers: 
            env_imports: 
            action_mask_in_info: 
            callbacks: 
            info_columns: 
            env_state: 
            obs_agent_id: 
            policy_mapping_fn: 
            policies_to_train: 
            backend: 
            resources_per_worker: 
            num_learners: 
            learner_threads: 
            max_worker_restarts: 
            sample_timeout_s: 
            restart_failed_envs: 
            min_time_s_per_reporting: 
            min_sample_timesteps_per_reporting: 
            metrics_num_episodes_for_smoothing: 
            metrics_episode_collection_timeout_s: 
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
            train_batch_size: 
            microbatch_size: 
            min_sample_timesteps_per_reporting: 
            lr: 
            grad_clip: 
            vf_loss_coeff: 
            entropy_coeff: 
            lambda_: 
            clip_separately: 
            gamma: 
            lr_schedule: 
            optimizer: 
            optimizer_config: 
            adam_epsilon: 
            model: 
            observation_filter: 
            device: 
            compile: 
            rollout_fragment_length: 
            policies: 
            evaluation_interval: 
            evaluation_duration: 
            evaluation_config: 
            store_buffer_in_checkpoints: 
            num_workers: 
            num_envs_per_worker: 
            batch_mode: 
            seed: 
            env_config: 
            env_wrappers: 
            env_imports: 
            action_mask_in_info: 
            callbacks: 
            info_columns: 
            env_state: 
            obs_agent_id: 
            policy_mapping_fn: 
            policies_to_train: 
            backend: 
            resources_per_worker: 
            num_learners: 
            learner_threads: 
            max_worker_restarts: 
            sample_timeout_s: 
            restart_failed_envs: 
            min_time_s_per_reporting: 
            metrics_num_episodes_for_smoothing: 
            metrics_episode_collection_timeout_s: 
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
            num_workers: 
            train_batch_size: 
            rollout_fragment_length: 
            min_sample_timesteps_per_reporting: 
            lr: 
            grad_clip: 
            vf_loss_coeff: 
            entropy_coeff: 
            lambda_: 
            clip_separately: 
            gamma: 
            lr_schedule: 
            optimizer: 
            optimizer_config: 
            adam_epsilon: 
            model: 
            observation_filter: 
            device: 
            compile: 
            policies: 
            evaluation_interval: 
            evaluation_duration: 
            evaluation_config: 
            store_buffer_in_checkpoints: 
            num_envs_per_worker: 
            batch_mode: 
            seed: 
            env_config: 
            env_wrappers: 
            env_imports: 
            action_mask_in_info: 
            callbacks: 
            info_columns: 
            env_state: 
            obs_agent_id: 
            policy_mapping_fn: 
            policies_to_train: 
            backend: 
            resources_per_worker: 
            num_learners: 
            learner_threads: 
            max_worker_restarts: 
            sample_timeout_s: 
            restart_failed_envs: 
            min_time_s_per_reporting: 
            metrics_num_episodes_for_smoothing: 
            metrics_episode_collection_timeout_s: 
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
            learner_queue_size: 
            lr: 
            vtrace_clip_rho_threshold: 
            vtrace_clip_pg_rho_threshold: 
            grad_clip: 
            vf_loss_coeff: 
            entropy_coeff: 
            lambda_: 
            clip_separately: 
            gamma: 
            lr_schedule: 
            optimizer: 
            optimizer_config: 
            adam_epsilon: 
            model: 
            observation_filter: 
            device: 
            compile: 
            num_workers: 
            rollout_fragment_length: 
            train_batch_size: 
            broadcast_interval: 
            max_requests_in_flight_per_worker: 
            replay_proportion: 
            replay_buffer_num_slots: 
            min_time_s_per_reporting: 
            num_sgd_iter: 
            sgd_minibatch_size: 
            policies: 
            evaluation_interval: 
            evaluation_duration: 
            evaluation_config: 
            store_buffer_in_checkpoints: 
            num_envs_per_worker: 
            batch_mode: 
            seed: 
            env_config: 
            env_wrappers: 
            env_imports: 
            action_mask_in_info: 
            callbacks: 
            info_columns: 
            env_state: 
            obs_agent_id: 
            policy_mapping_fn: 
            policies_to_train: 
            backend: 
            resources_per_worker: 
            num_learners: 
            learner_threads: 
            max_worker_restarts: 
            sample_timeout_s: 
            restart_failed_envs: 
            min_sample_timesteps_per_reporting: 
            metrics_num_episodes_for_smoothing: 
            metrics_episode_collection_timeout_s: 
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
            circular_buffer_num_batches: 
            circular_buffer_iterations_per_batch: 
            target_network_update_freq: 
            clip_param: 
            target_worker_clipping: 
            tau: 
            use_kl_loss: 
            kl_coeff: 
            kl_target: 
            lr: 
            vtrace_clip_rho_threshold: 
            vtrace_clip_pg_rho_threshold: 
            grad_clip: 
            vf_loss_coeff: 
            entropy_coeff: 
            lambda_: 
            clip_separately: 
            gamma: 
            lr_schedule: 
            optimizer: 
            optimizer_config: 
            adam_epsilon: 
            model: 
            observation_filter: 
            device: 
            compile: 
            num_workers: 
            rollout_fragment_length: 
            train_batch_size: 
            broadcast_interval: 
            max_requests_in_flight_per_worker: 
            replay_proportion: 
            replay_buffer_num_slots: 
            min_time_s_per_reporting: 
            num_sgd_iter: 
            sgd_minibatch_size: 
            policies: 
            evaluation_interval: 
            evaluation_duration: 
            evaluation_config: 
            store_buffer_in_checkpoints: 
            num_envs_per_worker: 
            batch_mode: 
            seed: 
            env_config: 
            env_wrappers: 
            env_imports: 
            action_mask_in_info: 
            callbacks: 
            info_columns: 
            env_state: 
            obs_agent_id: 
            policy_mapping_fn: 
            policies_to_train: 
            backend: 
            resources_per_worker: 
            num_learners: 
            learner_threads: 
            max_worker_restarts: 
            sample_timeout_s: 
            restart_failed_envs: 
            min_sample_timesteps_per_reporting: 
            metrics_num_episodes_for_smoothing: 
            metrics_episode_collection_timeout_s: 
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
            target_network_update_by: 
            tau: 
            grad_clip: 
            exploration_config: 
            gamma: 
            lr: 
            lr_schedule: 
            optimizer: 
            optimizer_config: 
            adam_epsilon: 
            model: 
            observation_filter: 
            device: 
            compile: 
            rollout_fragment_length: 
            train_batch_size: 
            replay_buffer_config: 
            hindsight: 
            target_network_update_freq: 
            min_sample_timesteps_per_reporting: 
            min_time_s_per_reporting: 
            policies: 
            evaluation_interval: 
            evaluation_duration: 
            evaluation_config: 
            store_buffer_in_checkpoints: 
            num_workers: 
            num_envs_per_worker: 
            batch_mode: 
            seed: 
            env_config: 
            env_wrappers: 
            env_imports: 
            action_mask_in_info: 
            callbacks: 
            info_columns: 
            env_state: 
            obs_agent_id: 
            policy_mapping_fn: 
            policies_to_train: 
            backend: 
            resources_per_worker: 
            num_learners: 
            learner_threads: 
            max_worker_restarts: 
            sample_timeout_s: 
            restart_failed_envs: 
            metrics_num_episodes_for_smoothing: 
            metrics_episode_collection_timeout_s: 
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
            tau: 
            double_q: 
            dueling: 
            n_step: 
            noisy: 
            sigma0: 
            num_atoms: 
            v_min: 
            v_max: 
            grad_clip: 
            exploration_config: 
            gamma: 
            lr: 
            lr_schedule: 
            optimizer: 
            optimizer_config: 
            adam_epsilon: 
            model: 
            observation_filter: 
            device: 
            compile: 
            replay_buffer_config: 
            training_intensity: 
            rollout_fragment_length: 
            train_batch_size: 
            hindsight: 
            target_network_update_freq: 
            target_network_update_by: 
            min_sample_timesteps_per_reporting: 
            min_time_s_per_reporting: 
            policies: 
            evaluation_interval: 
            evaluation_duration: 
            evaluation_config: 
            store_buffer_in_checkpoints: 
            num_workers: 
            num_envs_per_worker: 
            batch_mode: 
            seed: 
            env_config: 
            env_wrappers: 
            env_imports: 
            action_mask_in_info: 
            callbacks: 
            info_columns: 
            env_state: 
            obs_agent_id: 
            policy_mapping_fn: 
            policies_to_train: 
            backend: 
            resources_per_worker: 
            num_learners: 
            learner_threads: 
            max_worker_restarts: 
            sample_timeout_s: 
            restart_failed_envs: 
            metrics_num_episodes_for_smoothing: 
            metrics_episode_collection_timeout_s: 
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
            num_workers: 
            rollout_fragment_length: 
            train_batch_size: 
            replay_buffer_config: 
            num_replay_buffer_shards: 
            max_weight_sync_delay: 
            target_network_update_freq: 
            target_network_update_by: 
            n_step: 
            exploration_config: 
            tau: 
            double_q: 
            dueling: 
            noisy: 
            sigma0: 
            num_atoms: 
            v_min: 
            v_max: 
            grad_clip: 
            gamma: 
            lr: 
            lr_schedule: 
            optimizer: 
            optimizer_config: 
            adam_epsilon: 
            model: 
            observation_filter: 
            device: 
            compile: 
            hindsight: 
            min_sample_timesteps_per_reporting: 
            min_time_s_per_reporting: 
            policies: 
            evaluation_interval: 
            evaluation_duration: 
            evaluation_config: 
            store_buffer_in_checkpoints: 
            num_envs_per_worker: 
            batch_mode: 
            seed: 
            env_config: 
            env_wrappers: 
            env_imports: 
            action_mask_in_info: 
            callbacks: 
            info_columns: 
            env_state: 
            obs_agent_id: 
            policy_mapping_fn: 
            policies_to_train: 
            backend: 
            resources_per_worker: 
            num_learners: 
            learner_threads: 
            max_worker_restarts: 
            sample_timeout_s: 
            restart_failed_envs: 
            metrics_num_episodes_for_smoothing: 
            metrics_episode_collection_timeout_s: 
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
            num_envs_per_worker: 
            train_batch_size: 
            num_sgd_iter: 
            sgd_minibatch_size: 
            min_sample_timesteps_per_reporting: 
            lr: 
            optimizer: 
            grad_clip: 
            lambda_: 
            model: 
            exploration_config: 
            gamma: 
            lr_schedule: 
            optimizer_config: 
            adam_epsilon: 
            observation_filter: 
            device: 
            compile: 
            rollout_fragment_length: 
            policies: 
            evaluation_interval: 
            evaluation_duration: 
            evaluation_config: 
            store_buffer_in_checkpoints: 
            num_workers: 
            batch_mode: 
            seed: 
            env_config: 
            env_wrappers: 
            env_imports: 
            action_mask_in_info: 
            callbacks: 
            info_columns: 
            env_state: 
            obs_agent_id: 
            policy_mapping_fn: 
            policies_to_train: 
            backend: 
            resources_per_worker: 
            num_learners: 
            learner_threads: 
            max_worker_restarts: 
            sample_timeout_s: 
            restart_failed_envs: 
            min_time_s_per_reporting: 
            metrics_num_episodes_for_smoothing: 
            metrics_episode_collection_timeout_s: 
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
            lr: 
            fixed_alpha: 
            initial_alpha: 
            target_entropy: 
            model: 
            tau: 
            n_step: 
            critic_lr: 
            random_timesteps: 
            gamma: 
            lr_schedule: 
            grad_clip: 
            optimizer: 
            optimizer_config: 
            adam_epsilon: 
            observation_filter: 
            device: 
            compile: 
            rollout_fragment_length: 
            train_batch_size: 
            replay_buffer_config: 
            target_network_update_freq: 
            target_network_update_by: 
            training_intensity: 
            hindsight: 
            min_sample_timesteps_per_reporting: 
            min_time_s_per_reporting: 
            policies: 
            evaluation_interval: 
            evaluation_duration: 
            evaluation_config: 
            store_buffer_in_checkpoints: 
            num_workers: 
            num_envs_per_worker: 
            batch_mode: 
            seed: 
            env_config: 
            env_wrappers: 
            env_imports: 
            action_mask_in_info: 
            callbacks: 
            info_columns: 
            env_state: 
            obs_agent_id: 
            policy_mapping_fn: 
            policies_to_train: 
            backend: 
            resources_per_worker: 
            num_learners: 
            learner_threads: 
            max_worker_restarts: 
            sample_timeout_s: 
            restart_failed_envs: 
            metrics_num_episodes_for_smoothing: 
            metrics_episode_collection_timeout_s: 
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
            lr: 
            policy_delay: 
            exploration_noise: 
            target_noise: 
            target_noise_clip: 
            model: 
            tau: 
            n_step: 
            critic_lr: 
            random_timesteps: 
            gamma: 
            lr_schedule: 
            grad_clip: 
            optimizer: 
            optimizer_config: 
            adam_epsilon: 
            observation_filter: 
            device: 
            compile: 
            rollout_fragment_length: 
            train_batch_size: 
            replay_buffer_config: 
            target_network_update_freq: 
            target_network_update_by: 
            training_intensity: 
            hindsight: 
            min_sample_timesteps_per_reporting: 
            min_time_s_per_reporting: 
            policies: 
            evaluation_interval: 
            evaluation_duration: 
            evaluation_config: 
            store_buffer_in_checkpoints: 
            num_workers: 
            num_envs_per_worker: 
            batch_mode: 
            seed: 
            env_config: 
            env_wrappers: 
            env_imports: 
            action_mask_in_info: 
            callbacks: 
            info_columns: 
            env_state: 
            obs_agent_id: 
            policy_mapping_fn: 
            policies_to_train: 
            backend: 
            resources_per_worker: 
            num_learners: 
            learner_threads: 
            max_worker_restarts: 
            sample_timeout_s: 
            restart_failed_envs: 
            metrics_num_episodes_for_smoothing: 
            metrics_episode_collection_timeout_s: 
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
            n_critics: 
            n_quantiles: 
            top_quantiles_to_drop_per_net: 
            lr: 
            fixed_alpha: 
            initial_alpha: 
            target_entropy: 
            model: 
            tau: 
            n_step: 
            critic_lr: 
            random_timesteps: 
            gamma: 
            lr_schedule: 
            grad_clip: 
            optimizer: 
            optimizer_config: 
            adam_epsilon: 
            observation_filter: 
            device: 
            compile: 
            rollout_fragment_length: 
            train_batch_size: 
            replay_buffer_config: 
            target_network_update_freq: 
            target_network_update_by: 
            training_intensity: 
            hindsight: 
            min_sample_timesteps_per_reporting: 
            min_time_s_per_reporting: 
            policies: 
            evaluation_interval: 
            evaluation_duration: 
            evaluation_config: 
            store_buffer_in_checkpoints: 
            num_workers: 
            num_envs_per_worker: 
            batch_mode: 
            seed: 
            env_config: 
            env_wrappers: 
            env_imports: 
            action_mask_in_info: 
            callbacks: 
            info_columns: 
            env_state: 
            obs_agent_id: 
            policy_mapping_fn: 
            policies_to_train: 
            backend: 
            resources_per_worker: 
            num_learners: 
            learner_threads: 
            max_worker_restarts: 
            sample_timeout_s: 
            restart_failed_envs: 
            metrics_num_episodes_for_smoothing: 
            metrics_episode_collection_timeout_s: 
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
            env_state: 
            obs_agent_id: 
            train_batch_size: 
            num_sgd_iter: 
            entropy_coeff: 
            model: 
            sgd_minibatch_size: 
            reward_scaling: 
            lr: 
            adam_epsilon: 
            grad_clip: 
            lambda_: 
            clip_param: 
            vf_loss_coeff: 
            value_clip: 
            kl_coeff: 
            kl_target: 
            early_stop_kl: 
            clip_separately: 
            gamma: 
            lr_schedule: 
            optimizer: 
            optimizer_config: 
            observation_filter: 
            device: 
            compile: 
            rollout_fragment_length: 
            policies: 
            evaluation_interval: 
            evaluation_duration: 
            evaluation_config: 
            store_buffer_in_checkpoints: 
            num_workers: 
            num_envs_per_worker: 
            batch_mode: 
            seed: 
            env_config: 
            env_wrappers: 
            env_imports: 
            action_mask_in_info: 
            callbacks: 
            info_columns: 
            policy_mapping_fn: 
            policies_to_train: 
            backend: 
            resources_per_worker: 
            num_learners: 
            learner_threads: 
            max_worker_restarts: 
            sample_timeout_s: 
            restart_failed_envs: 
            min_time_s_per_reporting: 
            min_sample_timesteps_per_reporting: 
            metrics_num_episodes_for_smoothing: 
            metrics_episode_collection_timeout_s: 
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
            env_state: 
            obs_agent_id: 
            train_batch_size: 
            target_network_update_freq: 
            replay_buffer_config: 
            tau: 
            mixer: 
            mixing_embed_dim: 
            hypernet_embed: 
            double_q: 
            n_step: 
            grad_clip: 
            model: 
            exploration_config: 
            gamma: 
            lr: 
            lr_schedule: 
            optimizer: 
            optimizer_config: 
            adam_epsilon: 
            observation_filter: 
            device: 
            compile: 
            training_intensity: 
            rollout_fragment_length: 
            hindsight: 
            target_network_update_by: 
            min_sample_timesteps_per_reporting: 
            min_time_s_per_reporting: 
            policies: 
            evaluation_interval: 
            evaluation_duration: 
            evaluation_config: 
            store_buffer_in_checkpoints: 
            num_workers: 
            num_envs_per_worker: 
            batch_mode: 
            seed: 
            env_config: 
            env_wrappers: 
            env_imports: 
            action_mask_in_info: 
            callbacks: 
            info_columns: 
            policy_mapping_fn: 
            policies_to_train: 
            backend: 
            resources_per_worker: 
            num_learners: 
            learner_threads: 
            max_worker_restarts: 
            sample_timeout_s: 
            restart_failed_envs: 
            metrics_num_episodes_for_smoothing: 
            metrics_episode_collection_timeout_s: 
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
            rollout_fragment_length: 
            train_batch_size: 
            sgd_minibatch_size: 
            num_sgd_iter: 
            ranked_rewards: 
            simple_optimizer: 
            replay_buffer_config: 
            lr: 
            mcts_config: 
            search: 
            gamma: 
            lr_schedule: 
            grad_clip: 
            optimizer: 
            optimizer_config: 
            adam_epsilon: 
            model: 
            observation_filter: 
            device: 
            compile: 
            batch_mode: 
            policies: 
            evaluation_interval: 
            evaluation_duration: 
            evaluation_config: 
            store_buffer_in_checkpoints: 
            num_workers: 
            num_envs_per_worker: 
            seed: 
            env_config: 
            env_wrappers: 
            env_imports: 
            action_mask_in_info: 
            callbacks: 
            info_columns: 
            env_state: 
            obs_agent_id: 
            policy_mapping_fn: 
            policies_to_train: 
            backend: 
            resources_per_worker: 
            num_learners: 
            learner_threads: 
            max_worker_restarts: 
            sample_timeout_s: 
            restart_failed_envs: 
            min_time_s_per_reporting: 
            min_sample_timesteps_per_reporting: 
            metrics_num_episodes_for_smoothing: 
            metrics_episode_collection_timeout_s: 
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
        lambda_: float = 1.0,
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
            lr: 
            lambda_: 
            clip_separately: 
            gamma: 
            lr_schedule: 
            grad_clip: 
            optimizer: 
            optimizer_config: 
            adam_epsilon: 
            model: 
            observation_filter: 
            device: 
            compile: 
            input: 
            input_max_bytes: 
            observation_space: 
            action_space: 
            train_batch_size: 
            min_sample_timesteps_per_reporting: 
            rollout_fragment_length: 
            policies: 
            evaluation_interval: 
            evaluation_duration: 
            evaluation_config: 
            store_buffer_in_checkpoints: 
            num_workers: 
            num_envs_per_worker: 
            batch_mode: 
            seed: 
            env_config: 
            env_wrappers: 
            env_imports: 
            action_mask_in_info: 
            callbacks: 
            info_columns: 
            env_state: 
            obs_agent_id: 
            policy_mapping_fn: 
            policies_to_train: 
            backend: 
            resources_per_worker: 
            num_learners: 
            learner_threads: 
            max_worker_restarts: 
            sample_timeout_s: 
            restart_failed_envs: 
            min_time_s_per_reporting: 
            metrics_num_episodes_for_smoothing: 
            metrics_episode_collection_timeout_s: 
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
        lambda_: float = 1.0,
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
            beta: 
            vf_coeff: 
            max_weight: 
            moving_average_sqd_adv_norm_update_rate: 
            lr: 
            lambda_: 
            clip_separately: 
            gamma: 
            lr_schedule: 
            grad_clip: 
            optimizer: 
            optimizer_config: 
            adam_epsilon: 
            model: 
            observation_filter: 
            device: 
            compile: 
            input: 
            input_max_bytes: 
            observation_space: 
            action_space: 
            train_batch_size: 
            min_sample_timesteps_per_reporting: 
            rollout_fragment_length: 
            policies: 
            evaluation_interval: 
            evaluation_duration: 
            evaluation_config: 
            store_buffer_in_checkpoints: 
            num_workers: 
            num_envs_per_worker: 
            batch_mode: 
            seed: 
            env_config: 
            env_wrappers: 
            env_imports: 
            action_mask_in_info: 
            callbacks: 
            info_columns: 
            env_state: 
            obs_agent_id: 
            policy_mapping_fn: 
            policies_to_train: 
            backend: 
            resources_per_worker: 
            num_learners: 
            learner_threads: 
            max_worker_restarts: 
            sample_timeout_s: 
            restart_failed_envs: 
            min_time_s_per_reporting: 
            metrics_num_episodes_for_smoothing: 
            metrics_episode_collection_timeout_s: 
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
        random_timesteps: int = 0,
        model: _Section = ...,
        tau: float = 0.005,
        n_step: int = 1,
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
            lr: 
            expectile: 
            beta: 
            max_weight: 
            random_timesteps: 
            model: 
            tau: 
            n_step: 
            critic_lr: 
            gamma: 
            lr_schedule: 
            grad_clip: 
            optimizer: 
            optimizer_config: 
            adam_epsilon: 
            observation_filter: 
            device: 
            compile: 
            input: 
            input_max_bytes: 
            observation_space: 
            action_space: 
            train_batch_size: 
            min_sample_timesteps_per_reporting: 
            rollout_fragment_length: 
            policies: 
            evaluation_interval: 
            evaluation_duration: 
            evaluation_config: 
            store_buffer_in_checkpoints: 
            num_workers: 
            num_envs_per_worker: 
            batch_mode: 
            seed: 
            env_config: 
            env_wrappers: 
            env_imports: 
            action_mask_in_info: 
            callbacks: 
            info_columns: 
            env_state: 
            obs_agent_id: 
            policy_mapping_fn: 
            policies_to_train: 
            backend: 
            resources_per_worker: 
            num_learners: 
            learner_threads: 
            max_worker_restarts: 
            sample_timeout_s: 
            restart_failed_envs: 
            min_time_s_per_reporting: 
            metrics_num_episodes_for_smoothing: 
            metrics_episode_collection_timeout_s: 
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
        random_timesteps: int = 0,
        lr: _Schedule = 0.0003,
        fixed_alpha: float | None = None,
        initial_alpha: float = 1.0,
        target_entropy: float | Literal['auto'] = 'auto',
        model: _Section = ...,
        tau: float = 0.005,
        n_step: int = 1,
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
            min_sample_timesteps_per_reporting: 
            min_q_weight: 
            num_actions: 
            random_timesteps: 
            lr: 
            fixed_alpha: 
            initial_alpha: 
            target_entropy: 
            model: 
            tau: 
            n_step: 
            critic_lr: 
            gamma: 
            lr_schedule: 
            grad_clip: 
            optimizer: 
            optimizer_config: 
            adam_epsilon: 
            observation_filter: 
            device: 
            compile: 
            input: 
            input_max_bytes: 
            observation_space: 
            action_space: 
            train_batch_size: 
            rollout_fragment_length: 
            policies: 
            evaluation_interval: 
            evaluation_duration: 
            evaluation_config: 
            store_buffer_in_checkpoints: 
            num_workers: 
            num_envs_per_worker: 
            batch_mode: 
            seed: 
            env_config: 
            env_wrappers: 
            env_imports: 
            action_mask_in_info: 
            callbacks: 
            info_columns: 
            env_state: 
            obs_agent_id: 
            policy_mapping_fn: 
            policies_to_train: 
            backend: 
            resources_per_worker: 
            num_learners: 
            learner_threads: 
            max_worker_restarts: 
            sample_timeout_s: 
            restart_failed_envs: 
            min_time_s_per_reporting: 
            metrics_num_episodes_for_smoothing: 
            metrics_episode_collection_timeout_s: 
        """
    @overload
    def __init__(self, env: Any = None, config: _Section = None, *, policy: Any, **settings: Any) -> None:
        """With a policy of your own, which may bring further settings."""
