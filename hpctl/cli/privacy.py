"""The commands for what leaves a registry: the audit, and the ring by hand-off."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from hpctl.cli.common import Bundle, ConfigPath, Overrides, Ranks, app, on_ranks, parsed

ring = typer.Typer(
    no_args_is_help=True, help="Run the ring between registries that share only files."
)
app.add_typer(ring, name="ring")

Override = Annotated[
    bool, typer.Option("--override-audit", help="Go on if the audit fails. This is recorded.")
]


@app.command()
def audit(
    model: Bundle,
    config: ConfigPath,
    registry: Annotated[
        str | None, typer.Option(help="By default, each registry of the config.")
    ] = None,
    before: Annotated[
        Path | None, typer.Option(help="The bundle as it came here, to see which rows changed.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The page to write.")] = None,
    overrides: Overrides = None,
) -> None:
    """Check whether a bundle may leave the registry. Exits 1 if it must not."""
    from hpctl.study.audit import audit_bundle

    found, page = audit_bundle(model, config, parsed(overrides), registry, before, out)
    verdict = "This bundle must not leave the registry." if found.failed else "No check failed."
    print(*found.lines(), f"{verdict} For the privacy officer: {page}", sep="\n")
    raise typer.Exit(1 if found.failed else 0)


@ring.command()
def offer(
    config: ConfigPath, override: Override = False, overrides: Overrides = None, ranks: Ranks = 1
) -> None:
    """Step 1: write this registry's words, labels and public key, to send to the others."""
    with on_ranks(ranks) as world:
        from hpctl.handoff.joining import make_offer
        from hpctl.handoff.member import open_member

        with open_member(world, config, parsed(overrides)) as member:
            world.from_leader(lambda: print(make_offer(member, override)))


@ring.command()
def agree(
    config: ConfigPath,
    offers: Annotated[
        list[Path], typer.Argument(metavar="OFFER...", help="Every other registry's offer.")
    ],
    overrides: Overrides = None,
    ranks: Ranks = 1,
) -> None:
    """Step 2: check the offers, and fix the ring's vocabulary, labels and order."""
    with on_ranks(ranks) as world:
        from hpctl.handoff import joining
        from hpctl.handoff.member import open_member

        with open_member(world, config, parsed(overrides)) as member:
            world.from_leader(lambda: print(joining.agree(member, offers)))


@ring.command()
def hop(
    config: ConfigPath,
    bundle: Annotated[
        Path | None,
        typer.Argument(help="The file that you received. The first registry starts with none."),
    ] = None,
    override: Override = False,
    overrides: Overrides = None,
    ranks: Ranks = 1,
) -> None:
    """Step 3, whenever a bundle comes: check it, train, audit, and write the next to send."""
    with on_ranks(ranks) as world:
        from hpctl.handoff.member import open_member
        from hpctl.handoff.visit import Visit

        with open_member(world, config, parsed(overrides)) as member:
            following = Visit(member, override).run(bundle)
            world.from_leader(lambda: print(following))


@ring.command()
def finetune(
    config: ConfigPath, model: Bundle, overrides: Overrides = None, ranks: Ranks = 1
) -> None:
    """For a new registry: fine-tune a finished model, adding its own words and labels."""
    with on_ranks(ranks) as world:
        from hpctl.handoff.finetune import fine_tune

        following = fine_tune(world, config, model, parsed(overrides))
        world.from_leader(lambda: print(following))
