"""kettle for reinforcement learning: rewards, dataset rows and an environment."""

from kettle.record.errors import StatusError as Refusal
from kettle.serve.rl.batch import AsyncRewardFunction, RewardFunction
from kettle.serve.rl.dataset import dataset_rows
from kettle.serve.rl.environment import Environment, Step
from kettle.serve.rl.reward import Reward
from kettle.serve.rl.verl import acompute_score, compute_score

__all__ = [
    "AsyncRewardFunction",
    "Environment",
    "Refusal",
    "Reward",
    "RewardFunction",
    "Step",
    "acompute_score",
    "compute_score",
    "dataset_rows",
]
