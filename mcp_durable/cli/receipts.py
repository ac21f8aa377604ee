"""`receipts`: export the signed chain, and check an export anywhere."""

import os
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from mcp_durable.cli.options import Options, shared_options, with_options
from mcp_durable.cli.output import print_json, progress, say
from mcp_durable.core.errors import ConfigError, Refusal
from mcp_durable.core.plain import counted
from receipts import keys
from receipts import verify as verifier

if TYPE_CHECKING:
    from mcp_durable.catalog.settings import Settings
    from mcp_durable.journal import Journal

_LARGEST_KEY_FILE = 2**20


@click.group()
@shared_options
def receipts() -> None:
    """Export, archive and verify signed receipts."""


@asynccontextmanager
async def _opened(options: Options) -> AsyncIterator[tuple["Journal", "Settings"]]:
    """Imports here, so that `verify` runs with none of the journal's code."""
    from mcp_durable.journal import Journal

    settings = options.settings()
    journal = await Journal.open(options.home, settings)
    try:
        yield journal, settings
    finally:
        await journal.close()


@asynccontextmanager
async def _sealed(options: Options) -> AsyncIterator[tuple["Journal", keys.Signer]]:
    from mcp_durable.engine.steps.recover import tidy
    from mcp_durable.evidence import sealing, signing_key

    async with _opened(options) as (journal, settings):
        signer = signing_key.signer(settings, options.home)
        await tidy(journal)
        with progress("Sealing") as report:
            await sealing.seal(journal, settings, options.home, report)
        yield journal, signer


@receipts.command()
@with_options
async def export(options: Options) -> None:
    """Print the chain as JSON Lines, with a signed head last."""
    from mcp_durable.evidence import archiving

    async with _sealed(options) as (journal, signer):
        await archiving.export(journal, signer, sys.stdout.buffer)


@receipts.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@with_options
async def archive(options: Options, file: Path) -> None:
    """Move the chain so far out of the journal, into a new file. Later exports continue it."""
    from mcp_durable.evidence import archiving

    if options.token is not None:
        raise Refusal("Only an operator can archive receipts, and never with a delegate's token.", code="forbidden")
    async with _sealed(options) as (journal, signer):
        with progress("Archiving") as report:
            try:
                moved = await archiving.archive(journal, signer, file, report)
            except verifier.Invalid as error:
                why = f"{file} does not verify, at {error}. No receipt was deleted."
                raise Refusal(why, code="invalid_receipts") from None
    count = moved.last - moved.after
    if options.json:
        print_json({"file": str(file.absolute()), "receipts": count, "archived": moved.last})
        return
    say(f"Moved {counted(count, 'receipt')} to {file}. Keep it: the journal no longer has them.")
    say(f"To check that a later export continues it, give `receipts verify` --head {file}")


async def _print_keys(options: Options, journal: "Journal", signer: keys.Signer) -> None:
    from mcp_durable.evidence import sealing

    known = {signer.key_id: signer.public_pem, **await journal.read(sealing.public_keys)}
    if options.json:
        listed = [{"id": each, "pem": pem, "current": each == signer.key_id} for each, pem in known.items()]
        print_json({"pem": "".join(known.values()), "keys": listed})
    else:
        click.echo("".join(known.values()), nl=False)


@receipts.command()
@with_options
async def key(options: Options) -> None:
    """Print the public key in PEM, followed by any others that have signed the chain."""
    from mcp_durable.evidence import signing_key

    async with _opened(options) as (journal, settings):
        await _print_keys(options, journal, signing_key.signer(settings, options.home))


@receipts.command()
@with_options
async def rotate(options: Options) -> None:
    """Sign with a new key from now on. Prints what `key` then would."""
    from mcp_durable.evidence import signing_key

    async with _opened(options) as (journal, settings):
        await _print_keys(options, journal, signing_key.rotate(settings, options.home))


@contextmanager
def _reading(path: str) -> Iterator[BinaryIO]:
    try:
        with click.open_file(path, "rb") as file:
            yield file  # type: ignore[misc]
    except OSError as error:
        raise ConfigError(f"{path} cannot be read ({error.strerror}).", code="io_error") from None
    except keys.BadKey as error:
        raise ConfigError(f"{path} {error}. `receipts key` prints the one to use.", code="bad_key") from None
    except verifier.Invalid as error:
        raise Refusal(f"{path} does not verify, at {error}.", code="invalid_receipts") from None


@receipts.command()
@click.argument("file", type=click.Path(allow_dash=True))
@click.option(
    "--key", "key_files", multiple=True, required=True, metavar="PEM_FILE", help="Public keys to trust. Repeatable."
)
@click.option("--head", metavar="FILE", help="An earlier export, or its last line, which FILE must continue.")
@with_options
def verify(options: Options, file: str, key_files: tuple[str, ...], head: str | None) -> None:
    """Check an export's signatures and chain. It needs no journal."""
    trusted, earlier = [], None
    for path in key_files:
        with _reading(path) as opened:
            if len(pem := opened.read(_LARGEST_KEY_FILE + 1)) > _LARGEST_KEY_FILE:
                raise keys.BadKey(f"is larger than the limit of {_LARGEST_KEY_FILE} bytes for keys")
            trusted += keys.public_keys(pem)
    if head:
        with _reading(head) as opened:
            earlier = verifier.read_head(opened, trusted)
    with _reading(file) as opened, progress("Verifying") as report:
        size = os.fstat(opened.fileno()).st_size
        found = verifier.verify(opened, trusted, earlier=earlier, on_bytes=lambda done: report(done, max(size, done)))
    count = found.tip.seq - found.start.seq
    if options.json:
        summary = {"receipts": count, "after": found.start.seq, "kinds": found.kinds, "exported_at": found.exported_at}
        print_json({"ok": True, **summary, "digest": found.tip.digest})
        return
    kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(found.kinds.items())) or "none yet"
    say(f"{file} verifies: {count} receipts ({kinds}), exported at {found.exported_at}.")
    if earlier:
        say(f"It continues the earlier head, which vouches for the first {earlier.seq}.")
    elif found.start.seq:
        say(f"The first {found.start.seq} are in an archive. Give that as --head to link the two.")
