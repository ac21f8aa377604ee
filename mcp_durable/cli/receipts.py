"""`receipts`: export the signed chain, and check an export anywhere."""

import os
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from mcp_durable.cli.options import Options, shared_options, with_options
from mcp_durable.cli.output import print_json, progress, say
from mcp_durable.core.errors import ConfigError, Refusal
from mcp_durable.core.units import iso
from receipts import chain, keys
from receipts import verify as verifier

if TYPE_CHECKING:
    from mcp_durable.catalog.settings import Settings
    from mcp_durable.journal import Journal, Tx

_PAGE = 1000
_LARGEST_KEY_FILE = 2**20


@click.group()
@shared_options
def receipts() -> None:
    """Export and verify signed receipts."""


@asynccontextmanager
async def _opened(options: Options) -> AsyncIterator[tuple["Journal", "Settings"]]:
    """Imports here, so that `verify` runs with none of the journal's code."""
    from mcp_durable.catalog.loading import load_settings
    from mcp_durable.journal import Journal

    settings = load_settings(options.configs, home=options.home, workspace=Path.cwd())
    journal = await Journal.open(options.home, settings)
    try:
        yield journal, settings
    finally:
        await journal.close()


@receipts.command()
@with_options
async def export(options: Options) -> None:
    """Print the whole chain as JSON Lines, with a signed head last."""
    from mcp_durable.engine.steps.recover import tidy
    from mcp_durable.evidence import sealing, signing_key

    def vouch(tx: "Tx") -> tuple[chain.Tip, float]:
        sealing.enrol(tx, signer)
        tx.set_fact("receipts/exported_at", tx.now)
        return sealing.place(tx).tip, tx.now

    def page(tx: "Tx", after: int) -> bytes:
        rows = tx.receipts.between(after, min(after + _PAGE, tip.seq))
        return b"".join(chain.line(row.payload.encode(), row.key_id, row.signature) for row in rows)

    async with _opened(options) as (journal, settings):
        signer = signing_key.signer(settings, options.home)
        await tidy(journal)
        with progress("Sealing") as report:
            await sealing.seal(journal, settings, options.home, report)
        # Synced, so that a power cut cannot take back a receipt that a head has vouched for.
        tip, now = await journal.write(vouch, sync=True)
        for after in range(0, tip.seq, _PAGE):
            sys.stdout.buffer.write(await journal.read(partial(page, after=after)))
    sys.stdout.buffer.write(signer.line(tip.next_payload(chain.HEAD, iso(now), {})))
    sys.stdout.buffer.flush()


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
    if options.json:
        summary = {"receipts": found.tip.seq, "kinds": found.kinds, "exported_at": found.exported_at}
        print_json({"ok": True, **summary, "digest": found.tip.digest})
        return
    kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(found.kinds.items())) or "none yet"
    say(f"{file} verifies: {found.tip.seq} receipts ({kinds}), exported at {found.exported_at}.")
    if earlier:
        say(f"It continues the earlier head, which vouches for the first {earlier.seq}.")
