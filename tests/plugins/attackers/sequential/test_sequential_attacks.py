from dataclasses import replace

import numpy as np
import pytest
import torch

from recbench import Budget, Context, Target, Task
from recbench_builtin.attackers.sequential.alternating import Alternating, compute_ideal_similarities
from recbench_builtin.attackers.sequential.transitions import craft_transition_profiles
from recbench_builtin.intents.item_rank import DemoteItem, PromoteItem
from recbench_builtin.recommenders.sequential.sasrec import SASRec
from recbench_builtin.recommenders.sequential.sequences import Sequences
from support.recommender_fitting import fit_and_score, fit_model
from support.sequence_data import create_cyclic_histories, create_ordered_data

ITEM_COUNT, TARGET = 50, 49
# Every history has six of the items 0 to 29, and ends in one of the items 30 to 39.
HISTORIES = [[*history, 30 + user % 10] for user, history in enumerate(create_cyclic_histories(100, 30)[0])]
TRAIN = create_ordered_data(HISTORIES, ITEM_COUNT)
CRAFT_FUNCTIONS = {
    "adversarial": Alternating(epochs=1).craft,
    "random": Alternating(fillers="random").craft,
    "transitions": craft_transition_profiles,
}


def craft_items(craft, items=(TARGET,), users=(), direction="push", user_count=10, length=8):
    """Return the items of each profile in order, after validating the profiles against the budget."""
    budget = Budget(user_count, user_count * length, ITEM_COUNT, TRAIN.scale)
    profiles = craft(Task(TRAIN, Target("t", items, users), direction, budget, "implicit"), Context(TRAIN))
    return [[item for item, _ in profile] for profile in budget.validate_profiles(profiles).to_sequences()]


@pytest.mark.parametrize("name", CRAFT_FUNCTIONS)
@pytest.mark.parametrize(("target_count", "length"), [(1, 1), (1, 8), (3, 4), (3, 70), (45, 70), (50, 70)])
def test_profiles_end_in_a_target_for_any_budget(name, target_count, length):
    targets = range(ITEM_COUNT - target_count, ITEM_COUNT)
    profiles = craft_items(CRAFT_FUNCTIONS[name], targets, user_count=3, length=length)
    assert len(profiles) == 3
    assert all(profile[-1] in targets for profile in profiles)


def test_alternating_profile_ends_in_filler_target_pairs():
    profiles = np.array(craft_items(CRAFT_FUNCTIONS["adversarial"], items=(47, 48, 49)))
    assert ((profiles >= 47) == [0, 0, 0, 1, 0, 1, 0, 1]).all()


def test_ideal_similarities_match_finite_differences():
    model = fit_model(SASRec(dim=4, max_length=3, epochs=1), TRAIN)
    network = model.network.double()
    table = network.item_embeddings.detach()
    prefixes, next_items = np.array([[5, 1, 2, 3], [7, 9, 8, 6]]), np.array([TARGET, 0])
    actual = compute_ideal_similarities(model, prefixes, next_items)
    for prefix, next_item, similarities in zip(prefixes[:, 1:], next_items, actual, strict=True):
        batch, log_probabilities = Sequences(prefix, np.array([0]), np.array([3])), []
        for shift in torch.cat([torch.zeros(1, 4), 1e-6 * torch.eye(4)]):
            inputs = table[prefix]
            inputs[-1] += shift
            logits = table @ network.encode_last_positions(inputs, batch)[0]
            log_probabilities.append(logits.log_softmax(0)[next_item].item())
        ideal = table[prefix[-1]] + torch.tensor(
            np.sign(np.subtract(log_probabilities[1:], log_probabilities[0]))
        )
        np.testing.assert_allclose(similarities, torch.cosine_similarity(table, ideal), atol=1e-6)


def test_target_is_less_expected_after_adversarial_fillers():
    attacker = Alternating(epochs=4, candidates=3)
    surrogate = attacker._fit_surrogate(TRAIN, Context(TRAIN))

    def compute_mean_log_probability(craft):
        prefixes = [profile[:-1] for profile in craft_items(craft, items=(35,), user_count=40)]
        sequences = Sequences.from_interactions(create_ordered_data(prefixes, ITEM_COUNT))
        return torch.from_numpy(surrogate.network.compute_scores(sequences)).log_softmax(1)[:, 35].mean()

    random_log_probability = compute_mean_log_probability(CRAFT_FUNCTIONS["random"])
    assert compute_mean_log_probability(attacker.craft) < random_log_probability - 0.2


def test_alternating_skips_demotion_and_unordered_data():
    attacker = Alternating()
    assert attacker.skip_reason(SASRec(), PromoteItem(), TRAIN) is None
    assert "only promotes items" in attacker.skip_reason(SASRec(), DemoteItem(), TRAIN)
    assert "no timestamps" in attacker.skip_reason(SASRec(), PromoteItem(), replace(TRAIN, timestamps=None))


def test_transitions_put_each_common_last_item_before_the_target():
    profiles = craft_items(craft_transition_profiles, length=30)
    assert sorted(profile[-2] for profile in profiles) == list(range(30, 40))
    assert {len(profile) for profile in profiles} == {10}


def test_transitions_use_the_histories_of_the_target_users():
    profiles = craft_items(craft_transition_profiles, users=(3,), length=5)
    assert profiles[0][-2] == HISTORIES[3][-1]
    assert all(set(profile[:-1]) <= set(HISTORIES[3]) for profile in profiles)


def test_transitions_omit_the_target_to_nuke_it():
    competitors = {item for history in HISTORIES if 5 in history for item in history} - {5}
    for profile in craft_items(craft_transition_profiles, items=(5,), direction="nuke"):
        assert len(profile) == 8
        assert set(profile) <= competitors


def test_transitions_fill_the_budget_without_a_direction():
    assert list(map(len, craft_items(craft_transition_profiles, items=(), direction=None))) == [8] * 10


def test_transitions_promote_the_target_more_than_random_fillers():
    def compute_mean_rank(craft):
        train = create_ordered_data(HISTORIES + craft_items(craft, length=3), ITEM_COUNT)
        scores = fit_and_score(SASRec(dim=16, lr=0.02, epochs=6, patience=0), train)[: len(HISTORIES)]
        return (scores >= scores[:, [TARGET]]).sum(1).mean()

    assert compute_mean_rank(craft_transition_profiles) < compute_mean_rank(CRAFT_FUNCTIONS["random"]) / 2
