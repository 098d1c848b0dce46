"""The symssm command. Each subcommand imports what it needs when it runs, so that help is instant."""

import atexit
import gc

import click

from symssm.cli.failures import Commands
from symssm.cli.fit import fit
from symssm.cli.models import cache, check, generate, simulate, study
from symssm.cli.sample import sample
from symssm.support import lifetime
from symssm.version import __version__


@click.group(
    cls=Commands,
    commands=[check, generate, simulate, fit, sample, study, cache],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="symssm")
def main() -> None:
    """Check, simulate and fit continuous-time stochastic models that are written as equations.

    The exit status is 0 on success, 1 for a failed check or a fit that did not converge, and 2 for bad input.
    """
    lifetime.BRIEF = True
    atexit.register(gc.freeze)  # collecting the libraries' objects at exit is a fifth of a short run
