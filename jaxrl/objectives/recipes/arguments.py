"""The meaning of each setting that several objectives have, for their docstrings."""

SETTINGS = {
    "low": "the probability ratio is clipped below at `1 - low`.",
    "high": "the probability ratio is clipped above at `1 + high`.",
    "kl_weight": "the coefficient of a `k2` KL loss against the starting policy; None for none.",
    "entropy_weight": "the coefficient of the entropy bonus.",
    "emphasis": "weigh each imitated action by p if `likely`, or by `p (1 - p)` if `uncertain`.",
}
