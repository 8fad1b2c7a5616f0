"""What a method decides, and the place in a sequence that it decides it for."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents import acting
from jaxrl.core import Agent, Env, History, Named, Policy, PyTree, Struct, Tree, Variables
from jaxrl.core.agent import any_part_adapts
from jaxrl.core.settings import checked
from jaxrl.core.stepping.evaluation import record
from jaxrl.learners import Learner
from jaxrl.learners.rules.off_policy import OffPolicy

Recipe = Callable[[Env], Learner]
Trained = Mapping[str, Variables]
ENDLESS_STEPS = 1_000
_SAMPLED_EPISODES = 16


class Resumed(Agent):
    """An agent that starts from given variables."""

    agent: Agent
    start: Tree

    def inner(self, variables: Variables) -> Variables:
        """The variables that the agent runs with."""
        return variables

    def init(self, key: Array, inputs: Named) -> Variables:
        return self.start

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        return self.agent.step(self.inner(variables), carry, inputs, key)

    def replay(self, variables: Variables, history: History) -> tuple[PyTree, Named]:
        return self.agent.replay(self.inner(variables), history)

    @property
    def adapts_in_training(self) -> bool:
        return any_part_adapts(self)

    def adapt(self, variables: Variables, history: History, live: Array) -> PyTree:
        return self.agent.adapt(self.inner(variables), history, live)


class Method(Struct):
    """How tasks share what was learned. Subclass it; the base class fine-tunes one policy.

    A *network* here is an actor up to its distribution, with its variables.
    """

    @property
    def phases(self) -> Mapping[str, float]:
        """The trainings that a task takes: what each adds to its name, and its share of steps."""
        return {"": 1.0}

    @property
    def carries_critic(self) -> bool:
        return True

    def check(self, learner: Learner, tasks: int) -> None:
        """Raise a `UsageError` for what cannot work, before the first task trains.

        Args:
            learner: the first task's learner.
            tasks: the number of tasks.
        """

    def env(self, place: "Place", env: Env) -> Env:
        """Wrap a task's env for training.

        Args:
            place: the state of the sequence.
            env: the task's own env.

        Returns:
            The env to train on.
        """
        return env

    def learner(self, place: "Place", recipe: Recipe, env: Env) -> Learner:
        """Build the learner for the task under way.

        Args:
            place: the state of the sequence.
            recipe: a function from an env to a learner.
            env: the env to train on.

        Returns:
            A learner whose actor starts from what the method carries over.
        """
        if place.latest is None:
            return recipe(env)
        return recipe(env).with_network("actor", agent=Resumed(*place.latest))

    def measure(self, place: "Place", learner: Learner, trained: Trained, key: Array) -> Named:
        """Compute what `remember` needs from the env, such as the Fisher information.

        Args:
            place: the state of the sequence.
            learner: the task's learner.
            trained: its networks after training.
            key: a PRNG key.

        Returns:
            Named arrays, which a run stores.
        """
        return {}

    def remember(self, place: "Place", actor: Policy, measured: Named) -> tuple[Policy, PyTree]:
        """Decide what to keep of a finished task.

        Args:
            place: the state of the sequence.
            actor: the trained actor.
            measured: what `measure` gave.

        Returns:
            This task's network, and whatever else the method keeps.
        """
        agent, variables = actor
        if isinstance(agent, Resumed):
            return Policy(agent.agent, agent.inner(variables)), place.kept
        return actor, place.kept

    def network(self, place: "Place", task: int) -> Policy:
        """Look up the network for a task that has been learned.

        Args:
            place: the state of the sequence.
            task: the task's number, from 0.

        Returns:
            The network to act with.
        """
        return place.latest

    def size(self, place: "Place") -> Array | int:
        """Measure the model's size.

        Args:
            place: the state of the sequence.

        Returns:
            The number of parameters that it takes to act on all the tasks so far.
        """
        return count_weights(place.latest)


class Place(Struct):
    """The state of a task sequence: how far it has come, and all that is carried forward.

    Attributes:
        tasks: the number of tasks in the sequence.
        phase: the stage within the task under way, for a method that has several.
        networks: one for each finished task, as that task left it.
        latest: the actor after the last training.
        critic: the critic after the last training.
        kept: the method's own state.
    """

    method: Method
    tasks: int
    phase: int = 0
    networks: Tree = ()
    latest: Tree = None
    critic: Tree = None
    kept: Tree = None

    @property
    def task(self) -> int:
        """The number of the task under way, from 0."""
        return len(self.networks)

    def learner(self, recipe: Recipe, env: Env) -> Learner:
        """Optimisers and replay start afresh. So does an on-policy critic, with each task."""
        learner = self.method.learner(self, recipe, env)
        carries = self.method.carries_critic and (self.phase or isinstance(learner, OffPolicy))
        if self.critic is None or not carries:
            return learner
        critic = Resumed(learner.networks["critic"].agent, self.critic)
        return learner.with_network("critic", agent=critic)

    def after(self, learner: Learner, trained: Trained, measured: Named) -> "Place":
        actor = Policy(learner.networks["actor"].agent, trained["actor"])
        latest, kept = self.method.remember(self, actor, measured)
        phase = (self.phase + 1) % len(self.method.phases)
        networks = self.networks if phase else (*self.networks, latest)
        return Place(self.method, self.tasks, phase, networks, latest, trained.get("critic"), kept)

    def policy(self, task: int, env: Env) -> Policy:
        """Give the policy for a task. One that is still to come gets the latest.

        Args:
            task: the task's number, from 0.
            env: that task's env.

        Returns:
            A policy that writes `action`.
        """
        agent, variables = self.method.network(self, min(task, self.task - 1))
        return Policy(acting(agent, env.action_space), variables)


def count_weights(network: Policy) -> int:
    return sum(x.size for x in jax.tree.leaves(network.variables.params))


def visited(learner: Learner, trained: Trained, key: Array, count: int) -> PyTree:
    """`[count]` observations that the trained actor meets."""
    play_key, pick_key = jax.random.split(key)
    policy, steps = Policy(learner.actor, trained["actor"]), learner.env.max_steps or ENDLESS_STEPS
    rows = record(learner.env, policy, play_key, _SAMPLED_EPISODES, greedy=False, steps=steps)
    live = rows.live.ravel()
    picked = jax.random.choice(pick_key, live.size, (count,), p=live / live.sum())
    return jax.tree.map(lambda x: jnp.reshape(x, (live.size, *x.shape[2:]))[picked], rows.obs)


def writes_for(network: Policy, obs: PyTree, **inputs: PyTree) -> Named:
    """What a network writes for one observation, with the memory that an episode starts from."""
    agent, variables = network
    inputs["obs"] = obs
    return agent.step(variables, variables.initial_carry, inputs, jax.random.key(0))[1]


class Keep(Method):
    def network(self, place: Place, task: int) -> Policy:
        return place.networks[task]

    def size(self, place: Place) -> Array | int:
        return sum(map(count_weights, place.networks))


class Scratch(Keep):
    @property
    def carries_critic(self) -> bool:
        return False

    def learner(self, place: Place, recipe: Recipe, env: Env) -> Learner:
        return recipe(env)


@checked()
def finetune() -> Method:
    """Train one policy on each task in turn.

    Returns:
        The method.
    """
    return Method()


@checked()
def keep() -> Method:
    """Fine-tune a copy of the last policy, and keep every task's.

    Returns:
        The method.
    """
    return Keep()


@checked()
def scratch() -> Method:
    """Train a new policy for each task.

    Returns:
        The method.
    """
    return Scratch()
