"""cudawhy causes: what does this cause or code mean, and how is it fixed?"""

import argparse

from cudawhy.cli.output import add_output_options, check_report, deliver

HELP = "list the causes, or describe one cause or error code"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", metavar="ID", help="a cause, an error code's name, or an Xid such as xid-79")
    add_output_options(parser)


def run(arguments: argparse.Namespace) -> int:
    from cudawhy.commands.causes import reference_for

    check_report(arguments)
    return deliver(reference_for(arguments.id or ""), arguments)
