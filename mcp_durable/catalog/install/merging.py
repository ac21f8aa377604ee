"""What `install --merge` would make of a client's file: its entries move to a catalog, and one entry serves that.

The client then sees one server, and every tool as SERVER__TOOL. So an entry moves only if each of its keys means the
same in the catalog or on the merged entry, and no rule elsewhere depends on its names. Nothing here writes.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from mcp_durable.catalog import credentials, dialects, entry_form, forwarded, variables
from mcp_durable.catalog.clients import DISABLED_TOOLS_KEYS, ENV_KEYS, ENV_NAMES_KEYS
from mcp_durable.catalog.clients.dialect import Dialect
from mcp_durable.catalog.clients.setup import names_in
from mcp_durable.catalog.dialects import Listed
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.catalog.install import obstacles, plans, remote, wrappers
from mcp_durable.catalog.install.obstacles import Surroundings
from mcp_durable.catalog.install.plans import Rewrite
from mcp_durable.catalog.install.wrappers import Proxy
from mcp_durable.catalog.model import Skipped
from mcp_durable.catalog.variables import Unusable
from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject, is_number, object_at
from mcp_durable.platform import paths

_FOLDER = "MCP_DURABLE_FOLDER"
_USUAL_START = 10
"""The seconds that a client gives a server to start, where its entry does not say."""
_IN_THE_CATALOG = {
    *("command", "args", "cwd", "envFile", "enabled", "protocolEra", "trust_annotations", "inherit_env", "pin"),
    *(*ENV_KEYS, *ENV_NAMES_KEYS, *DISABLED_TOOLS_KEYS, *remote.KEYS),
}
_RESTRICT_NOTHING = {"name", "description", "source", "gallery", "version", "bundled", "faviconUrl", "dev", "metadata"}
_OFF_BY_DEFAULT = {
    *("disabled", "trust", "autoApprove", "alwaysAllow", "required", "supports_parallel_tool_calls"),
    *("sandboxEnabled", "remote", "remoteConfigured", "oidc"),
}


def _keys_left_behind(entry: Listed, dialect: Dialect) -> Iterator[str]:
    """A key that we do not know may be a restriction, as Codex's approval modes are."""
    timeouts = [key for key, _ in dialect.startup_timeout_keys]
    timeouts += [dialect.call_timeout.key] if dialect.call_timeout else ["timeout"]
    carried = {*_IN_THE_CATALOG, *_RESTRICT_NOTHING, *timeouts, *dialect.enabled_tools_keys}
    for key, value in entry_form.flattened(entry.body).items():
        is_unused = key in _OFF_BY_DEFAULT and not value
        if key not in carried and key not in dialect.approved_tools_keys and not is_unused:
            yield key


def check_restrictions(entry: Listed, dialect: Dialect, around: Surroundings) -> None:
    """That a merge would hide it from none. Raises `Unusable`."""
    if key := next(_keys_left_behind(entry, dialect), None):
        raise Unusable(f'its "{key}" cannot be set for one server of a merged entry')
    around.check_name(entry)


def form_in_catalog(form: JsonObject, file: Path) -> JsonObject:
    """As when the client starts it, a local server gets the variables that the client passes to any."""
    inherits = {"inherit_env": True} if "command" in form else {}
    return inherits | object_at(entry_form.moved(form, file.parent, f"${{env:{_FOLDER}}}"))


def _carry_timeouts(merged: JsonObject, members: Sequence[Listed], dialect: Dialect, *, is_new: bool) -> None:
    """The merged entry waits as long as the most patient of them, so nothing times out that did not."""
    bodies = [entry_form.flattened(each.body) for each in members] + [merged] * (not is_new)
    if timeout := dialect.call_timeout:
        waits = [(timeout.seconds(body, members[0].file) or timeout.default, body.get(timeout.key)) for body in bodies]
        _, written = max(waits, key=lambda pair: pair[0] or float("inf"))
        merged.pop(timeout.key, None)
        if written:
            merged[timeout.key] = written
    keys = dialect.startup_timeout_keys
    starts = [(body[key] * unit, key, body[key]) for body in bodies for key, unit in keys if is_number(body.get(key))]
    for key, _ in keys:
        merged.pop(key, None)
    if starts and (len(starts) >= len(bodies) or max(starts)[0] > _USUAL_START):
        _, key, longest = max(starts)
        merged[key] = longest


def _carry_approvals(merged: JsonObject, members: Sequence[Listed], dialect: Dialect) -> None:
    for key in dialect.approved_tools_keys:
        tools = [f"{each.name}__{tool}" for each in members for tool in names_in(each.body.get(key))]
        if tools:
            merged[key] = list(dict.fromkeys([*names_in(merged.get(key)), *tools]))


def _ask_for_variables(merged: JsonObject, forms: JsonObject, dialect: Dialect, proxy: Proxy) -> None:
    """The merged entry asks the client for those that any server reads. Only that server gets them."""
    needs = [name for text in entry_form.templates(forms) for name in variables.environment_names(text)]
    needs += [name for form in forms.values() for name in form.get("env_vars", ())]
    if _FOLDER in needs:
        wrappers.add_variables(merged, {_FOLDER: "${workspaceFolder}"}, dialect)
    wrappers.ask_for(merged, needs, dialect)
    private = [name for name in needs if name != _FOLDER]
    if any("url" in form for form in forms.values()):
        wrappers.ask_for_network(merged, proxy, dialect)
        private += [name for name in forwarded.NETWORK if any(credentials.in_url(proxy.environ.get(name, "")))]
    # Goose lists a variable to have it fetched from its keyring, so there too it is more than every server gets.
    if private and (dialect.env_names_key or not dialect.passes_environment):
        env = merged.setdefault(dialect.env_key, {})
        earlier = filter(None, env.get(forwarded.WITHHELD, "").split(","))
        env[forwarded.WITHHELD] = ",".join(dict.fromkeys([*earlier, *private]))


class _Section:
    """The servers of one object in the file, which become one entry there."""

    def __init__(
        self, members: Sequence[Listed], dialect: Dialect, proxy: Proxy, around: Surroundings, plan: Rewrite
    ) -> None:
        self._members, self._dialect, self._proxy, self._around, self._plan = members, dialect, proxy, around, plan
        self._existing = next((each for each in members if plans.merged_catalog(each.body)), None)

    def _merged_entry(self, files: Sequence[Path]) -> tuple[str, JsonObject]:
        if self._existing:
            body = plans.up_to_date(self._existing.body, self._dialect, self._proxy)
            return self._existing.name, copy.deepcopy(body)
        project = self._members[0].project
        name = self._around.free_name("durable-project" if project else "durable", project)
        body = self._dialect.new_entry(name)
        if self._dialect.writes_stdio_type:
            body["type"] = self._dialect.stdio_type
        configs = (word for file in files for word in ("--config", str(file)))
        return name, wrappers.with_command(body, self._proxy.serve(*configs), self._dialect)

    def _check_existing(self) -> None:
        """What the user has since set on the merged entry was meant for the servers that it had."""
        if self._existing is None:
            return
        keys = entry_form.allow_lists(entry_form.flattened(self._existing.body))
        if keys or entry_form.is_disabled(self._existing) or any(_keys_left_behind(self._existing, self._dialect)):
            raise Unusable(f"the entry {self._existing.name} has settings of its own, which would then hold for it too")

    def _form(self, entry: Listed, name: str, merged: JsonObject) -> JsonObject:
        """Raises `Unusable`."""
        form = obstacles.reachable_form(entry, self._dialect)
        obstacles.check_secrets(form)
        try:
            check_restrictions(entry, self._dialect, self._around)
            if file := self._around.rule_about(f"{name}__{entry.name}", entry.project):
                raise Unusable(f"a rule in {file} would hold for its tools under their new names")
            self._around.check_gates(entry, name, merged)
            self._check_existing()
        except Unusable as error:
            raise Unusable(f"{error}. Try it without --merge") from None
        self._plan.note_login(entry.name, form)
        return form_in_catalog(form, self._plan.document.path)

    def _movable(self, name: str, merged: JsonObject) -> list[tuple[Listed, JsonObject]]:
        found = []
        for entry in (each for each in self._members if each is not self._existing):
            serve = wrappers.serve_in(entry.body)
            if entry_form.is_disabled(entry) or (serve and not serve.wraps):
                why = "it is disabled" if entry_form.is_disabled(entry) else "it is mcp-durable itself"
                self._plan.skipped.append(Skipped(entry.name, why, fault=False))
                continue
            try:
                if serve and wrappers.is_installed(serve):  # the client's rules are about the server inside
                    entry = replace(entry, body=wrappers.unwrapped(entry.body, serve, self._dialect))
                found.append((entry, self._form(entry, name, merged)))
            except Unusable as error:
                self._plan.skip(entry.name, error)
        return found

    def merge(self, section: JsonObject, files: Sequence[Path]) -> None:
        dialect, plan = self._dialect, self._plan
        try:
            name, merged = self._merged_entry(files)
        except Unusable as error:
            plan.skipped += [Skipped(each.name, str(error)) for each in self._members]
            return
        moving = self._movable(name, merged)
        if moving:
            members, forms = [entry for entry, _ in moving], {entry.name: form for entry, form in moving}
            _ask_for_variables(merged, forms, dialect, self._proxy)
            _carry_timeouts(merged, members, dialect, is_new=not self._existing)
            _carry_approvals(merged, members, dialect)
            catalog = plans.merged_catalog(merged) or files[-1]
            plan.catalogs[catalog] = forms
            if not self._existing:
                plan.fresh.add(catalog)
            plan.changed += forms
            for moved in forms:
                del section[moved]
        if moving or self._existing:
            section[name] = wrappers.with_client_timeout(merged, plan.document.data, dialect)
        if self._existing and not moving and section[name] != self._existing.body:
            plan.changed.append(name)


def merge(document: Document, dialect: Dialect, proxy: Proxy, around: Surroundings, user_catalog: Path) -> Rewrite:
    """The entries move to a catalog of their own, which is served after the user's."""
    plan, data = Rewrite(document), plans.editable(document)
    for section in dialects.sections(document):
        if members := [each for each in dialects.listed(document) if each.section == section]:
            mark = jsontext.digest([paths.real(document.path), section])[:8]
            files = (user_catalog, user_catalog.parent / plans.MERGED / f"{dialect.name}-{mark}.json")
            _Section(members, dialect, proxy, around, plan).merge(object_at(data, *section), files)
    plan.document = plans.with_data(document, data)
    return plan
