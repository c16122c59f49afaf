"""CartPole that sleeps in each step, as a real simulator would keep its worker waiting."""

import time

import gymnasium as gym


class SlowCartPole(gym.Wrapper):
    def __init__(self, step_s: float = 0.005) -> None:
        super().__init__(gym.make("CartPole-v1"))
        self.step_s = step_s

    def step(self, action):
        time.sleep(self.step_s)
        return self.env.step(action)
