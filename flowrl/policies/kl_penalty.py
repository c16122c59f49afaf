"""The adaptive KL penalty of PPO and APPO (Schulman et al. 2017, arXiv 1707.06347, section 4)."""

from torch import Tensor

from flowrl.policies.actor_critic import ActorCriticPolicy

_LIMITS = 1e-12, 1e12  # From zero or infinity, no factor would bring the coefficient back.


class KLPenalized(ActorCriticPolicy):
    """A policy whose loss may add `kl_coeff` × KL, and reports that KL as `kl`.

    The coefficient rises when an update moved the policy too far, and falls when it hardly did.
    """

    @property
    def penalizes_kl(self) -> bool:
        raise NotImplementedError

    def setup(self) -> None:
        if self.penalizes_kl:
            self.kl_coeff = self.add_coefficient("kl_coeff", self.config.kl_coeff)

    def with_kl(
        self, loss: Tensor, stats: dict[str, Tensor], kl: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        return loss + self.kl_coeff * kl if self.penalizes_kl else loss, stats | {"kl": kl}

    def after_update(self, stats: dict[str, float]) -> None:
        if self.penalizes_kl and "kl" in stats:
            kl, target = stats["kl"], self.config.kl_target
            factor = 1.5 if kl > 2 * target else 0.5 if kl < target / 2 else 1.0
            stats["kl_coeff"] = self.kl_coeff.mul_(factor).clamp_(*_LIMITS).item()
