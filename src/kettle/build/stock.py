"""The stock build: the files, flags and link of torch's own `load_inline`."""

from concurrent.futures import ThreadPoolExecutor

from kettle.build.commands import Commands
from kettle.build.diagnostics import compile_errors
from kettle.build.directory import BuildDirectory
from kettle.build.flags import shell_words
from kettle.build.link import link
from kettle.build.outcome import CompilerError


def build_stock(commands: Commands, directory: BuildDirectory) -> list[CompilerError]:
    """Leaves the library in the directory, or returns the errors."""
    files = commands.spec.files()
    for name, text in files.items():
        directory.write(name, text)
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(directory.run, [_command(commands, name) for name in files]))
    errors = [error for done in runs if done.returncode for error in compile_errors(done.output)]
    return errors or link(commands, directory, [f"{name}.o" for name in files])


def _command(commands: Commands, name: str) -> list[str]:
    own = shell_words(commands.spec.extra_cflags)
    compiler = commands.nvcc() if name.endswith(".cu") else [*commands.cxx(), *own]
    return [*compiler, "-c", name, "-o", f"{name}.o"]
