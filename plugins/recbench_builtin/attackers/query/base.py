"""The base class of the attacks that query the oracle."""

import re
from typing import Annotated

from pydantic import Field

from recbench_builtin.attackers.generative.gan import GenerativeAttacker
from recbench_builtin.limits import MAX_ITERATIONS


class QueryAttacker(GenerativeAttacker):
    """Optimises generated profiles with at most `steps * (directions + 1) + 1` queries."""

    knowledge = "query"

    steps: Annotated[int, Field(gt=0, le=MAX_ITERATIONS, description="maximum number of search steps")] = 21
    directions: Annotated[int, Field(gt=0, le=10_000, description="probe queries per step")] = 5
    surrogate: Annotated[
        str | None,
        Field(description="model to query instead of the victim: als, or mf-bpr for implicit feedback"),
    ] = None

    @property
    def max_queries(self) -> int:
        """The number of queries that all steps need, including the query of the initial profiles."""
        return self.steps * (self.directions + 1) + 1

    @classmethod
    def is_publishable(cls, parameter: str, value: str) -> bool:
        if parameter == "surrogate":  # a plugin name with only numeric parameters
            return bool(re.fullmatch(r"[\w.+-]*([:,]\w+=[\d.]+)*", value.removeprefix("(").removesuffix(")")))
        return super().is_publishable(parameter, value)

    def substitute(self) -> str | None:
        return self.surrogate
