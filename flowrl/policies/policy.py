"""`Policy`: a model, the updates that train it, and the way that it acts."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from gymnasium.spaces import Discrete, Space
from pydantic import Field
from torch import Tensor, nn
from torch.optim import Optimizer

from flowrl import fast
from flowrl.acting.behavior import ActingSpec, Behavior, Horizon
from flowrl.acting.filter import MeanStdFilter
from flowrl.acting.own_act import ActBehavior
from flowrl.acting.torch_model import TorchModel, initial_state_of
from flowrl.checkpoint.attributes import AttributeState
from flowrl.data.actions import ActionCodec
from flowrl.data.batch import SampleBatch
from flowrl.data.spaces import warn_of_text
from flowrl.data.weights import ActingModel
from flowrl.errors import ConfigError, DataError
from flowrl.flow.global_draws import libraries_named
from flowrl.flow.shared_variables import SharedVariables
from flowrl.learning.devices import CPU, moved, resolve_device, working_on
from flowrl.learning.update import Update
from flowrl.learning.weights import evaluation_mode, frozen_copy
from flowrl.losses.columns import Minibatch, cut_on_cpu
from flowrl.losses.objective import Loss
from flowrl.maths.distributions import masked
from flowrl.maths.functions import as_arrays
from flowrl.models.encoders import observations_for
from flowrl.models.learning_parts import with_learning_part
from flowrl.models.network import BuiltInModel
from flowrl.models.recurrence import RecurrentState, unrolled_states
from flowrl.policies import checks, joint
from flowrl.policies.config import PolicyConfig
from flowrl.policies.optimizers import make_optimizer
from flowrl.policies.player import Player
from flowrl.policies.schedules import CurrentValues
from flowrl.policies.training import Columns, TrainablePolicy
from flowrl.runtime.generators import seeded_generators
from flowrl.settings import Fraction, Settings, adopt_config, describe_settings, reads_of

Tensors = Mapping[str, Tensor]
"""What a loss is given: a mapping with a tensor for each column of its minibatch."""

_TAU = "How far a target update moves the target network toward the model. 1 copies it."


def _then_finished(init: Callable[..., None]) -> Callable[..., None]:
    """A policy is checked, and its first state noted, after its outermost `__init__`."""

    @functools.wraps(init)
    def wrapper(self: "Policy", *args: Any, **kwargs: Any) -> None:
        if "_building" in vars(self):
            return init(self, *args, **kwargs)
        for name, default in (("state_space", None), ("num_agents", 1)):
            value = kwargs.pop(name, default)  # Here, as a subclass need not know of them.
            if not hasattr(type(self), name):
                setattr(self, name, value)
        with contextlib.ExitStack() as self._building:
            init(self, *args, **kwargs)
            self._finish()
        del self._building
        return None

    return wrapper


class Policy(TrainablePolicy):
    """The base of every policy. A subclass defines `make_model` and `loss`, and maybe a `Config`.

    The model is any module with `act(obs, state, explore) -> (actions, columns, state)`. That gets
    tensors with a row for each env, in evaluation mode and with no gradient. It gives the actions
    as a batch stores them, a dict of further columns, and the next recurrent state, which is None
    unless the model has `initial_state(rows)`. With `acting_parts`, workers get only the submodules
    that it names, and the model's own parameters and buffers.

    Parameters and buffers reach workers, the target network and checkpoints in their own dtype,
    also after they were rebound. So do the numbers, arrays and tensors in the model's attributes,
    in containers and in objects such as a running mean. Such an object, and a module's hooks, must
    be there when `make_model` returns; one that comes later earns a warning.

    A policy has the attributes `model`, `config` and `rng`, a seeded numpy generator. The keywords
    `state_space` and `num_agents` set those attributes.

    Args:
        observation_space: The space of its observations.
        action_space: The space of its actions.
        config: Its settings. None is the defaults.
        seed: Seeds its weights and its random draws. None is a fresh seed.
    """

    Config: Any = PolicyConfig
    """The class of its settings, which a subclass extends as `class Config(Base.Config)`.

    They are checked, saved, and settable from files. One that nothing reads earns a warning.
    """
    config_class: ClassVar[type[PolicyConfig]] = PolicyConfig
    acting_settings: ClassVar[tuple[str, ...]] = ()  # Those that an evaluation may override.
    player_class: ClassVar[type[Player]] = Player
    needs_env_state: ClassVar[bool] = False
    """Whether workers sample the global state for it, unasked, as the column `env_state`."""
    needs_joint_batches: ClassVar[bool] = False
    """Whether it trains on the joint batches that `JoinAgents` gives."""
    on_outputs: Any = None  # For the driver's own behaviour: see `Behavior`.
    state_space: Any
    """The Box of a row of `env_state`, or None without that column."""
    num_agents: int
    """How many `possible_agents` the env has."""
    _own_state: ClassVar[tuple[str, ...]] = ()  # Attributes that a base class sees to itself.
    _may_act_in_numpy = _may_act_in_torch = True
    _building: contextlib.ExitStack

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        base = next(base for base in cls.__mro__[1:] if issubclass(base, Policy))
        adopt_config(cls)
        if missing := [name for name in base.Config.names() if name not in cls.Config.names()]:
            raise ConfigError(
                f"{cls.__name__}'s Config lacks {missing}. Write "
                f"`class Config({base.__name__}.Config)`."
            )
        if cls.has_target and "tau" not in cls.config_class.names():
            fields = {
                "__annotations__": {"tau": Fraction},
                "tau": Field(1.0, description=_TAU),
                "__module__": cls.__module__,
            }
            fields["__qualname__"] = f"{cls.__qualname__}.Config"
            cls.Config = cls.config_class = type("Config", (cls.config_class,), fields)
        if "__init__" in vars(cls):
            cls.__init__ = _then_finished(cls.__init__)  # type: ignore[method-assign]

    @_then_finished
    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        config: Mapping[str, Any] | Settings | None = None,
        seed: int | None = None,
    ) -> None:
        before = set(vars(self))
        super().__init__(seed)
        self.config = config = self.config_class.parse(config).model_copy()
        self.observation_space, self.action_space = observation_space, action_space
        self.observations = observations_for(observation_space, config.model)
        warn_of_text(observation_space)
        self.actions = ActionCodec(action_space)
        self.horizon = Horizon(config.gamma, config.get("n_step", 1))
        self.device = resolve_device(config.device)
        self._building.enter_context(working_on(self.device))
        filtered = config.observation_filter == "MeanStdFilter"
        self.filter = MeanStdFilter(self.observations) if filtered else None
        self._current = CurrentValues(config, self.device)
        self.configured, self._originals, self._followers = {}, {}, []
        self._fixed, self._read = {"device", "compile", "observation_filter", "model"}, set[str]()
        self._player: Player | None = None
        self._own_names = set(vars(self)) - before
        self._building.enter_context(seeded_generators(int(self.rng.integers(2**63))))
        self._building.enter_context(reads_of(config, self._read))
        with reads_of(config, self._fixed):
            self.check_spaces()
            self._build_model()
        self._build_updates()
        self._building.enter_context(reads_of(config, self._fixed))

    def _build_model(self) -> None:
        self._lends_tensors = True
        with working_on(CPU):  # So that a seed gives the same weights on every device.
            self.model = moved(
                self._checked_model(checks.checked_model(self.make_model())), self.device
            )
        self.setup()
        state = checks.checked_state(initial_state_of(self.model, 2))
        self._state_shape = None if state is None else tuple(state.shape[1:])
        self._state_dtype = None if state is None else state.dtype

    def _build_updates(self) -> None:
        if self.has_target:
            self.target_model = frozen_copy(self.model)
        self.updates = checks.checked_updates(self, self.make_updates())
        self._lends_tensors = False
        self._track_weights(checks.checked_parts(self.model, self._acting_parts()))
        for name, update in self.updates.items():
            title = f"{type(self).__name__}'s {name}" + " loss" * (name != "loss")
            seed = int(self.rng.integers(2**63))
            update.belong_to(title, self.config.compile, seed, self.weights_lock)
        self.spec = ActingSpec(
            self.observations,
            self.actions,
            self._acting.layout,
            self._state_shape,
            filters_observations=self.filter is not None,
            compiles=self.config.compile is not False,
        )

    def _finish(self) -> None:
        reach = checks.code_of(self)
        self._all_generators = bool(libraries_named(reach)[0] - {"torch"})
        fixed = self._fixed
        behavior = self.make_behavior()
        checks.check_holds_noise(self, behavior)
        self._fixed = set(fixed)  # What is read from here on is read again at each update.
        self._followers = self._followers_for(self.config)
        self.set_timestep(0)
        models = {"model": self.model} | ({"target": self.target_model} if self.has_target else {})
        self._attributes = {name: AttributeState(m, tensors=False) for name, m in models.items()}
        own = [*models.values(), self.config, *self._current.tensors.values()]
        own += [part for update in self.updates.values() for part in (update, update.optimizer)]
        self._attributes["policy"] = AttributeState(
            self, own, self._own_names | _OWN_NAMES | set(self._own_state)
        )
        for index, function in enumerate(checks.closures_of(self)):
            self._attributes["loss" + "'" * index] = AttributeState(function, own)
        checks.check_on_dummy_batch(self, behavior)
        self._shared = SharedVariables(reach, self._attributes["policy"].kind_of)
        checks.warn_of_unread_settings(self, self._read)

    # What a subclass defines

    def make_model(self) -> nn.Module:
        """Make the model. It may draw from the global generators, which are seeded and put back.

        It may have any dtype, and casts `obs` itself if that is not float32.
        """
        raise ConfigError(f"{type(self).__name__} must define make_model(), to give an nn.Module.")

    def loss(self, batch: Tensors) -> Loss:
        """The loss, which is trained by the settings `optimizer`, `lr` and `grad_clip`.

        Args:
            batch: The minibatch: a tensor for each column that `prepare` gave.

        Returns:
            A scalar to minimise, alone or with a dict of statistics for `result["learner"]`.
        """
        raise NotImplementedError(f"{type(self).__name__} has no loss: use its with_loss().")

    def make_updates(self) -> Mapping[str, Update]:
        """Make the updates by name, which run in this order on each minibatch.

        By default there is one, for `loss`. It is called again on a copy of the policy, to learn
        what a schedule or `configure` changes, so it must have no other effect. A setting that a
        loss keeps from here, and does not read itself, cannot change.
        """
        optimizer = self.make_optimizer(self.model.parameters())
        return {"loss": Update(self.loss, optimizer, grad_clip=self.config.grad_clip)}

    def setup(self) -> None:
        """Make whatever else the losses read, once `self.model` is there."""

    def prepare(self, batch: SampleBatch) -> Columns:
        """The columns that the losses will read, as arrays. Work with no gradient belongs here.

        It runs once for each batch. An override starts from `super().prepare(batch)`, which gives
        observations as the model takes them.

        Args:
            batch: The whole training batch.
        """
        columns = dict(batch.columns)
        convert: Any = self._features
        if self.needs_joint_batches:
            joint.require_joint(self, batch)
            convert = functools.partial(joint.for_each_agent, convert)
        for name in (SampleBatch.OBS, SampleBatch.NEW_OBS):
            if name in columns:
                columns[name] = convert(columns[name])
        if self._state_shape is not None:
            if SampleBatch.RESETS not in columns:
                columns[SampleBatch.RESETS] = np.roll(batch.trajectory_ends(), 1)
            if self.needs_joint_batches:
                columns[SampleBatch.RESETS] = joint.agents_resets(columns)
        return columns

    def _features(self, stored: np.ndarray) -> np.ndarray:
        features, normalizer = (
            self.observations.features(stored),
            self.filter and self.filter.normalizer,
        )
        return normalizer(features) if normalizer else features

    def check_spaces(self) -> None:
        """Raise `ConfigError` if it cannot serve its spaces."""
        checks.check_spaces(self)

    @classmethod
    def for_spaces(cls, observation_space: Space, action_space: Space) -> "type[Policy]":
        """The policy class to build for these spaces, as CQL has another for Discrete actions.

        Args:
            observation_space: The space of the observations.
            action_space: The space of the actions.
        """
        return cls

    @classmethod
    def with_loss(cls, loss: Callable[[Self, Tensors], Loss]) -> type[Self]:
        """A subclass of this policy class that has another loss.

        Args:
            loss: A function of `(policy, batch)`, which takes the place of the method `loss`.
        """
        if not callable(loss):
            raise ConfigError(f"with_loss takes a function of (policy, batch), not {loss!r}.")
        method = loss if inspect.isfunction(loss) else lambda self, batch: loss(self, batch)
        members = {"loss": method, "__module__": "__main__"}  # So that it is pickled by value.
        return type(getattr(loss, "__name__", cls.__name__), (cls,), members)

    # What a subclass may call

    def make_optimizer(self, parameters: Iterable[Any], lr: float | None = None) -> Optimizer:
        """Make the optimizer that the settings `optimizer` and `optimizer_config` describe.

        Args:
            parameters: The parameters to train, or torch's parameter groups.
            lr: The learning rate. None follows the settings `lr` and `lr_schedule`.
        """
        return make_optimizer(
            self.config, parameters, self._current.values["lr"] if lr is None else lr
        )

    def add_learning_part(self, name: str, part: nn.Module) -> None:
        """In `setup`, add a child to the model that workers do not get, such as QMIX's mixer.

        It is trained, saved, and part of the target network.

        Args:
            name: Its attribute on the model.
            part: The module.
        """
        self.model = with_learning_part(self.model, name, part.to(self.device))

    def apply_model(self, model: Any, batch: Tensors, obs: str = "obs", **keywords: Any) -> Any:
        """Run a model on a minibatch, along the batch's sequences if it is recurrent.

        Args:
            model: The policy's `model` or `target_model`. A recurrent one is called as
                `model(obs, state)`, and gives the next state last.
            batch: The minibatch.
            obs: The column to run it on: "obs" or "new_obs".
            **keywords: Passed to the model.

        Returns:
            The model's outputs, without the state. For a joint batch, `[steps, agents, ...]`.
        """
        if self.needs_joint_batches:
            rows = joint.by_agent(batch, obs, self._state_shape is not None)
            return joint.by_step(self._apply(model, rows, obs, keywords), self.num_agents)
        return self._apply(model, batch, obs, keywords)

    def _apply(self, model: Any, batch: Tensors, obs: str, keywords: dict[str, Any]) -> Any:
        if self._state_shape is None:
            return model(batch[obs], **keywords)
        *outputs, _ = model(batch[obs], self._states(model, batch, obs), **keywords)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _states(self, model: Any, batch: Tensors, obs: str = "obs") -> Any:
        """The state before each row, in a form that `model` takes."""
        stored = batch[SampleBatch.STATE_IN if obs == SampleBatch.OBS else SampleBatch.STATE_OUT]
        learns = batch[SampleBatch.WEIGHTS] > 0 if SampleBatch.WEIGHTS in batch else None
        given = RecurrentState(stored.to(self._state_dtype), batch.get(SampleBatch.RESETS), learns)
        if getattr(model, "unrolls", False):
            return given
        return unrolled_states(lambda *x: model(*x)[-1], batch[obs], given, self.sequence_length)

    def masked(self, scores: Tensor, obs: Tensor) -> Tensor:
        """The scores, with those of illegal actions far below all others.

        Args:
            scores: Logits or Q-values, `[..., actions]`.
            obs: The observations, which hold the action mask if there is one.
        """
        return masked(scores, obs, self.observations.mask_slice)

    def infer(self, function: Callable[[Tensors], Any], columns: Columns) -> Any:
        """Run a function of tensors on arrays, in evaluation mode and with no gradient.

        It is for `prepare`, and for operators.

        Args:
            function: Takes a mapping of tensors, and gives tensors, alone or in a tuple or a dict.
            columns: The arrays, by name.

        Returns:
            What `function` gave, as arrays.
        """
        tensors = Minibatch(columns, lambda name: cut_on_cpu(columns, None, name).to(self.device))
        with self._at_work(), torch.no_grad(), evaluation_mode(self.model), self._seeded():
            return as_arrays(function(tensors))

    def _checked_model(self, model: nn.Module) -> nn.Module:
        return model

    def _check_model(self, obs: Tensor) -> None:
        """Raise `ConfigError` if the model does not give what this kind of policy needs."""

    def _counted_from_zero(self, columns: Columns) -> Columns:
        space = self.action_space
        if isinstance(space, Discrete) and space.start and SampleBatch.ACTIONS in columns:
            columns[SampleBatch.ACTIONS] = columns[SampleBatch.ACTIONS] - space.start
        return columns

    # Acting

    @property
    def sequence_length(self) -> int:
        """How many consecutive rows must stay together."""
        return 1 if self._state_shape is None else self.config.model.max_seq_len

    @property
    def needs_complete_episodes(self) -> bool:
        return False

    def compute_actions(
        self, observations: Sequence[Any], explore: bool = False, **options: Any
    ) -> Any:
        """A list with an action of the env's own space for each observation, from one forward pass.

        Args:
            observations: A list of observations, as the env gives them.
            explore: Whether to explore as in training, or act greedily.
            **options: `state` and `agent_ids`, as for `Algorithm.compute_actions`.
        """
        return self._own_player().compute_actions(observations, explore, **options)

    def act_columns(self, stored_obs: np.ndarray, state: np.ndarray | None) -> Columns:
        """The columns that exploring would add to rows with these observations."""
        player = self._own_player()
        actions, outputs, _ = player.act(stored_obs, state, explore=True)
        columns = {SampleBatch.OBS: stored_obs, SampleBatch.ACTIONS: actions}
        player.behavior.annotate(columns, outputs)
        return columns

    def _own_player(self) -> Player:
        self._player = self._player or self.player_class(self, self.seed)
        self._player.behavior.timestep = self._current.timestep
        return self._player

    def make_behavior(self) -> Behavior:
        """A new acting half, for one worker."""
        return ActBehavior(self.spec, self._torch_model(self.act_function()))

    def torch_behavior(self) -> Behavior:
        """`make_behavior()`, with a model in torch even where numpy would do."""
        twin = copy.copy(self)
        twin._may_act_in_numpy = False
        return twin.make_behavior()

    def numpy_behavior(self) -> Behavior:
        """`make_behavior()`, with a model in numpy; or a `ConfigError` that says why not."""
        twin = copy.copy(self)
        twin._may_act_in_torch = False
        return twin.make_behavior()

    def act_function(self) -> Callable[..., Any]:
        """A function of `(model, obs, state, explore)` that does what a model's `act` does."""
        if not callable(getattr(self.model, "act", None)):
            raise checks.missing_act(self)
        return call_act

    def _acting_parts(self) -> Sequence[str] | None:
        return getattr(self.model, "acting_parts", None)

    def acting_copy(self) -> nn.Module:
        """A frozen copy, on the CPU, of the part of the model that acts."""
        with self.lock:
            return moved(frozen_copy(self.model, self._acting_parts()), CPU)

    def _torch_model(self, call: Callable[..., Any]) -> TorchModel:
        if not self._may_act_in_torch:
            raise ConfigError("its model is not a built-in one, or has a hook")
        layout, compiles = self.spec.layout, self.spec.compiles
        return TorchModel(self.acting_copy(), layout, call, compiles, self._all_generators)

    def _acting_model(
        self, networks: Iterable[nn.Module], call: Callable[..., Any], joined: bool = False
    ) -> ActingModel:
        """One that does what `call` does with these networks: in numpy, if they allow it."""
        parameters = [self.model.get_parameter(name) for name in self.spec.layout]
        if not self._may_act_in_torch:
            return fast.required_numpy_model(list(networks), parameters, joined)
        found = self._may_act_in_numpy and fast.numpy_model(list(networks), parameters, joined)
        return found or self._torch_model(call)

    def _with_held_noise(self, kind: Any, actor: Any, *others: Any) -> Behavior:
        model = self._acting_model([actor], _noisy_outputs)
        steps = self.config.model.sde_sample_freq
        return kind(self.spec, model, actor.noise_shape, steps, *others)

    def _built_in_model(self) -> ActingModel:
        return self._acting_model(self.model.acting_networks.values(), BuiltInModel.step)

    def fast_path(self) -> dict[str, str | None]:
        """For each update by name, and for "acting": None if it is on the fast path, or why not."""
        updates = {name: update.obstacle() for name, update in self.updates.items()}
        behavior = self.make_behavior()
        behavior.load(self.snapshot())
        obs = behavior.features(checks.dummy_observations(self))
        inputs = obs, behavior.initial_state(len(obs)), isinstance(behavior, ActBehavior) or None
        return updates | {"acting": behavior.model.obstacle(*inputs)}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.observation_space}, {self.action_space})"


def call_act(model: Any, obs: Tensor, state: Tensor | None, explore: bool) -> Any:
    return model.act(obs, state, explore)


def _noisy_outputs(model: Any, obs: Tensor, state: None, noise: Tensor | None) -> Any:
    return model.actor(obs, noise), None


def require_columns(columns: Columns, *names: str) -> None:
    for name in names:
        if name not in columns:
            raise DataError(
                f"Cannot train on a batch with no {name!r} column: it has {list(columns)}."
            )


# What the base classes keep and save themselves, beyond that which `__init__` sets first.
_OWN_NAMES = {
    *("model", "target_model", "updates", "spec", "weights", "weights_lock", "_acting", "_rest"),
    *("_target", "_first_attributes", "_first_tensors", "_attributes", "_shared", "_building"),
    *("_own_names", "_lends_tensors", "_state_shape", "_state_dtype", "_all_generators"),
    *("state_space", "num_agents"),
}
describe_settings(Policy)
