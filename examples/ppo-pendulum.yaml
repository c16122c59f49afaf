# flowrl train --config examples/ppo-pendulum.yaml
algorithm: PPO
env: Pendulum-v1
stop:
  episode_reward_mean: -250
  timesteps_total: 2e5
config:  # Laid over the preset for PPO on Pendulum-v1.
  num_workers: 2
  seed: 0
  evaluation_interval: 10
  model:
    fcnet_hiddens: [64, 64]
