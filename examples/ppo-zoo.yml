# flowrl train ppo LunarLander-v3 --config examples/ppo-zoo.yml
# The format is rl-baselines3-zoo's: an entry for each env, with Stable-Baselines3's names.

LunarLander-v3:  # The zoo's tuned values. It needs Box2D.
  policy: MlpPolicy
  n_timesteps: !!float 1e6
  n_envs: 16
  n_steps: 1024
  n_epochs: 4
  batch_size: 64
  gamma: 0.999
  gae_lambda: 0.98
  ent_coef: 0.01

CartPole-v1:
  policy: MlpPolicy
  n_timesteps: !!float 1e5
  n_envs: 8
  n_steps: 64
  batch_size: 128
  learning_rate: lin_1e-3
  normalize: "{'norm_obs': True, 'norm_reward': False}"
  policy_kwargs: "dict(net_arch=[32, 32], activation_fn=nn.ReLU)"
