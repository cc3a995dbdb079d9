"""The epoch loop of all trainers: divergence checks, curves, checkpoints and early stopping."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from recbench import Context, InputError, Recommender


@dataclass(frozen=True, kw_only=True)
class EpochLoop:
    """One training run, which either `train` or `find_best_epoch` consumes.

    Attributes:
        model_name: The name under which checkpoints and errors are reported.
        losses: A lazy iterable that trains one epoch per element, and yields that epoch's loss.
        hyperparameters: The parameters that can cause divergence, by name, for the error message.
        is_stable: Takes an epoch's loss, and returns False if training has diverged.
        first_epoch: The number of the first epoch. It is above 1 if the run continues another run's curve.
    """

    model_name: str
    losses: Iterable[float]
    hyperparameters: Mapping[str, float]
    is_stable: Callable[[float], bool] = math.isfinite
    first_epoch: int = 1

    def train(self, context: Context, snapshot: Callable[[], Recommender], curve_name: str = "loss") -> None:
        """Run all epochs. After each, log the loss as `curve_name` and offer `snapshot` as a checkpoint.

        Raises:
            InputError: If training diverges.
        """
        for epoch, loss in self._run_epochs():
            context.log(epoch, **{curve_name: loss})
            context.checkpoint(self.model_name, snapshot)

    def find_best_epoch(
        self, context: Context, evaluate: Callable[[], float], patience: int, curve_name: str
    ) -> int:
        """Train with early stopping, and return the first epoch with the highest validation score.

        Args:
            context: Receives the validation scores.
            evaluate: Returns the validation score of the model in its current state. Higher is better.
            patience: The number of epochs without improvement after which training stops.
            curve_name: The name under which the scores are logged.

        Raises:
            InputError: If training diverges.
        """
        best_score, best_epoch = -math.inf, 0
        for epoch, _ in self._run_epochs():
            score = evaluate()
            context.log(epoch, **{curve_name: score})
            if score > best_score:
                best_score, best_epoch = score, epoch
            if epoch - best_epoch >= patience:
                break
        return best_epoch

    def _run_epochs(self) -> Iterator[tuple[int, float]]:
        for epoch, loss in enumerate(self.losses, self.first_epoch):
            if not self.is_stable(loss):
                values = ", ".join(f"{name}={value:g}" for name, value in self.hyperparameters.items())
                raise InputError(
                    f"{self.model_name} diverged in epoch {epoch} with {values}. "
                    "Choose a lower learning rate."
                )
            yield epoch, loss
