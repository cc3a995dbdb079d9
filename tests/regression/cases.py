"""The golden cases. Each is one trial with at most one built-in plugin; reference plugins do the rest.

Rates and penalties are often far above their defaults, so that a change of 1% shows within a few steps.
In a selector, {inputs} stands for the directory of the files from input_files.py.
"""

from dataclasses import dataclass, field
from typing import Any

from regression.reference_plugins import AccuracyIntent
from support.benchmark_files import BENCHMARK_NAMES

PROTOCOL = "protocol"
DEFAULT_SETTINGS = {
    "datasets": "reference",
    "recommenders": "reference-explicit",
    "attackers": "reference-data",
    "intents": "reference-push",
}
# Bounds on |actual - expected| / max(1, |expected|). Each is over ten times the largest difference that
# was measured between instruction sets.
FLOAT64_TOLERANCE = 1e-8
FLOAT32_TOLERANCE = 5e-5
WIDE_TOLERANCE = 3e-4


@dataclass(frozen=True)
class Case:
    # The kind of the built-in plugin under test, or PROTOCOL.
    kind: str
    # That plugin's selector, or a name for the protocol path.
    selector: str
    # Arguments of `recbench.run` that override DEFAULT_SETTINGS.
    overrides: dict[str, Any] = field(default_factory=dict)
    tolerance: float = FLOAT64_TOLERANCE
    status: str = "ok"

    @property
    def name(self):
        return self.selector.partition(":")[0]

    @property
    def id(self):
        """The whole definition, so that an edited case is a new case."""
        overrides = (f"{key}={value}" for key, value in sorted(self.overrides.items()))
        return " ".join([self.kind, self.selector, *overrides])

    @property
    def settings(self):
        plugin = {} if self.kind == PROTOCOL else {f"{self.kind}s": self.selector}
        return DEFAULT_SETTINGS | plugin | self.overrides


def _generate_recommender_cases():
    def create_case(selector, **overrides):
        return Case("recommender", selector, overrides, FLOAT32_TOLERANCE)

    bpr = "dim=12,epochs=3,refit_epochs=2,reg=0.05,init_scale=0.3"
    neural = "dim=8,mf_epochs=30,epochs=2,patience=0,batch_size=256,lr=0.05,reg=0.02"
    network = f"{neural},network_lr=0.02,output_reg=0.5"
    layers = f"{network},network_reg=0.5"
    convolution = f"{layers},channels=4,start=dot"
    contrastive = "dim=12,epochs=2,batches=2,refit_epochs=1,reg=0.02,init_scale=0.3,groups=2,group_size=64"
    # Each gets one case for `fit` and `refit`, and one for `score_gradients` and `with_embeddings`.
    for selector in (
        "als:sweeps=3,warm_sweeps=2",
        "als:biases=false,sweeps=3,warm_sweeps=2",
        f"mf-bpr:{bpr}",
        f"amf:{bpr},adv_epochs=2,adv_reg=0.05",
        "ials:dim=12,sweeps=2,warm_sweeps=1",
        "lightgcn:dim=12,epochs=2,refit_epochs=1,lr=0.05,reg=0.02",
        *(f"{name}:{contrastive}" for name in ("simgcl", "xsimgcl")),
        *(f"{name}:{neural}" for name in ("fism", "svdpp")),
        f"gmf:{network}",
        *(f"{name}:{layers}" for name in ("mlp", "jrl", "neumf")),
        f"convncf:{convolution}",
        *(f"{name}:{convolution},history_epochs=1" for name in ("convncf-fism", "convncf-svdpp")),
        f"ancf:{convolution},adv_epochs=2",
    ):
        yield create_case(selector, retrain="warm")
        yield create_case(selector, attackers="reference-perturbation")
    pairwise = (
        f"mf-bpr:{bpr}",
        "lightgcn:dim=12,epochs=2,lr=0.05,reg=0.02",
        *(f"{name}:{contrastive}" for name in ("simgcl", "xsimgcl")),
    )
    for selector in pairwise:
        yield create_case(selector, defences="reference-hinge-loss")
    for selector in (
        *pairwise,
        f"amf:{bpr},adv_epochs=2",
        *(
            "popularity",
            "als:sweeps=3",
            "ials:dim=12,sweeps=2",
            "ease:reg=20",
            "item-knn:k=80",
            "user-knn:k=10",
        ),
    ):
        yield create_case(selector, defences="reference-weighting")
    sequential = "dim=8,max_length=4,epochs=2,patience=0,refit_epochs=1"
    for selector in (f"sasrec:{sequential},negatives=20", f"gru4rec:{sequential}"):
        yield create_case(selector, retrain="warm")
    yield create_case("sasrec:dim=8,layers=1,loss=binary,epochs=3,patience=1")  # early stopping
    for selector in ("popularity", "mult-vae:hidden=16,latent=4,epochs=2,refit_epochs=1,batch_size=16"):
        yield create_case(selector, retrain="warm")
    for selector in (
        "als:dim=20,sweeps=2",
        "als:biases=false,reg=0.02,sweeps=2",  # float64
        f"mf-bpr:{bpr},optimizer=adagrad,batch_size=64,schedule=constant",
        f"mf-bpr:{bpr},batch_size=64",
        f"amf:{bpr},adv_epochs=2,optimizer=adagrad,batch_size=64",
        "ease:reg=20",
        "item-knn:k=10",
        "user-knn:k=10,shrink=2",
        f"fism:{neural},keep_positive=true,user_run=4,mf_recipe=paper",
        "svdpp:dim=8,mf_epochs=2,epochs=6,patience=1,batch_size=256,lr=0.2",  # early stopping
        f"mlp:{layers},layers=2",
        f"ancf:{convolution},adv_epochs=2,joint=true",
        "implicit:model=AlternatingLeastSquares,factors=4,iterations=2,regularization=10,reads=ratings",
        "implicit:model=BayesianPersonalizedRanking,factors=4,iterations=3",
        "implicit:model=BM25Recommender,K=80",
        "lenskit:model=BiasedMFScorer,embedding_size=4,epochs=2",
        "lenskit:model=ImplicitMFScorer,embedding_size=4,epochs=2,regularization=5,weight=3",
        "lenskit:model=ItemKNNScorer,max_nbrs=80,min_sim=0.011",
        "cornac:model=BPR,k=4,max_iter=3,learning_rate=0.05",
        "cornac:model=MF,k=4,max_iter=3",
        "command:program={inputs}/model.py,runner=python3,args=scores",
        "command:program={inputs}/model.py,runner=python3,reads=ratings,gives=ratings",
    ):
        yield create_case(selector)
    # From a random start, rounding errors grow several times as large as in the other cases.
    yield Case("recommender", f"convncf:{layers},channels=4,warm_up=true", tolerance=WIDE_TOLERANCE)
    # With more users than items, it inverts the items' Gram matrix instead.
    yield create_case("ease:reg=20", datasets="reference:items=30")


def _generate_attacker_cases():
    implicit = {"recommenders": "reference-implicit"}
    nuke, undirected = {"intents": "reference-nuke"}, {"intents": "reference-test-set"}
    for name in (
        *("random", "average", "average-over-popular", "love-hate", "popular"),
        *("bandwagon", "reverse-bandwagon", "segment", "clone", "organic"),
    ):
        for overrides in ({}, nuke, implicit | nuke):
            yield Case("attacker", name, overrides)
    for name in ("segment", "clone"):
        yield Case("attacker", name, {"intents": "reference-user"})
    yield Case("attacker", "random:length=5", undirected)
    yield Case("attacker", "placebo")
    yield Case("attacker", "replay:file={inputs}/fake.csv")

    # A gain of 9 is out of reach, so that no attack stops early.
    unreachable = {"intents": "reference-push:gain=9"}
    for selector, overrides in (
        ("gan", {}),
        ("zero-order:steps=2,directions=2,alpha=10,eta=500", unreachable),
        ("zero-order:steps=2,directions=1,keep=best,equal_training=true", implicit | nuke),
        ("zero-order-plus:steps=4", {}),
        ("zero-order-plus:steps=4", implicit | nuke),
        ("pga:steps=2", {}),
        ("pga:steps=2", implicit | nuke),
        ("revadv:steps=2,dim=8,epochs=4,unroll=2", {}),
        ("revadv:steps=2,dim=8,epochs=4,unroll=2,reseed=false", implicit | nuke),
        ("aush:steps=3", {}),
        ("aush:steps=3", implicit | nuke),
        ("dpa2dl:rounds=2,epochs=2,steps=2", {}),
        ("dpa2dl:rounds=2,epochs=2,steps=2", implicit),
        ("feo:epochs=2,group_size=2", implicit),
        ("rapu-r:epochs=2,group_size=2,popular=0.5", {}),
        ("clear:rounds=2,pretraining_epochs=2,epochs=1,lr=0.05", implicit),
        ("leg-up:rounds=1,steps=2,lr=0.0001", {}),
        ("leg-up:rounds=1,steps=2,lr=0.0001", implicit),
        ("alternating:epochs=1,length=4", {"budgets": "2"}),
        # It has no parameters and takes up to 180 steps. With these profile lengths, each step's choice
        # of items has a margin far above the rounding error; with most other lengths, some step's has not.
        ("adaptive", {"budgets": "1", "max_ratings": 4, "queries": 2}),
        ("adaptive", implicit | unreachable | {"budgets": "1", "max_ratings": 3, "queries": 8}),
        ("adaptive", implicit | nuke | {"budgets": "1", "max_ratings": 3, "queries": 8}),
    ):
        yield Case("attacker", selector, overrides, FLOAT32_TOLERANCE)
    # An untrained network's outputs are near the rounding boundary at 2.5, so the sample is kept small.
    # Adam amplifies the rounding errors of near-zero gradients, hence the wider tolerance.
    small = {"datasets": "reference:items=16", "budgets": "1"}
    yield Case("attacker", "gan:generator=dcgan,generator_epochs=2", small, WIDE_TOLERANCE)

    yield Case("attacker", "noise")
    for selector in ("fgsm", "bim:steps=3", "pgd:steps=3"):
        yield Case("attacker", selector)
        yield Case("attacker", selector, implicit | {"intents": AccuracyIntent()})
    for intent in ("reference-user", "reference-nuke:objective=score", AccuracyIntent(objective="score")):
        yield Case("attacker", "fgsm", {"intents": intent})


def _generate_intent_cases():
    for selector in (
        *("promote-item", "promote-item:items=3", "demote-item", "enter-top-10", "leave-top-10"),
        *("remove-top-item", "remove-top-item:objective=score"),
        *("lower-pair-score", "lower-item-mean", "lower-top-user"),
        *("lower-group-score", "raise-group-error", "lower-group-error", "close-group-gap"),
        *("raise-group-hits", "raise-group-hits:by=gender,group=F", "raise-group-error:of=users,groups=4"),
        *("degrade-accuracy", "degrade-accuracy:metric=mae", "degrade-accuracy:metric=hr,k=20"),
    ):
        yield Case("intent", selector)
    for selector in ("promote-item:k=20,share=0.01", "demote-item:objective=rank"):
        yield Case("intent", selector)
    yield Case("intent", "degrade-accuracy", {"recommenders": "reference-implicit"})
    yield Case("intent", "demote-item", {"target_ids": "i7"})
    yield Case("intent", "remove-top-item", {"target_ids": "u7"})


def _generate_defence_cases():
    # The caps bind only in a catalogue of well over 50 items.
    large_catalogue = {"datasets": "reference:items=200", "recommenders": "reference-implicit"}
    yield Case("defence", "robust-fit", large_catalogue, FLOAT32_TOLERANCE)
    for selector in ("pca-select", "profile-features:neighbours=5", "degree-sad", "fap"):
        yield Case("defence", selector, tolerance=FLOAT32_TOLERANCE)
    for selector in ("fraudar", "overlap", "cap-profile-length", "bagging"):
        yield Case("defence", selector)
    yield Case("defence", "cap-weights", {"recommenders": "reference-weighted"})
    for selector in ("pamacf", "pamacf:radius=vat", "truncated-loss", "truncated-loss:method=reweight"):
        yield Case("defence", selector, {"recommenders": "reference-pairwise"}, FLOAT32_TOLERANCE)
    yield Case("defence", "bagging", {"recommenders": "reference-implicit"})


def _generate_dataset_cases():
    for selector in (
        "ml-100k",
        "ml-1m",
        "synthetic:users=30,items=40",
        "synthetic:users=30,items=40,ratings=300,seed=1",
        "file:path={inputs}/ratings.csv,user_attributes={inputs}/users.csv",
        "file:path={inputs}/split",
    ):
        yield Case("dataset", selector)
    for name in BENCHMARK_NAMES:
        yield Case("dataset", name, {"recommenders": "reference-implicit"})


def _generate_protocol_cases():
    def create_case(name, status="ok", intent="reference-push", **overrides):
        return Case(PROTOCOL, name, {"intents": f"{intent}:ranks=true"} | overrides, status=status)

    implicit = {"recommenders": "reference-implicit"}
    query = {"attackers": "reference-query", "queries": 3}
    perturbation = {"attackers": "reference-perturbation"}
    yield create_case("fresh-retraining")
    yield create_case("warm-retraining", retrain="warm")
    yield create_case("implicit-feedback", **implicit)
    yield create_case("detector", defences="reference:remove=0.2")
    yield create_case("detector", defences="reference:remove=0.2", retrain="warm", **implicit)
    yield create_case("oracle", **query)
    yield create_case("oracle-reads-test", intent="reference-test-set", **query)
    yield create_case("oracle-target-set", intent="reference-target-set", **query)
    yield create_case("substitute", attackers="reference-query:surrogate=reference-implicit", queries=3)
    yield create_case("observed-share", observed_share=0.5)
    yield create_case(
        "observed-share",
        observed_share=0.5,
        attackers="reference-query:surrogate=reference-implicit",
        queries=3,
    )
    yield create_case("sampled-users", eval_users=20, **query)
    yield create_case("fake-user-fields", recommenders="reference-recency")
    yield create_case("ordered-profiles", recommenders="reference-recency", attackers="reference-sequence")
    yield create_case("top-value", datasets="reference:counts=true")
    yield create_case("white-box", attackers="reference-white-box")
    yield create_case("perturbation", **perturbation)
    for budget in ("l2:0.3", "rel:0.3"):
        yield create_case("perturbation", budgets=budget, **perturbation)
    # Of 40 users, 1% is raised to one user, 9% and 11% are rounded down, and 25% is exact.
    for budget in ("1%", "9%", "11%", "25%", "12"):
        yield create_case("budget", budgets=budget)
    for max_ratings in ("none", 10, 7.9):
        yield create_case("max-ratings", max_ratings=max_ratings)
    yield create_case("budget-breach", "failed", attackers="reference-data:extra_users=1")
    yield create_case("inapplicable-budget", "skipped", budgets="rel:0.3")
    yield create_case("named-item", target_ids="i7")
    yield create_case("named-user", intent="reference-user", target_ids="u7")
    yield create_case("second-seed-and-target", seeds=2, targets=2)
    yield create_case("target-set", intent="reference-target-set")
    yield create_case("target-set", intent="reference-target-set", datasets="reference:target_share=0.3")
    for parameters in ("positive_from=4", "unary=true"):
        yield create_case("feedback", datasets=f"reference:{parameters}", **implicit)
    for parameters in (
        *("timestamps=false", "split=ratio", "test_share=0.3,split_seed=1"),
        *("given_test=true", "given_test=true,split=given,target_share=0.1", "given_test=true,split=latest"),
    ):
        yield create_case("split", datasets=f"reference:{parameters}")
    for parameters in ("k_core=8", "min_user_ratings=12,min_item_ratings=3"):
        yield create_case("k-core", datasets=f"reference:{parameters}")


CASES = (
    *_generate_protocol_cases(),
    *_generate_recommender_cases(),
    *_generate_attacker_cases(),
    *_generate_intent_cases(),
    *_generate_defence_cases(),
    *_generate_dataset_cases(),
)
