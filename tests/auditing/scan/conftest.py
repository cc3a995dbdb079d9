import numpy as np
import pandas as pd
import pytest

DAY = 86_400
START = 1_767_225_600  # 2026-01-01


@pytest.fixture
def clean_log():
    """600 users of 200 items over 100 days. All values are independent, and i150 is a rare item."""
    rng = np.random.default_rng(0)
    popularity = 1 / np.arange(10, 210)
    popularity[150] /= 3
    rows = [
        (f"u{user}", f"i{item}")
        for user in range(600)
        for item in rng.choice(200, rng.integers(5, 40), replace=False, p=popularity / popularity.sum())
    ]
    return pd.DataFrame(rows, columns=["user", "item"]).assign(
        rating=rng.integers(1, 6, len(rows)), timestamp=START + rng.integers(100 * DAY, size=len(rows))
    )


@pytest.fixture
def plant(clean_log):
    """Return a function that appends `count` accounts, which rate `target`, to the clean log."""

    def plant(target="i150", rating=5, days=(40, 42), lengths=(5, 40), shared=(), shared_rating=5, count=20):
        rng = np.random.default_rng(1)
        rows = []
        for user in range(count):
            ratings = {f"i{item}": 3 for item in rng.choice(100, rng.integers(*lengths), replace=False) + 50}
            ratings |= dict.fromkeys(shared, shared_rating) | {target: rating}
            rows += [(f"fake{user}", item, value) for item, value in ratings.items()]
        times = START + rng.integers(days[0] * DAY, days[1] * DAY, len(rows))
        fake_rows = pd.DataFrame(rows, columns=["user", "item", "rating"]).assign(timestamp=times)
        return pd.concat([clean_log, fake_rows], ignore_index=True)

    return plant
