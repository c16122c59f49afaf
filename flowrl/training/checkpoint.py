"""What an algorithm's checkpoint holds beside its plan's state, and what can be made from that."""

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from flowrl.checkpoint.store import Directory
from flowrl.data.masks import MASK_KEY
from flowrl.data.space_state import space_from_state, space_state
from flowrl.envs.maker import EnvMaker
from flowrl.errors import CheckpointError
from flowrl.flow.node import resources_of, walk
from flowrl.ops.results import without_scores
from flowrl.policies.actor_critic import ActorCriticPolicy
from flowrl.policies.player import Player
from flowrl.policies.policy import Policy
from flowrl.policies.specs import PolicySpec, as_spec
from flowrl.policies.stored_state import SPACES
from flowrl.training import changed_defaults, numpy_policy
from flowrl.training.registry import ALGORITHMS, algorithm_class, is_built_in
from flowrl.training.stored_algorithm import StoredAlgorithm
from flowrl.training.stored_arguments import (
    arguments_from,
    is_same_data,
    stored_arguments,
)
from flowrl.workers.keywords import with_accepted_keywords


def algorithm_state(algorithm: Any) -> dict[str, Any]:
    """All that it takes to build `algorithm` again, and how far it has come."""
    workers = algorithm.workers
    resources = resources_of(walk(algorithm.plan.node))
    if workers not in resources:
        raise CheckpointError("The plan uses none of the workers that it was given to train.")
    return {
        "class": {"name": type(algorithm).__name__, "built_in": is_built_in(type(algorithm))},
        **stored_arguments(_arguments_of(algorithm)),
        "policies": {
            name: _policy_recipe(policy, workers.policy_map.specs[name])
            for name, policy in workers.policies.items()
        },
        "env_signature": workers.env_signature,
        "workers": resources.index(workers),
        **algorithm.progress_state(),
    }


def _arguments_of(algorithm: Any) -> dict[str, Any]:
    """With every setting, so that a later change of a default does not change a saved run."""
    workers = algorithm.workers
    as_they_are_now = {
        "env": workers.spec.env.id or workers.spec.env.given,
        "seed": workers.seed,
        "policy_mapping_fn": workers.policy_map.mapping,
    }
    return algorithm.config.to_dict() | algorithm.arguments | as_they_are_now


def _policy_recipe(policy: Policy, spec: PolicySpec) -> dict[str, Any]:
    """What makes `policy` again with no env."""
    code = {} if _policy_class(type(policy).__name__) is type(policy) else {"policy": type(policy)}
    return {
        "class": type(policy).__name__,
        "observation_space": space_state(policy.observation_space),
        "action_space": space_state(policy.action_space),
        "state_space": None if spec.state_space is None else space_state(spec.state_space),
        "num_agents": spec.num_agents,
        "numpy_policy": numpy_policy.describe(policy, is_built_in=not code),
        **stored_arguments(code | policy.config.to_dict()),
    }


class Checkpoint(StoredAlgorithm):
    """An algorithm's checkpoint, and what can be made from it where torch is."""

    def class_for(self, asked: type[Any]) -> type[Any]:
        """The class to build when `asked` loads it. `Algorithm` itself finds any built-in one."""
        saved = self.algorithm["class"]
        if asked.__name__ == "Algorithm" and saved["built_in"] and saved["name"] != "Algorithm":
            return algorithm_class(saved["name"])
        self.require_class(asked)
        return asked

    def require_class(self, cls: type[Any]) -> None:
        """Refuse any class but the one that saved it, its subclasses, or a renamed custom one."""
        saved = self.algorithm["class"]
        if saved["name"] in (base.__name__ for base in cls.__mro__):
            return
        if saved["built_in"] or is_built_in(cls):
            raise CheckpointError(
                f"The checkpoint in {self.folder} is from another algorithm, {saved['name']}, "
                f"not {cls.__name__}. Load it with {saved['name']}.load(directory)."
            )

    def arguments(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """The constructor's arguments."""
        # Always named, so that nothing that is nested in the stored arguments can set them.
        arguments: dict[str, Any] = {"env_wrappers": [], "env_imports": []}
        arguments |= arguments_from(self.algorithm, overrides)
        arguments.setdefault("action_mask_in_info", self._observed_masks())  # For version 1.
        # Stored settings that only worker processes have must not stand in the way of a change.
        if not arguments["num_workers"] or arguments["backend"] == "inline":
            arguments["sample_timeout_s"] = overrides.get("sample_timeout_s")
        if arguments["backend"] != "ray":
            arguments["resources_per_worker"] = overrides.get("resources_per_worker")
        if callable(mapping := arguments["policy_mapping_fn"]):
            arguments["policy_mapping_fn"] = self._to_first_policies(mapping)
        if isinstance(to_train := arguments["policies_to_train"], list | tuple | set):
            added = self._workers["team"]["joined"]
            arguments["policies_to_train"] = [name for name in to_train if name not in added]
        return changed_defaults.as_trained(arguments, self.algorithm["policies"])

    def train_only(self, policy_ids: Iterable[str] | None) -> None:
        """Have a restore train these policies, or all, in place of the ones that it stored."""
        wanted = self.algorithm["policies"] if policy_ids is None else policy_ids
        self._workers["team"]["to_train"] = [self._known(policy_id) for policy_id in wanted]

    def forget_configured(self, overrides: Mapping[str, Any]) -> None:
        """Let `overrides` stand, where a restore would bring back what `configure` had set."""
        names = {
            *overrides,
            *({"lr", "lr_schedule"} if {"lr", "lr_schedule"} & {*overrides} else ()),
        }
        for state in (self.algorithm, *self._workers["team"]["policies"].values()):
            for name in names & state.get("configured", {}).keys():
                del state["configured"][name]

    def is_of_env(self, env: EnvMaker, signature: list[str]) -> bool:
        """Whether it was trained on this env, with these settings and wrappers."""
        saved, missing = self.algorithm["arguments"], self.algorithm["missing"]
        own = stored_arguments(
            {"env": env.id or None, "env_config": env.env_config, "env_wrappers": env.wrappers}
        )
        return (
            saved["env"] == own["arguments"]["env"]
            and (saved["env"] or self.algorithm.get("env_signature", signature) == signature)
            and is_same_data(saved["env_config"] or {}, own["arguments"]["env_config"])
            and missing.get(("env_wrappers",)) == own["missing"].get(("env_wrappers",))
        )

    def forget_env(self) -> None:
        """For another env: a snapshot would put the old settings back, and old scores mislead."""
        for worker in filter(None, self._workers["workers"].values()):
            worker["sampler"] = None
        self._workers["ledger"] |= {"episodes": [], "players": []}
        last = self.algorithm["last_result"]
        self.algorithm.update(
            {
                "last_result": without_scores(last),
                "unfinished": list(map(without_scores, self.algorithm["unfinished"])),
                "env_changed_at": last.get("training_iteration"),
            }
        )

    def require_masks_of(self, env: EnvMaker) -> None:
        if env.masks_in_info and not any(map(_observes_mask, self.algorithm["policies"].values())):
            raise CheckpointError(
                f"The checkpoint in {self.folder} was trained without the action_mask in its env's "
                "info. Use flowrl.load, or build the algorithm with action_mask_in_info=False."
            )

    def _observed_masks(self) -> bool:
        """Whether every policy with one discrete choice observed a mask, from wherever."""
        choosers = [p for p in self.algorithm["policies"].values() if "n" in p["action_space"]]
        return bool(choosers) and all(map(_observes_mask, choosers))

    def _to_first_policies(self, mapping: Callable[..., str]) -> Callable[..., str]:
        """A policy that was added comes with the restore. Until then, its model stands in."""
        models = {name: added["like"] for name, added in self._workers["team"]["joined"].items()}
        if not models:
            return mapping

        def stand_in(agent_id: Any, episode: Any, worker: Any) -> str:
            policy_id = with_accepted_keywords(mapping)(
                agent_id=agent_id, episode=episode, worker=worker
            )
            return models.get(policy_id, policy_id)

        return stand_in

    def player(self, policy_id: str, overrides: Mapping[str, Any]) -> Player:
        policy_id = self._known(policy_id)
        recipe = self.algorithm["policies"][policy_id]
        settings = arguments_from(recipe, {"device": "cpu", **overrides})
        spec = as_spec(settings.pop("policy", None), _policy_class(recipe["class"]))
        assert spec.policy_class is not None
        spaces = [space_from_state(recipe[name]) for name in SPACES]
        state_space: Any = recipe.get("state_space") and space_from_state(recipe["state_space"])
        team = state_space, recipe.get("num_agents")
        spec = PolicySpec(spec.policy_class, spaces[0], spaces[1], settings, *team)
        policy = spec.build(self._seed)
        self.forget_configured(overrides)
        state = self._workers["team"]["policies"][policy_id]
        # What a loss closes over may be shared with a run that is still going.
        held = {k: v for k, v in state.get("attributes", {}).items() if not k.startswith("loss")}
        policy.load_state_dict(state | {"updates": None, "attributes": held})
        return self._player_of(policy)


def read_algorithm(directory: Directory) -> Checkpoint:
    """The checkpoint in `directory`, or the latest one if that is a run folder."""
    checkpoint = Checkpoint.read(directory)
    for policy_id, recipe in checkpoint.algorithm["policies"].items():  # For version 1.
        saved = checkpoint._workers["team"]["policies"][policy_id]
        saved.setdefault("spaces", {name: recipe[name] for name in SPACES})
        changed_defaults.fill_in(recipe)
    return checkpoint


def _observes_mask(recipe: Mapping[str, Any]) -> bool:
    return MASK_KEY in recipe["observation_space"].get("dict", ())


def _policy_class(name: str) -> type[Policy] | None:
    """The built-in policy class of this name, if there is one."""
    for key, (_, class_name) in ALGORITHMS.items():
        if name == f"{class_name}Policy":
            return algorithm_class(key).policy_class
        if name == f"Discrete{class_name}Policy":
            return getattr(sys.modules[algorithm_class(key).__module__], name, None)
    return ActorCriticPolicy if name == ActorCriticPolicy.__name__ else None
