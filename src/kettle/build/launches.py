"""`kernel<<<grid, block>>>(...)` rewritten as the plain C++ that nvcc makes of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kettle.build.outcome import Declined
from kettle.build.tokens import CLOSERS, Edit, Token, closing, erase, spell


@dataclass(frozen=True)
class LaunchSyntax:
    kernel: Sequence[Token]
    configuration: Sequence[Token]
    """From `<<<` to the last `>`."""
    end: Token
    """The `)` that closes the arguments."""

    def edits(self) -> list[Edit]:
        # The kernel's name moves, so that the configuration and the arguments keep their lines.
        opener, *_, first, _, last = self.configuration
        return [
            *erase(self.kernel),
            Edit(opener.start, opener.end, "(__cudaPushCallConfiguration("),
            Edit(first.start, last.end, f") ? (void)0 : {spell(self.kernel)}"),
            Edit(self.end.start, self.end.end, "))"),
        ]


def launches(tokens: Sequence[Token]) -> Iterator[LaunchSyntax]:
    for at, token in enumerate(tokens):
        if token.text == "<<<" and at > 0 and tokens[at - 1].text != "operator":
            arguments = _arguments_start(tokens, at)
            end = closing(tokens, arguments)
            if end is None:
                raise Declined("a launch's arguments are not closed")
            yield LaunchSyntax(
                tokens[_kernel_start(tokens, at) : at], tokens[at:arguments], tokens[end]
            )


def _arguments_start(tokens: Sequence[Token], at: int) -> int:
    while at < len(tokens) and tokens[at].text != ";":
        if [token.text for token in tokens[at : at + 4]] == [">", ">", ">", "("]:
            return at + 3
        at = (closing(tokens, at) or at if tokens[at].text in CLOSERS else at) + 1
    raise Declined("a launch has no arguments after its configuration")


def _kernel_start(tokens: Sequence[Token], end: int) -> int:
    at = end - 1
    if tokens[at].text == ")":
        at = _opening(tokens, at, "(")
        if at == 0 or not tokens[at - 1].is_word or tokens[at - 1].text in ("else", "return"):
            return at
        raise Declined("a kernel is launched through a call")
    if tokens[at].text == ">":
        at = _opening(tokens, at, "<") - 1
    while at > 1 and tokens[at - 1].text in ("::", "##") and tokens[at - 2].is_word:
        at -= 2
    if at < 0 or not tokens[at].is_word or (at > 0 and tokens[at - 1].text in (".", "->", "::")):
        raise Declined("a kernel is launched through an expression")
    return at


def _opening(tokens: Sequence[Token], at: int, opener: str) -> int:
    closer, depth = tokens[at].text, 0
    while at >= 0 and tokens[at].text not in (";", "{", "}"):
        if closer == ">" and tokens[at].text == ")":
            at = _opening(tokens, at, "(")
        depth += (tokens[at].text == closer) - (tokens[at].text == opener)
        if depth == 0:
            return at
        at -= 1
    raise Declined("the name of a launched kernel could not be read")
