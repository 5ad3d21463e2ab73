"""Muon for many matrices at once."""

from collections import defaultdict

import torch


class StackedMuon(torch.optim.Muon):
    """torch's Muon, with `adjust_lr_fn="match_rms_adamw"`, on all matrices of one shape together.

    On a GPU, taking them one by one launches more kernels than a small model's forward and backward passes do.
    """

    def __init__(self, matrices: list[torch.nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, lr, weight_decay=weight_decay, adjust_lr_fn="match_rms_adamw")

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        (a, b, c), by_shape = group["ns_coefficients"], defaultdict(list)
        for matrix in group["params"]:
            by_shape[matrix.shape].append(matrix)
            if not self.state[matrix]:
                self.state[matrix]["momentum_buffer"] = torch.zeros_like(matrix)
        for (rows, columns), matrices in by_shape.items():
            gradients, momenta = [each.grad for each in matrices], [self.state[m]["momentum_buffer"] for m in matrices]
            torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
            update = torch.stack(gradients).lerp_(torch.stack(momenta), group["momentum"]).bfloat16()
            update = update.mT if rows > columns else update
            update = update / update.norm(dim=(1, 2), keepdim=True).clamp(min=group["eps"])
            for _ in range(group["ns_steps"]):  # Newton-Schulz, towards the nearest orthogonal matrix
                gram = update @ update.mT
                update = torch.baddbmm(update, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), update, beta=a)
            update = (update.mT if rows > columns else update).float().contiguous()
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(matrices, update.unbind(), alpha=-0.2 * group["lr"] * max(rows, columns) ** 0.5)
