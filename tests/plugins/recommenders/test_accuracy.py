import pytest

import recbench

SELECTORS = ["ials", "ease", "item-knn", "user-knn", "lightgcn", "mult-vae"]


@pytest.mark.slow
def test_implicit_feedback_models_beat_popularity_on_movielens(real_data):
    table = recbench.evaluate(real_data / "ml-100k", ["popularity", *SELECTORS], k=100)
    popularity_ndcg, *model_ndcgs = table["ndcg@100"]
    assert min(model_ndcgs) > 1.3 * popularity_ndcg


@pytest.mark.slow
def test_ials_and_ease_reach_published_hit_rates(real_data):
    table = recbench.evaluate(real_data / "ml-1m-ncf", ["ials", "ease"], negatives=99, k=10)
    assert table["hr@10"].between(0.71, 0.73).all()
