"""The base class of the library adapters, whose parameters depend on the selected model."""

import ast
import contextlib
import inspect
import pkgutil
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field

from recbench import (
    Array,
    Context,
    InputError,
    Interactions,
    Profiles,
    Recommender,
    SearchSpace,
    create_unknown_name_error,
)

# A "weighted implicit" model takes each value as the weight of a positive interaction. No value counts
# against an item, so its feedback is implicit.
FeedbackMode = Literal["binary ranking", "weighted implicit", "explicit ranking", "rating prediction"]

# The adapters set these, so that a model follows the trial's seed, one thread and the declared input.
_RESERVED_PARAMETERS = {
    "random_state", "seed", "num_threads", "use_gpu", "verbose",
    "trainable", "init_params", "preset", "use_ratings",
}  # fmt: skip
NEGATIVE_WEIGHTS_REASON = "weights must be >= 0, and the scale has negative values; set positive_from"


def _parse_literal(value: object) -> object:
    if isinstance(value, str):
        with contextlib.suppress(ValueError, SyntaxError):
            return ast.literal_eval({"none": "None", "true": "True", "false": "False"}.get(value, value))
    return value


# A parameter of any type, which a selector writes as a Python literal or a plain string.
PythonLiteral = Annotated[Any, BeforeValidator(_parse_literal)]


class LibraryModel(Recommender):
    """Wraps the library class that `model` names. `specialised` adds that class's parameters."""

    # The module and the feedback mode of each model, by class name.
    models: ClassVar[Mapping[str, tuple[str, FeedbackMode]]]
    # The search space of each model, by class name.
    search_spaces: ClassVar[Mapping[str, SearchSpace]] = {}
    # Whether the library's weighted models use the data's values unless they are told otherwise.
    uses_weights_by_default: ClassVar[bool] = True
    _library_parameters: ClassVar[tuple[str, ...]] = ()

    model: str
    reads: Annotated[
        Literal["likes", "ratings"] | None,
        Field(description="a ranker's input; if not set, what the library's model reads by default"),
    ] = None

    @classmethod
    def specialised(cls, parameters: Mapping[str, Any]) -> type[Self]:
        model = parameters.get("model", cls.model)
        if model not in cls.models:
            raise create_unknown_name_error(f"{cls.name} model", model, cls.models)
        feedback_mode = cls.models[model][1]
        reads = parameters.get("reads")
        if reads == "likes" and feedback_mode == "rating prediction":
            raise InputError(f"{model} predicts ratings, so reads=likes is invalid. Omit reads.")
        if reads == "ratings" and feedback_mode == "binary ranking":
            raise InputError(
                f"{model} ignores the values of ratings, so reads=ratings is invalid. Omit reads."
            )
        is_explicit = reads != "likes" and feedback_mode in ("explicit ranking", "rating prediction")
        model_class = cls._load_model_class(model)
        defaults = {
            key: value
            for key, value in cls.get_model_defaults(model_class).items()
            if key not in _RESERVED_PARAMETERS
            and not hasattr(cls, key)
            and isinstance(value, int | float | str | list | None)
        }
        is_weighted = feedback_mode == "weighted implicit"
        requests_weights = reads == "ratings" or (reads != "likes" and cls.uses_weights_by_default)
        search_space = dict(cls.search_spaces.get(model, {}))
        if is_weighted and cls.uses_weights_by_default:
            search_space["reads"] = [None, "likes"]
        declarations = {
            "__module__": cls.__module__,
            "__doc__": cls.__doc__,
            "revision": vars(cls).get("revision"),
            "__annotations__": {key: cls.get_annotation(model_class, key, defaults[key]) for key in defaults},
            "_library_parameters": (*cls._library_parameters, *defaults),
            "predicts_ratings": feedback_mode == "rating prediction",
            "feedback": "explicit" if is_explicit else "implicit",
            "reads_weights": is_weighted and requests_weights,
            "search_space": search_space,
        }
        return type(cls.__name__, (cls,), declarations | defaults)

    @classmethod
    def is_publishable(cls, parameter: str, value: str) -> bool:
        """Treat the library's parameters as publishable hyperparameters, whatever their type."""
        is_hyperparameter = parameter == "model" or parameter in cls._library_parameters
        return is_hyperparameter or super().is_publishable(parameter, value)

    @classmethod
    def get_model_defaults(cls, model_class: Any) -> dict[str, Any]:
        """Return the default value of each parameter of `model_class`."""
        return {
            key: parameter.default for key, parameter in inspect.signature(model_class).parameters.items()
        }

    @classmethod
    def get_annotation(cls, model_class: Any, parameter: str, default: object) -> Any:
        """Return the type of `parameter` of `model_class`, as far as its `default` shows it."""
        if isinstance(default, list | None):
            return PythonLiteral
        return int | float if type(default) is int else type(default)

    @classmethod
    def _load_model_class(cls, model: str) -> Any:
        try:
            return pkgutil.resolve_name(f"{cls.models[model][0]}:{model}")
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"Cannot load {model} from {cls.name} ({error}). "
                f"Install it with: pip install 'recbench-adversarial[{cls.name}]'"
            ) from None

    def build_model(self, **overrides: Any) -> Any:
        """Instantiate the library's model with those parameters and `overrides` that it accepts."""
        model_class = self._load_model_class(self.model)
        accepted_parameters = self.get_model_defaults(model_class)
        arguments = self.get_parameters() | overrides
        return model_class(**{key: value for key, value in arguments.items() if key in accepted_parameters})

    def reads_values(self, train: Interactions) -> bool:
        """Return True if the model is trained on the values of `train`, and False if on ones."""
        if self.feedback == "explicit":
            return True
        return self.reads_weights and train.has_ratings and not has_negative_values(train)

    def get_training_matrix(self, train: Interactions, context: Context) -> Profiles:
        """Return a writable copy of the values or of ones. Warn if weights are dropped without `reads`."""
        if self.reads_values(train):
            return train.matrix.copy()
        if self.models[self.model][1] == "weighted implicit" and self.reads is None and train.has_ratings:
            remedy = (
                "The scale has negative values: set the dataset's positive_from to 0 or more"
                if self.reads_weights
                else "That is the library's default: set reads=ratings"
            )
            context.warn(
                f"{self.model} ignored the data's values. {remedy} to use them as weights, "
                "or set reads=likes to omit this warning."
            )
        return train.binary.copy()

    def skip_reason(self, train: Interactions) -> str | None:
        if (self.feedback == "explicit" or self.reads == "ratings") and not train.has_ratings:
            return f"{self.model} reads ratings, and the data has none"
        if self.reads == "ratings" and self.reads_weights and has_negative_values(train):
            return NEGATIVE_WEIGHTS_REASON
        return None


def has_negative_values(train: Interactions) -> bool:
    """Return True if a value of implicit feedback can be negative. Fake users cannot change the answer."""
    return train.scale.low < 0 and (train.positive_from is None or train.positive_from < 0)


def draw_seed(context: Context) -> int:
    """Draw a non-negative 31-bit seed, which every library accepts."""
    return int(context.rng.integers(2**31))


def fill_cold_start_scores(fill_value: float, scores: Array, train: Interactions, users: Array) -> Array:
    """Replace NaN by `fill_value` where the user or item has no ratings. Other NaNs indicate divergence."""
    is_cold = (train.user_counts[users] == 0)[:, None] | (train.item_counts == 0)
    return np.where(is_cold & np.isnan(scores), fill_value, scores)


def rank_missing_last(scores: Array) -> Array:
    """Replace NaN by a score below all others in its row. A library omits such items from its lists."""
    min_scores = np.nanmin(scores, axis=1, initial=0, keepdims=True)
    return np.where(np.isnan(scores), 2 * min_scores - 1, scores)
