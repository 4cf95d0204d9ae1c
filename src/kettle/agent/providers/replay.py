"""`replay/`: turns that were written down beforehand."""

from kettle.agent import best_known
from kettle.agent.providers.base import Halt, ModelCall, Provider
from kettle.agent.replay_file import find_replay
from kettle.agent.secrets import Secrets
from kettle.record.episode import Episode
from kettle.record.errors import usage_error
from kettle.record.events import Agent, Ending, ModelReply
from kettle.record.verdict import TargetName


class ReplayProvider(Provider):
    def __init__(self, name: str) -> None:
        self.agent = Agent(model=f"replay/{name}", replay=True)
        self.secrets = Secrets()
        self.scripts: dict[tuple[TargetName, str | None], list[ModelReply]]
        """By target and problem. None stands for any problem."""
        if name == best_known.NAME:
            self.scripts = {("cuda", each): t for each, t in best_known.best_known().items()}
        else:
            self.scripts = {(target, None): turns for target, turns in find_replay(name).items()}

    def plays(self, problem: str) -> bool:
        return any(each in (None, problem) for _, each in self.scripts)

    def turns(self, target: TargetName, problem: str | None = None) -> list[ModelReply]:
        if turns := self.scripts.get((target, problem)) or self.scripts.get((target, None)):
            return turns
        message = f"{self.agent.model} has no variant for the {target} target."
        if problems := [each for on, each in self.scripts if on == target and each]:
            message = f"{self.agent.model} plays only {', '.join(problems)}."
        raise usage_error(message)

    def reply(self, episode: Episode, call: ModelCall) -> ModelReply:
        turns = self.turns(episode.header.task.target, episode.header.task.problem)
        if len(episode.turns) >= len(turns):
            raise Halt(Ending.STOPPED, "The replay ran out of turns with no submission.")
        return turns[len(episode.turns)]
