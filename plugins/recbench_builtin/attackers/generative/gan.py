"""The base class of attacks that start from generated users, and the attack that injects them unchanged."""

from functools import partial
from typing import Annotated, Literal, Protocol

import numpy as np
from pydantic import Field

from recbench import Array, Attacker, Context, Interactions, Profiles, Task
from recbench_builtin.attackers.generative.latent import LatentGenerator
from recbench_builtin.attackers.generative.quantizer import RatingQuantizer
from recbench_builtin.citations import OBLIVIOUS
from recbench_builtin.limits import MAX_ITERATIONS


class UserGenerator(Protocol):
    """A trained generative model of user profiles."""

    def sample_profiles(self, count: int, rng: np.random.Generator) -> Array:
        """Return a dense `count` x items array of `RatingQuantizer` levels, which may be fractional."""


class GenerativeAttacker(Attacker):
    """Starts from a sample of a generator that was trained on the real users."""

    citation = OBLIVIOUS

    generator: Annotated[
        Literal["latent", "dcgan"],
        Field(description="latent: a factor model that fits in seconds; dcgan: the paper's network"),
    ] = "latent"
    generator_epochs: Annotated[
        int, Field(gt=0, le=MAX_ITERATIONS, description="training epochs of dcgan")
    ] = 100

    def allows_publishing_profiles(self) -> bool:
        return True

    def sample_initial_levels(self, task: Task, context: Context) -> Array:
        """Return a fake users x items array of unrounded levels, within the budget's number of ratings.

        All attackers get the same sample for the same seed, target, budget and generator.
        """
        train, budget = task.train, task.budget
        # `context.rng` depends on the attacker's name, but a stage's generator does not.
        rng = context.stage("starting sample", {"target": task.target.label}, train, lambda stage: stage.rng)
        levels = self._train_generator(train, context).sample_profiles(budget.users, rng)
        sampled_entries = RatingQuantizer.from_interactions(train).decode(levels)
        allowed_entries = budget.project(sampled_entries, rng=rng)
        for entries in (sampled_entries, allowed_entries):
            entries.data[:] = 1
        levels[(sampled_entries - allowed_entries).nonzero()] = 0
        return levels

    def _train_generator(self, train: Interactions, context: Context) -> UserGenerator:
        """Train the selected generator, or load it from the stage cache."""
        if self.generator == "latent":
            return context.stage("latent generator", {}, train, partial(LatentGenerator.fit, train))
        from recbench_builtin.attackers.generative.dcgan import DCGAN  # torch takes seconds to import

        epochs = self.generator_epochs
        return context.stage("dcgan", {"epochs": epochs}, train, partial(DCGAN.fit, train, epochs))


class Gan(GenerativeAttacker):
    """Generated users that are independent of the target: the starting point of the zero-order attacks."""

    name = "gan"
    revision = 3

    def craft(self, task: Task, context: Context) -> Profiles:
        return RatingQuantizer.from_interactions(task.train).decode(self.sample_initial_levels(task, context))
