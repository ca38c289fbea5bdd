"""The command line. It translates, calls and shows, and holds no mathematics."""

import gc
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

import maxpost
from maxpost.cli import columns, laws, models
from maxpost.cli.running import as_command

app = typer.Typer(
    add_completion=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # usage errors repeat the user's text, which must not be read as markup
)

for _function in (
    models.fit,
    models.predict,
    models.groups,
    models.score,
    models.update,
    laws.dist,
    columns.fuse,
    columns.info,
    models.compare,
):
    app.command(context_settings={"allow_extra_args": True})(as_command(_function))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"maxpost {maxpost.__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """The most probable answer, how sure it is, and how many bits it explains.

    \b
    Examples:
      maxpost fit penguins.csv "body_mass_g ~ flipper_length_mm + species" --save mass.json
      maxpost predict mass.json new.csv -o predicted.csv
      maxpost dist penguins.csv bill_length_mm
      maxpost info penguins.csv species

    Exit status: 0, or 2 for bad input, or 3 where no estimate exists or it was not reached.
    """


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run one command and exit with its status. Without `arguments`, they are the process's own."""
    if arguments is None:
        # Most of a short run is imports, whose many objects the collector would visit again and again.
        gc.set_threshold(200_000)
    try:
        app(arguments, prog_name="maxpost", windows_expand_args=False)  # the reader expands a glob itself
    finally:
        if arguments is None:
            gc.freeze()
    sys.exit(0)
