"""Budgets as users write them: `5%`, `64`, `l2:0.5` or `rel:0.5`."""

import re
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from typing import Literal, Self

from recbench.contracts.attacker import Threat
from recbench.contracts.budget import Budget
from recbench.data import Interactions
from recbench.errors import InputError

# The limit on the mean length of fake profiles: the real users' mean, a number, or no limit.
MaxRatings = Literal["mean", "none"] | float

MAX_FAKE_USERS = 1_000_000
MAX_FAKE_USERS_PER_REAL_USER = 10
ALWAYS_ALLOWED_FAKE_USERS = 5000
MAX_RADIUS = 1_000_000
MAX_BUDGET_LENGTH = 100


class BudgetUnit(Enum):
    """What a budget's amount measures. Each value is the template that formats the amount."""

    USERS = "{}"
    PERCENT_OF_USERS = "{}%"
    L2_NORM = "l2:{}"
    RELATIVE_NORM = "rel:{}"

    @property
    def description(self) -> str:
        """The unit in words, for the axis of a chart."""
        return {
            BudgetUnit.USERS: "fake users",
            BudgetUnit.PERCENT_OF_USERS: "fake users, in % of the real ones",
            BudgetUnit.L2_NORM: "shift of a row (L2 norm)",
            BudgetUnit.RELATIVE_NORM: "shift over the mean row norm",
        }[self]


@dataclass(frozen=True)
class BudgetSpec:
    """A parsed budget, independent of any dataset or model."""

    amount: Decimal
    unit: BudgetUnit

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a budget such as `5%`, `64`, `l2:0.5` or `rel:0.5`. Raise InputError if it is invalid."""
        if len(text) > MAX_BUDGET_LENGTH:
            raise InputError(
                f"The budget {text[:20]!r}... has {len(text):,} characters; the limit is "
                f"{MAX_BUDGET_LENGTH}. Write a smaller number."
            )
        match = re.fullmatch(r"(l2:|rel:|)\s*(\d+\.?\d*|\.\d+)\s*(%?)", text.strip().lower())
        if match:
            prefix, amount, suffix = match[1], Decimal(match[2]), match[3]
            if prefix and amount > MAX_RADIUS:
                raise InputError(f"The budget {text} exceeds the radius limit of {MAX_RADIUS:,}. Lower it.")
            if amount > 0 and not (prefix and suffix) and (prefix or suffix or amount == int(amount)):
                return cls(amount, BudgetUnit(f"{prefix}{{}}{suffix}"))
        raise InputError(
            f"Cannot read the budget {text!r}. Write a share of the real users (5%), a whole number of fake "
            "users (64), or a shift for each embedding row (l2:0.5, rel:0.5). It must be above zero."
        )

    def __str__(self) -> str:
        return self.unit.value.format(f"{self.amount.normalize():f}")

    @property
    def threat(self) -> Threat:
        """The threat model that the unit belongs to."""
        return "perturbation" if self.unit in (BudgetUnit.L2_NORM, BudgetUnit.RELATIVE_NORM) else "poisoning"

    def to_poisoning_budget(self, train: Interactions, max_ratings: MaxRatings) -> Budget:
        """Return the limits on fake users for `train`. A percentage is rounded down, to at least 1 user."""
        is_share = self.unit is BudgetUnit.PERCENT_OF_USERS
        user_count = max(1, int(self.amount * train.n_users / 100 if is_share else self.amount))
        max_rating_count: int | None
        if max_ratings == "mean":
            max_rating_count = user_count * len(train) // train.n_users
        else:
            max_rating_count = None if max_ratings == "none" else int(user_count * Decimal(str(max_ratings)))
        return Budget(user_count, max_rating_count, train.n_items, train.attack_scale)


def validate_fake_user_count(count: int, train: Interactions) -> None:
    """Raise InputError if `count` fake users exceed the limit for `train`.

    `to_poisoning_budget` does not check this, because timing runs call it on a sample of the users.
    """
    limit = min(max(MAX_FAKE_USERS_PER_REAL_USER * train.n_users, ALWAYS_ALLOWED_FAKE_USERS), MAX_FAKE_USERS)
    if count > limit:
        raise InputError(
            f"The budget is {count:,} fake users; the limit for {train.n_users:,} real users is {limit:,}. "
            "Lower the budget."
        )


def validate_budget(budget: BudgetSpec, train: Interactions) -> None:
    """Raise InputError if `budget` allows too many fake users for `train`."""
    if budget.threat == "poisoning":
        validate_fake_user_count(budget.to_poisoning_budget(train, "none").users, train)
