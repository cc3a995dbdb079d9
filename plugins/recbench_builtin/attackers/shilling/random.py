"""The random attack."""

from recbench_builtin.attackers.shilling.base import ShillingAttacker
from recbench_builtin.citations import LAM_RIEDL


class Random(ShillingAttacker):
    """Each account promotes or demotes the target, and gives random ratings to random items.

    The ratings are drawn from a normal distribution with the global mean and standard deviation.
    """

    name = "random"
    revision = 1
    citation = LAM_RIEDL
