"""The dataset contract: a source of interactions, with the parameters of its split."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from recbench.contracts.plugin import Plugin
from recbench.data import Loaded


class Dataset(Plugin):
    """A source of interactions. Implement `load`.

    Every dataset inherits the parameters below. The harness applies them to the result of `load`: it filters
    by `min_rating` and `k_core`, holds out the test set, and then holds out the target set.

    Attributes:
        synthetic: Whether the data is generated. Its label then says so on every record and board.
        reads_paths: True only for the dataset whose `path` parameter implements `-d PATH`.
    """

    kind = "dataset"
    synthetic: ClassVar[bool] = False
    reads_paths: ClassVar[bool] = False

    split: Annotated[
        Literal["auto", "given", "latest", "ratio"],
        Field(description="auto: ratio if test_share is set, else the files' split, else latest"),
    ] = "auto"
    test_share: Annotated[
        float | None, Field(gt=0, lt=1, description="of each user's ratings, for split=ratio; 0.2 if not set")
    ] = None
    target_share: Annotated[
        float, Field(ge=0, lt=1, description="of each user's ratings, held out as the target set")
    ] = 0.0
    split_seed: Annotated[int, Field(description="seeds every random choice of the split")] = 0
    positive_from: Annotated[
        float | None, Field(description="lowest rating that counts as implicit feedback; any if not set")
    ] = None

    min_rating: Annotated[float | None, Field(description="drop the lower ratings, before k_core")] = None
    k_core: Annotated[int, Field(ge=0, description="minimum number of ratings per user and per item")] = 0
    min_user_ratings: Annotated[int | None, Field(ge=0, description="overrides k_core for users")] = None
    min_item_ratings: Annotated[int | None, Field(ge=0, description="overrides k_core for items")] = None

    @classmethod
    def has_public_ids(cls) -> bool:
        """Return True if anyone can obtain this data, so that its user ids may be published."""
        return cls.synthetic

    def load(self) -> Loaded:
        """Read or generate all the interactions, without splitting them.

        The result must be the same on every call, so take any seed from a parameter.

        Returns:
            `Loaded(interactions)`, with `given_test` if the source defines a test set. Ids must be distinct
            strings, every user's items distinct and ascending, and every rating on `interactions.scale`.
            `Interactions.from_matrix` and the functions of `recbench.data.reading` build such data.

        Raises:
            InputError: If the source is missing or malformed. Commands print the message and exit with 2.
        """
        raise NotImplementedError(f"{self.name} must implement load().")
