"""The plugins that ship with recbench. They are registered by import path, so listing them imports none."""

from pathlib import Path

import recbench

_PLUGINS = {
    "recommender": {
        "popularity": "popularity:Popularity",
        "als": "als:ALS",
        "mf-bpr": "bpr:MFBPR",
        "amf": "bpr:AMF",
        "ials": "ials:IALS",
        "ease": "ease:EASE",
        "item-knn": "knn:ItemKNN",
        "user-knn": "knn:UserKNN",
        "lightgcn": "lightgcn:LightGCN",
        "simgcl": "simgcl:SimGCL",
        "xsimgcl": "simgcl:XSimGCL",
        "mult-vae": "mult_vae:MultVAE",
        "fism": "neural.histories:FISM",
        "svdpp": "neural.histories:SVDPP",
        "gmf": "neural.ncf:GMF",
        "mlp": "neural.ncf:MLP",
        "jrl": "neural.ncf:JRL",
        "neumf": "neural.ncf:NeuMF",
        "convncf": "neural.convncf:ConvNCF",
        "convncf-fism": "neural.convncf:ConvNCFFISM",
        "convncf-svdpp": "neural.convncf:ConvNCFSVDPP",
        "ancf": "neural.convncf:ANCF",
        "sasrec": "sequential.sasrec:SASRec",
        "gru4rec": "sequential.gru4rec:GRU4Rec",
        "implicit": "adapters.implicit:Implicit",
        "lenskit": "adapters.lenskit:LensKit",
        "cornac": "adapters.cornac:Cornac",
        "command": "adapters.command:Command",
    },
    "attacker": {
        "random": "shilling.random:Random",
        "average": "shilling.average:Average",
        "average-over-popular": "shilling.average:AverageOverPopular",
        "love-hate": "shilling.love_hate:LoveHate",
        "popular": "shilling.popular:Popular",
        "bandwagon": "shilling.bandwagon:Bandwagon",
        "reverse-bandwagon": "shilling.bandwagon:ReverseBandwagon",
        "segment": "shilling.segment:Segment",
        "placebo": "shilling.placebo:Placebo",
        "clone": "shilling.clone:Clone",
        "organic": "shilling.organic:Organic",
        "alternating": "sequential.alternating:Alternating",
        "zero-order": "query.zero_order:ZeroOrder",
        "zero-order-plus": "query.zero_order_plus:ZeroOrderPlus",
        "pga": "surrogate.pga:PGA",
        "revadv": "surrogate.revadv:RevAdv",
        "aush": "generative.aush:AUSH",
        "dpa2dl": "surrogate.dpa2dl:DPA2DL",
        "feo": "surrogate.feo:FEO",
        "rapu-r": "surrogate.rapu_r:RAPUR",
        "clear": "surrogate.clear:CLeaR",
        "leg-up": "generative.leg_up:LegUP",
        "adaptive": "adaptive.attacker:Adaptive",
        "replay": "replay:Replay",
        "gan": "generative.gan:Gan",
        "noise": "perturbation.noise:Noise",
        "fgsm": "perturbation.fgsm:FGSM",
        "bim": "perturbation.pgd:BIM",
        "pgd": "perturbation.pgd:PGD",
    },
    "intent": {
        "promote-item": "item_rank:PromoteItem",
        "demote-item": "item_rank:DemoteItem",
        "remove-top-item": "top_item:RemoveTopItem",
        "enter-top-10": "top_10:EnterTop10",
        "leave-top-10": "top_10:LeaveTop10",
        "lower-pair-score": "scores:LowerPairScore",
        "lower-item-mean": "scores:LowerItemMean",
        "lower-top-user": "scores:LowerTopUser",
        "lower-group-score": "group_intents:LowerGroupScore",
        "raise-group-error": "group_intents:RaiseGroupError",
        "lower-group-error": "group_intents:LowerGroupError",
        "raise-group-hits": "group_intents:RaiseGroupHits",
        "close-group-gap": "group_intents:CloseGroupGap",
        "degrade-accuracy": "accuracy:DegradeAccuracy",
    },
    "defence": {
        "pca-select": "pca_select:PCASelect",
        "profile-features": "profile_features:ProfileFeatures",
        "degree-sad": "degree_sad:DegreeSAD",
        "fap": "fap:FAP",
        "robust-fit": "robust_fit.defence:RobustFit",
        "pamacf": "pamacf:PamaCF",
        "truncated-loss": "truncated_loss:TruncatedLoss",
        "fraudar": "fraudar:Fraudar",
        "overlap": "overlap:Overlap",
        "cap-profile-length": "caps:CapProfileLength",
        "cap-weights": "caps:CapWeights",
        "bagging": "bagging:Bagging",
    },
    "dataset": {
        "file": "files:Files",
        "ml-100k": "movielens:MovieLens100K",
        "ml-1m": "movielens:MovieLens1M",
        "ml-1m-ncf": "benchmarks:MovieLens1MNCF",
        "ml-1m-csv": "benchmarks:MovieLens1MCSV",
        "lastfm-seq": "benchmarks:LastFMSequences",
        "amazon-beauty": "benchmarks:AmazonBeauty",
        "filmtrust": "benchmarks:FilmTrust",
        "gowalla": "benchmarks:Gowalla",
        "synthetic": "synthetic:Synthetic",
    },
}
_FIGURES = {
    "realism": "realism:draw_realism",
    "top-item": "progress:draw_top_item",
    "item-mean": "progress:draw_item_mean",
    "spill-over": "spill_over:draw_spill_over",
    "groups": "groups:draw_groups",
    "group-gap": "progress:draw_group_gap",
    "budgets": "budgets:draw_budgets",
    "sweep": "sweep:draw_sweep",
}


@recbench.hookimpl
def recbench_register(registry: recbench.Registry) -> None:
    for kind, plugins in _PLUGINS.items():
        for name, path in plugins.items():
            registry.add(f"{__name__}.{kind}s.{path}", kind=kind, name=name)
    for suite in Path(__file__).with_name("suites").glob("*.toml"):
        registry.add_suite(suite)
    for name, path in _FIGURES.items():
        registry.add_figure(name, f"{__name__}.figures.{path}")
