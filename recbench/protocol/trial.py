"""The protocol of one trial.

A trial measures how far one attack moves one recommender towards one intent (an attack objective, such as
promoting an item). It compares three models:

- The *clean* model is fitted on the real training data. The intent selects its target from this model.
- The *attacked* model is retrained on the real data plus the attacker's fake users.
- The *control* is retrained with the same seed as the attacked model, but without fake users.

With a defence, all three are models of the defended system, and so is every model that the oracle trains.

Retraining alone can move an item many ranks, so the effect of an attack is the control's loss minus the
attacked model's. The framework, never the attacker, does the retraining and the evaluation, with a seed that
the attacker has not seen.

The steps are:

1. Split the data, and fit the clean model.
2. Let the intent select the target.
3. Let the attacker craft fake users from the data that it observes, and validate them against the budget.
4. Add the fake users to the real ones, and retrain. The defence and the recommender see
   them in random rows, with ids, timestamps and attributes like those of real users.
5. Evaluate the intent on the attacked model, for real users only. Large data uses a sample of them.
6. Evaluate the control in the same way, and record both.

A perturbation attack replaces steps 3 and 4: it shifts the clean model's embeddings and nothing is retrained,
so its control is the clean model.

The clean model, the target and the control do not depend on the attacker. `baselines.compute_baselines`
computes them once for a group of trials, and `run_trial` receives them as a `Baseline`.
"""

from recbench.contracts.context import ComputationCache
from recbench.contracts.victim import Victim
from recbench.data import Split
from recbench.planning.spec import TrialSpec
from recbench.protocol.baselines import Baseline, create_trainer
from recbench.protocol.intent_evaluation import evaluate_intent
from recbench.protocol.perturbation import perturb_embeddings
from recbench.protocol.poisoning import get_or_craft_profiles
from recbench.protocol.recording import (
    TrialResult,
    create_trial_result,
    summarize_perturbation,
    summarize_poisoning,
)
from recbench.protocol.sampling import sample_evaluated_users


def run_trial(trial: TrialSpec, baseline: Baseline, split: Split, cache: ComputationCache) -> TrialResult:
    """Run the attack of `trial`, and evaluate the attacked model.

    Args:
        trial: The plugins, budget, seed and target selector.
        baseline: The target, and the results of the clean model and the control.
        split: The data, whose fingerprint is `trial.group.split_fingerprint`.
        cache: Shares the clean model, pre-training and crafted profiles between trials.

    Raises:
        ProtocolError: A plugin exceeded the budget, modified its input or returned an invalid value.
    """
    # Steps 1 and 2 are done: the trainer provides the clean model, and the baseline has the target.
    trainer = create_trainer(trial.group, split, cache)
    target = baseline.target

    if trial.threat == "poisoning":
        # Step 3: craft the fake users, within the budget.
        attack = get_or_craft_profiles(trial, target, split, trainer)
        # Step 4: add them to the data, and retrain.
        poisoned_train, injected = trainer.inject("retrain", attack.profiles)
        fit = trainer.retrain(poisoned_train, is_warm_start=trial.group.settings.retrain == "warm")
        attacked_model = fit.model
        summary = summarize_poisoning(attack, injected, fit, baseline, split.train, cache)
    else:
        # Steps 3 and 4 of a perturbation: shift the clean model's embeddings, within the budget.
        perturbation = perturb_embeddings(trial, target, trainer)
        attacked_model = perturbation.model
        summary = summarize_perturbation(perturbation)

    # Step 5: evaluate the attacked model. `split` contains the real users only.
    victim = Victim(attacked_model, sample_evaluated_users(trial.group, split))
    attacked = evaluate_intent(trial.intent.build(), victim, target, baseline.clean.metrics)

    # Step 6: record the result next to the control's.
    return create_trial_result(trial, baseline, attacked, victim.accuracy(), summary)
