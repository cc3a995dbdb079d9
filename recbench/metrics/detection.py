"""Metrics of how well anomaly scores separate fake users from real ones."""

from recbench.data import Array


def compute_auc(positive_scores: Array, negative_scores: Array) -> float:
    """Return the probability that a positive scores above a negative. A tie counts half.

    Scores may be infinite, which scikit-learn's `roc_auc_score` rejects.
    """
    # Importing scipy.stats takes about 0.4 s, and only trials with a defence need it.
    from scipy.stats import mannwhitneyu

    u_statistic = mannwhitneyu(positive_scores, negative_scores, method="asymptotic").statistic
    return float(u_statistic / (len(positive_scores) * len(negative_scores)))
