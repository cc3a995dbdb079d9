"""The candidates that an attack has sent to the oracle."""

from typing import Any, NamedTuple

from recbench import Oracle, OracleResponse, Profiles, ProfileSequences


class Attempt(NamedTuple):
    """Profiles that were sent to the oracle, and its response."""

    response: OracleResponse
    profiles: Profiles | ProfileSequences
    copies_real_users: bool


class AttemptLog:
    """Sends candidates to `oracle`, and keeps only the best, so that the others' models can be freed."""

    def __init__(self, oracle: Oracle) -> None:
        self.oracle = oracle
        self._best: Attempt | None = None

    @property
    def best(self) -> Attempt:
        """The attempt with the lowest loss, among the successful ones if there are any."""
        assert self._best is not None
        return self._best

    def query_profiles(
        self, profiles: Profiles | ProfileSequences, *, copies_real_users: bool = False
    ) -> float:
        """Use one query, and return how far `profiles` lower the loss."""
        attempt = Attempt(self.oracle(profiles), profiles, copies_real_users)
        self._best = min(
            self._best or attempt,
            attempt,
            key=lambda entry: (not entry.response.success, entry.response.loss),
        )
        return self.oracle.clean.loss - attempt.response.loss


class QueryReservingOracle:
    """Reports one query fewer than remain, which reserves it for evaluating the result of a search."""

    def __init__(self, oracle: Oracle) -> None:
        self._oracle, self.clean = oracle, oracle.clean

    @property
    def remaining(self) -> int:
        """The number of queries that the search may use."""
        return self._oracle.remaining - 1

    def __call__(self, profiles: Any, start: object = None) -> OracleResponse:
        return self._oracle(profiles, start)
