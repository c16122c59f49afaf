"""PPO on gymnax's CartPole in Rejax, which compiles env, policy and update into one loop."""

import itertools

import jax
from rejax import PPO
from serving import measure, serve

STEPS = 32 * 2048  # Of one compiled call.

algorithm = PPO.create(
    env="CartPole-v1",
    total_timesteps=STEPS,
    eval_freq=STEPS,
    num_envs=16,
    num_steps=128,
    num_epochs=4,
    num_minibatches=8,
    agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "tanh"},
).replace(eval_callback=lambda *_: ())
train = jax.jit(algorithm.train)


def run(workload: str, seed: int, seconds: float) -> dict[str, float] | None:
    if workload != "ppo-cartpole-tensor":
        return None
    done = itertools.count(STEPS, STEPS)

    def advance() -> int:
        jax.block_until_ready(train(jax.random.PRNGKey(seed)))
        return next(done)

    return measure(advance, STEPS, seconds)


if __name__ == "__main__":
    serve(run)
