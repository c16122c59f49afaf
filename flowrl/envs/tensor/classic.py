"""The five classic control tasks, with the constants, spaces and rewards of Gymnasium's.

They compute in float32. The attributes are there for `set_env_parameter`.
"""

import math

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from flowrl.envs.tensor.env import TensorEnv

Stepped = tuple[Tensor, Tensor, Tensor]


def _within(*highs: float) -> Box:
    return Box(-np.array(highs, np.float32), np.array(highs, np.float32))


def _wrapped(angle: Tensor) -> Tensor:
    return (angle + math.pi) % math.tau - math.pi


class CartPole(TensorEnv):
    """Barto, Sutton and Anderson, 1983. The state: position, velocity, angle, angular velocity."""

    max_episode_steps = 500
    gravity, cart_mass, pole_mass, half_length, force, dt = 9.8, 1.0, 0.1, 0.5, 10.0, 0.02
    max_position, max_angle = 2.4, math.radians(12)

    def __init__(self) -> None:
        self.observation_space = _within(2 * self.max_position, np.inf, 2 * self.max_angle, np.inf)
        self.action_space = Discrete(2)

    def reset(self, rows: int) -> Tensor:
        return 0.1 * torch.rand(rows, 4) - 0.05

    def observe(self, state: Tensor) -> Tensor:
        return state

    def step(self, state: Tensor, actions: Tensor) -> Stepped:
        _, velocity, angle, spin = state.unbind(1)
        sin, cos, mass = angle.sin(), angle.cos(), self.cart_mass + self.pole_mass
        lever = self.pole_mass * self.half_length / mass
        push = (actions - 0.5) * (2 * self.force / mass) + lever * spin * spin * sin
        inertia = 4 / 3 * self.half_length - lever * cos * cos
        turning = (self.gravity * sin - cos * push) / inertia
        rates = torch.stack([velocity, push - lever * turning * cos, spin, turning], 1)
        state = state + self.dt * rates
        fallen = (state[:, 0].abs() > self.max_position) | (state[:, 2].abs() > self.max_angle)
        return state, torch.ones_like(angle), fallen


class Pendulum(TensorEnv):
    """The state: the angle from upright, and its rate."""

    max_episode_steps = 200
    gravity, mass, length, dt, max_speed = 10.0, 1.0, 1.0, 0.05, 8.0

    def __init__(self) -> None:
        self.observation_space, self.action_space = _within(1, 1, self.max_speed), _within(2)

    def reset(self, rows: int) -> Tensor:
        angle, spin = (2 * torch.rand(rows, 2) - 1).unbind(1)
        return torch.stack([math.pi * angle, spin], 1)

    def observe(self, state: Tensor) -> Tensor:
        angle, spin = state.unbind(1)
        return torch.stack([angle.cos(), angle.sin(), spin], 1)

    def step(self, state: Tensor, actions: Tensor) -> Stepped:
        (angle, spin), torque = state.unbind(1), actions[:, 0]
        costs = _wrapped(angle).square() + 0.1 * spin.square() + 0.001 * torque.square()
        turning = 1.5 * self.gravity / self.length * angle.sin()
        turning = turning + 3 / (self.mass * self.length**2) * torque
        spin = (spin + self.dt * turning).clamp(-self.max_speed, self.max_speed)
        state = torch.stack([_wrapped(angle + self.dt * spin), spin], 1)
        return state, -costs, torch.zeros_like(angle, dtype=torch.bool)


class MountainCar(TensorEnv):
    """Moore, 1990. The state: position and velocity."""

    max_episode_steps = 200
    force, gravity, goal = 0.001, 0.0025, 0.5

    def __init__(self) -> None:
        self.observation_space = Box(np.float32([-1.2, -0.07]), np.float32([0.6, 0.07]))  # type: ignore[arg-type]
        self.action_space = Discrete(3)

    def reset(self, rows: int) -> Tensor:
        return torch.stack([0.2 * torch.rand(rows) - 0.6, torch.zeros(rows)], 1)

    def observe(self, state: Tensor) -> Tensor:
        return state

    def step(self, state: Tensor, actions: Tensor) -> Stepped:
        state, arrived = self.driven(state, actions - 1.0)
        return state, -torch.ones_like(state[:, 0]), arrived

    def driven(self, state: Tensor, throttle: Tensor) -> tuple[Tensor, Tensor]:
        position, velocity = state.unbind(1)
        velocity = velocity + self.force * throttle - self.gravity * (3 * position).cos()
        velocity = velocity.clamp(-0.07, 0.07)
        position = (position + velocity).clamp(-1.2, 0.6)
        velocity = velocity.masked_fill((position <= -1.2) & (velocity < 0), 0)
        return torch.stack([position, velocity], 1), (position >= self.goal) & (velocity >= 0)


class MountainCarContinuous(MountainCar):
    max_episode_steps = 999
    force, goal = 0.0015, 0.45

    def __init__(self) -> None:
        super().__init__()
        self.action_space = _within(1)

    def step(self, state: Tensor, actions: Tensor) -> Stepped:
        state, arrived = self.driven(state, actions[:, 0])
        return state, 100.0 * arrived - 0.1 * actions[:, 0].square(), arrived


class Acrobot(TensorEnv):
    """Sutton and Barto, 1998, with links of unit length, mass and moment. The state: two angles,
    and their rates.
    """

    max_episode_steps = 500
    gravity, dt = 9.8, 0.2
    max_speeds = 4 * math.pi, 9 * math.pi

    def __init__(self) -> None:
        self.observation_space = _within(1, 1, 1, 1, *self.max_speeds)
        self.action_space = Discrete(3)

    def reset(self, rows: int) -> Tensor:
        return 0.2 * torch.rand(rows, 4) - 0.1

    def observe(self, state: Tensor) -> Tensor:
        upper, lower, *spins = state.unbind(1)
        return torch.stack([upper.cos(), upper.sin(), lower.cos(), lower.sin(), *spins], 1)

    def step(self, state: Tensor, actions: Tensor) -> Stepped:
        torque, dt = actions - 1.0, self.dt
        first = self.rates(state, torque)  # One step of the classic Runge-Kutta method.
        second = self.rates(state + dt / 2 * first, torque)
        third = self.rates(state + dt / 2 * second, torque)
        fourth = self.rates(state + dt * third, torque)
        upper, lower, *spins = (state + dt / 6 * (first + 2 * (second + third) + fourth)).unbind(1)
        spins = [spin.clamp(-most, most) for spin, most in zip(spins, self.max_speeds, strict=True)]
        is_up = upper.cos() + (upper + lower).cos() < -1
        return torch.stack([_wrapped(upper), _wrapped(lower), *spins], 1), 1.0 * is_up - 1, is_up

    def rates(self, state: Tensor, torque: Tensor) -> Tensor:
        upper, lower, upper_spin, lower_spin = state.unbind(1)
        sin, cos = 0.5 * lower.sin(), lower.cos()
        inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
        lower_pull = 0.5 * self.gravity * (upper + lower).sin()
        upper_pull = 1.5 * self.gravity * upper.sin() + lower_pull
        upper_pull = upper_pull - sin * lower_spin * (lower_spin + 2 * upper_spin)
        share = coupling / inertia
        lower_turn = torque + share * upper_pull - sin * upper_spin.square() - lower_pull
        lower_turn = lower_turn / (1.25 - coupling * share)
        upper_turn = -(coupling * lower_turn + upper_pull) / inertia
        return torch.stack([upper_spin, lower_spin, upper_turn, lower_turn], 1)


def by_name(task: str) -> gymnasium.Env:
    """The entry point of their ids. Gymnasium adds the time limit."""
    env = globals()[task]()
    env.max_episode_steps = None
    return env.as_gymnasium()
