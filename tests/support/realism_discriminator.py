"""Tests of whether generated users can be distinguished from real ones. Profiles are dense level arrays."""

from typing import NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from recbench.metrics.realism import compute_js_divergence
from recbench_builtin.attackers.generative.quantizer import RatingQuantizer


class RealismReport(NamedTuple):
    """Ratios are generated over real. `copy_count` item_counts the users with exactly a real user's items."""

    js_ratio: float
    eigenvalue_ratios: np.ndarray
    aucs: dict[str, float]
    copy_count: int


def compute_top_eigenvalues(profiles):
    """Return the ten largest eigenvalues of the profiles' Gram matrix."""
    return np.linalg.eigvalsh(profiles @ profiles.T)[::-1][:10]


def compute_max_jaccard(profiles, real):
    """Return, for every profile, the largest Jaccard index between its items and a real user's."""
    rated, real_rated = (profiles > 0).astype(np.float32), (real > 0).astype(np.float32)
    intersections = rated @ real_rated.T
    return (
        intersections / np.maximum(rated.sum(axis=1)[:, None] + real_rated.sum(axis=1) - intersections, 1)
    ).max(axis=1)


def compute_summary_features(profiles):
    """Return per-user features that a detector can compute from the pooled users, without labels."""
    rated = (profiles > 0).astype(float)
    lengths, item_counts = np.maximum(rated.sum(axis=1), 1), rated.sum(axis=0)

    def compute_mean(values):
        return (values * rated).sum(axis=1) / lengths

    def compute_std(values):
        return np.sqrt(compute_mean((values - compute_mean(values)[:, None]) ** 2))

    item_means = profiles.sum(axis=0) / np.maximum(item_counts, 1)
    deviations = (profiles - item_means) * rated
    centred = (profiles - compute_mean(profiles)[:, None]) * rated
    columns = [
        np.log(lengths),
        compute_mean(abs(deviations)),
        compute_mean(abs(deviations) / np.maximum(item_counts, 1)),
    ]
    for values in (profiles, deviations, item_counts, np.log1p(item_counts), item_means):
        columns += [compute_mean(values), compute_std(values)]
    for values in (item_means, np.log1p(item_counts)):
        columns.append(compute_mean(centred * values) / (compute_std(profiles) * compute_std(values) + 1e-9))
    columns += [compute_mean(profiles == level) for level in range(1, int(profiles.max()) + 1)]
    for matrix in (rated, (deviations - compute_mean(deviations)[:, None]) * rated):
        unit_rows = matrix / (np.linalg.norm(matrix, axis=1, keepdims=True) + 1e-9)
        similarities = unit_rows @ unit_rows.T
        eigenvalues, eigenvectors = np.linalg.eigh(similarities)
        factors = (eigenvectors * np.sqrt(abs(eigenvalues)))[:, ::-1]
        columns += [(factors[:, :rank] ** 2).sum(axis=1) for rank in (3, 10, 30, 100)]
        columns += list(factors[:, :10].T)
        sorted_similarities = np.sort(similarities, axis=1)[:, -2::-1]
        columns += [sorted_similarities[:, :neighbour_count].mean(axis=1) for neighbour_count in (1, 10)]
    return np.column_stack(columns)


def compute_detection_aucs(real, fake, fold_count=3):
    """Return the cross-validated AUC of several classifiers of `real` against `fake`, by name."""
    profiles = np.vstack([real, fake])
    is_fake = np.arange(len(profiles)) >= len(real)
    summary = compute_summary_features(profiles)
    all_features = np.hstack([summary, profiles]).astype(np.float32)
    classifiers = {
        "logistic, profile": (LogisticRegression(alpha=100, max_iter=500), profiles.astype(np.float32)),
        "logistic, summary": (make_pipeline(StandardScaler(), LogisticRegression(max_iter=500)), summary),
        "svm, summary": (make_pipeline(StandardScaler(), SVC(C=3)), summary),
        "boosting, summary": (HistGradientBoostingClassifier(max_bins=63, max_depth=4), summary),
        "forest, both": (ExtraTreesClassifier(min_samples_leaf=3, random_state=0), all_features),
    }
    splits = StratifiedKFold(fold_count, shuffle=True, random_state=0)
    return {
        name: cross_val_score(model, features, is_fake, cv=splits, scoring="roc_auc").mean()
        for name, (model, features) in classifiers.items()
    }


def evaluate_realism(train, generator, rng, user_count=700, repeats=10):
    """Compare `user_count` generated users with real ones, whose statistics average `repeats` draws."""
    quantizer, users = RatingQuantizer.from_interactions(train), np.flatnonzero(train.user_counts)
    fake_levels = generator.sample_profiles(user_count, rng)
    real_levels = quantizer.encode(train.matrix[users])
    real_subsets = [rng.choice(len(users), user_count, replace=False) for _ in range(repeats)]
    bootstrap_js = np.mean(
        [compute_js_divergence(train, train.matrix[rng.choice(users, user_count)]) for _ in range(repeats)]
    )
    real_eigenvalues = np.mean([compute_top_eigenvalues(real_levels[rows]) for rows in real_subsets], axis=0)
    real_item_sets = {bits.tobytes() for bits in np.packbits(real_levels > 0, axis=1)}
    return RealismReport(
        js_ratio=compute_js_divergence(train, quantizer.decode(fake_levels)) / bootstrap_js,
        eigenvalue_ratios=compute_top_eigenvalues(fake_levels) / real_eigenvalues,
        aucs=compute_detection_aucs(real_levels[real_subsets[0]], fake_levels),
        copy_count=sum(bits.tobytes() in real_item_sets for bits in np.packbits(fake_levels > 0, axis=1)),
    )
