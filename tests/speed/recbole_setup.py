"""RecBole's trainer on recbench's training data.

RecBole pins old libraries, so install it with `pip install --no-deps recbole==1.2.1`, and then
`pip install colorama colorlog plotly psutil pyyaml scikit-learn tensorboard texttable thop tqdm`.
"""

from pathlib import Path

import pandas as pd
import scipy.sparse as sp
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.utils import get_model, get_trainer, init_seed

# RecBole uses aliases that NumPy 2 has removed, and a private method that SciPy has.
Config.compatibility_settings = lambda self: None
sp.dok_matrix._update = lambda self, entries: self._dict.update(entries)


def create_recbole_trainer(model_name, settings, train, *, is_sequential=False):
    """Return RecBole's trainer and its data loader. It writes files to the working directory."""
    Path("ratings").mkdir(exist_ok=True)
    columns = {"user_id:token": train.users, "item_id:token": train.items}
    if is_sequential:
        columns["timestamp:float"] = train.timestamps
        settings = settings | {"load_col": {"inter": ["user_id", "item_id", "timestamp"]}}
    pd.DataFrame(columns).to_csv("ratings/ratings.inter", sep="\t", index=False)
    order = "TO" if is_sequential else "RO"
    train_on_all_data = {"split": {"RS": [1, 0, 0]}, "order": order, "group_by": "user", "mode": "full"}
    settings = settings | {"data_path": ".", "use_gpu": False, "eval_args": train_on_all_data}
    config = Config(model_name, "ratings", config_dict=settings)
    init_seed(0, True)
    batches = data_preparation(config, create_dataset(config))[0]
    # A sequential model has no sample for a user's first item.
    assert len(batches._dataset) == len(train) - is_sequential * (train.user_counts > 0).sum()
    return get_trainer(config["MODEL_TYPE"], model_name)(
        config, get_model(model_name)(config, batches._dataset)
    ), batches
