"""Command runners that fixtures of any scope can use."""

import io
from contextlib import redirect_stderr, redirect_stdout

from recsys_spark.cli.app import main
from recsys_spark.pipeline.nightly import STEPS


def run_command(*arguments):
    """Run a command in this process, and return its exit status and its combined stdout and stderr."""
    output = io.StringIO()
    with redirect_stdout(output), redirect_stderr(output):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as exit_request:
            return exit_request.code, output.getvalue()
    return 0, output.getvalue()


def run_successfully(*arguments):
    """Run a command, assert that it succeeds, and return its output."""
    status, output = run_command(*arguments)
    assert status == 0, output
    return output


def run_nightly_steps(until, *flags, steps=STEPS):
    """Run `steps` of `nightly` until one fails, and return the output of the last one that ran."""
    for step in steps:
        status, output = run_command("nightly", step, "--until", until, *flags)
        if status:
            break
    return output
