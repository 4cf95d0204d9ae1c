"""The stock build: the files, flags and link of torch's own `load_inline` and `load`."""

from concurrent.futures import ThreadPoolExecutor

from kettle.build.commands import Commands
from kettle.build.diagnostics import compile_errors
from kettle.build.directory import BuildDirectory
from kettle.build.link import link
from kettle.build.outcome import CompilerError


def build_stock(commands: Commands, directory: BuildDirectory) -> list[CompilerError]:
    """Leaves the library in the directory, or returns the errors."""
    files = commands.spec.files()
    for name, text in files.items():
        directory.write(name, text)
    with ThreadPoolExecutor() as pool:
        lines = [[*commands.stock(name), "-c", name, "-o", f"{name}.o"] for name in files]
        runs = list(pool.map(directory.run, lines))
    errors = [error for done in runs if done.returncode for error in compile_errors(done.output)]
    return errors or link(commands, directory, [f"{name}.o" for name in files])
