"""DAgger (Ross et al. 2011, arXiv 1011.0686): imitation, on the states that the pupil visits.

The pupil plays, a scripted expert says what it would have done, and the pupil trains on all the
labels so far. It never sees a reward.
"""

from typing import Any

import numpy as np
from torch import Tensor, nn

import flowrl as fl


def balance(obs: np.ndarray) -> int:
    """The expert: push the cart under the pole, and lean the pole towards the middle."""
    return int(obs @ [0.1, 0.3, 3.0, 1.0] > 0)


class Pupil(nn.Module):
    def __init__(self, scores: nn.Module) -> None:
        super().__init__()
        self.scores = scores

    def act(self, obs: Tensor, state: None, explore: bool) -> Any:
        return self.scores(obs).argmax(1), {}, state


class PupilPolicy(fl.Policy):
    def make_model(self) -> nn.Module:
        return Pupil(fl.Network(self.observation_space, self.config.model, self.action_space.n))

    def loss(self, batch: fl.Tensors) -> fl.Loss:
        scores, labels = self.model.scores(batch["obs"]), batch["actions"]
        agreement = (scores.argmax(1) == labels).float().mean()
        return nn.functional.cross_entropy(scores, labels), {"agreement": agreement}


class Label(fl.Operator):
    def __init__(self, expert: fl.Policy) -> None:
        self.expert = expert

    def __call__(self, batch: fl.SampleBatch) -> fl.SampleBatch:
        return fl.SampleBatch(obs=batch["obs"], actions=self.expert.compute_actions(batch["obs"]))


def dagger_plan(workers: fl.WorkerSet, config: Any) -> fl.LocalIterator[dict[str, Any]]:
    pupil = workers.get_policy()
    expert = fl.scripted_policy(balance)(pupil.observation_space, pupil.action_space)
    labels = fl.ReplayBuffer(100_000, replay_batch_size=config.train_batch_size)
    ask = fl.ParallelRollouts(workers).for_each(Label(expert))
    store = ask.for_each(fl.StoreToReplay(local_buffer=labels))
    train = fl.Replay(local_buffer=labels).for_each(fl.TrainOneStep(workers)).batch(50)
    both = fl.Concurrently([store, train], output_indexes=[1])
    return fl.StandardMetricsReporting(both, workers, config)


SETTINGS = {
    "env": "CartPole-v1",
    "policy": PupilPolicy,
    "execution_plan": dagger_plan,
    "lr": 0.01,
    "train_batch_size": 128,
    "model": {"fcnet_hiddens": [32]},
}


def build(seed: int = 0, **settings: Any) -> fl.Algorithm:
    return fl.Algorithm(config=SETTINGS, seed=seed, **settings)


def main(seed: int = 0) -> dict[str, float]:
    with build(seed) as dagger:
        dagger.run(stop={"timesteps_total": 1024})
        return {"return": dagger.evaluate(100, num_envs_per_worker=100)["episode_reward_mean"]}


if __name__ == "__main__":
    print(main())
