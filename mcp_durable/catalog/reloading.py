"""A worker's catalog over time: whether the worker may start on it, and how much of an edit holds."""

from collections.abc import Callable
from dataclasses import replace

from mcp_durable.catalog import restarts
from mcp_durable.catalog.model import Catalog
from mcp_durable.catalog.settings import Fault, Settings
from mcp_durable.core.errors import ConfigError

_OTHER_STORE = (
    "This proxy started while its catalog did not load, and durable.store has turned out to name another journal. "
    "Restart it."
)


class Reloader:
    def __init__(self, load: Callable[[], Catalog], check: Callable[[Settings], None], *, http: bool) -> None:
        """`load` salvages what it can. `check` raises `ConfigError` for settings that load, and cannot be used."""
        self._check = check
        self._load = load
        self._http = http
        self._first: Catalog | None = None
        self._last_good: Catalog | None = None

    def __call__(self) -> Catalog:
        """The first time, it raises `ConfigError` for a catalog that no worker can start on."""
        catalog = self._load()
        if self._first is None:
            self._check_start(catalog)
            self._check(catalog.settings)
            self._first = catalog
        settings, at_start = catalog.settings, self._first.settings
        if settings.fault:
            return self._despite(settings.fault, catalog)
        if at_start.fault and settings.store != at_start.store:
            return replace(catalog, settings=settings.with_fault(Fault(_OTHER_STORE)))
        try:
            self._check(settings)
        except ConfigError as error:
            return self._despite(Fault(error.message), catalog)
        if names := restarts.awaiting_restart(at_start, settings):
            in_force = (self._last_good or self._first).settings  # the store's password may have changed since
            kept = settings.model_copy(update={name: getattr(in_force, name) for name in names})
            catalog = replace(catalog, settings=kept, awaiting_restart=names)
        self._last_good = catalog
        return catalog

    def _check_start(self, catalog: Catalog) -> None:
        if (fault := catalog.settings.fault) is None:
            return
        if not (catalog.servers or catalog.skipped) or "store" in fault.unknown:
            raise ConfigError(fault.message)
        if self._http and "auth" in fault.unknown:
            raise ConfigError(f"{fault.message} Nothing is served over HTTP until it is known who may call.")

    def _despite(self, fault: Fault, salvaged: Catalog) -> Catalog:
        """What this worker has read itself is better than any copy: it has every secret."""
        if (good := self._last_good) is None:
            return replace(salvaged, settings=salvaged.settings.with_fault(fault))
        rules = good.settings.tools
        edited = [pattern for pattern, rule in salvaged.settings.tools.items() if rule != rules.get(pattern)]
        settings = good.settings.with_fault(replace(fault, doubted=(*fault.doubted, *edited)))
        return replace(good, settings=settings, stamps=salvaged.stamps)
