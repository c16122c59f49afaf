"""The user's module of `ppo-own-model`, which every contender gets."""

from torch import Tensor, nn


class Residual(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, 64)
        self.block = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 64), nn.GELU())

    def forward(self, obs: Tensor) -> Tensor:
        x = self.first(obs)
        return x + self.block(x)
