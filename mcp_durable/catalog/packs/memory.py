"""The reference memory server, `@modelcontextprotocol/server-memory`.

Its graph is taken as a set of facts, so what an undo puts back comes last in its list. A state has the facts that a
call can touch. They come from `read_graph`, because in older releases `open_nodes` leaves out relations.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from mcp_durable.catalog.packs.pack import Pack, Write
from mcp_durable.core import jsontext, paths
from mcp_durable.core.captures import Change, NoUndo, Reads, Recipe, State, UndoStep, ask
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.rules import EffectClass

Fact = tuple[str, ...]
"""`entity`, name, type; or `observation`, name, text; or `relation`, from, to, type."""
Scope = Callable[[Fact], bool]
"""Whether a call can touch a fact."""


def _relation(written: JsonObject) -> Fact:
    return "relation", written["from"], written["to"], written["relationType"]


def _facts_of(graph: JsonObject) -> Iterator[Fact]:
    for entity in graph["entities"]:
        yield "entity", entity["name"], entity["entityType"]
        yield from (("observation", entity["name"], text) for text in entity["observations"])
    yield from map(_relation, graph["relations"])


def _reading(scope_of: Callable[[JsonObject], Scope]) -> Callable[[JsonObject, int], Reads]:
    def read(arguments: JsonObject, limit: int) -> Reads:
        scope = scope_of(arguments)
        graph = paths.output_of((yield from ask("read_graph")))
        counts = Counter(filter(scope, _facts_of(graph)))
        return {jsontext.dumps(fact): [*fact, count] for fact, count in counts.items()}

    return read


def _facts(names: Iterable[str], kind: str) -> list[list[str]]:
    """Those of one kind among the parts of a state, less their kind."""
    return [fact[1:] for fact in map(jsontext.loads, names) if fact[0] == kind]


def _has_duplicates(arguments: JsonObject, before: State) -> str | None:
    names = [name for name, _ in _facts(before, "entity")]
    if len(set(names)) < len(names) or any(count > 1 for *_, count in before.values()):
        return "the graph held something twice, which would not come back so"
    return None


# What each call can touch


def _all_about(names: Iterable[str]) -> Scope:
    named = set(names)
    return lambda fact: fact[1] in named or (fact[0] == "relation" and fact[2] in named)


def _observations(listed: list[JsonObject], key: str) -> set[Fact]:
    return {("observation", each["entityName"], text) for each in listed for text in each[key]}


def _with_their_entities(observations: set[Fact]) -> Scope:
    names = {name for _, name, _ in observations}
    return lambda fact: fact in observations or (fact[0] == "entity" and fact[1] in names)


def _new_entities(arguments: JsonObject) -> Scope:
    return _all_about(each["name"] for each in arguments["entities"])


def _deleted_entities(arguments: JsonObject) -> Scope:
    return _all_about(arguments["entityNames"])


def _new_observations(arguments: JsonObject) -> Scope:
    return _with_their_entities(_observations(arguments["observations"], "contents"))


def _deleted_observations(arguments: JsonObject) -> Scope:
    return _with_their_entities(_observations(arguments["deletions"], "observations"))


def _named_relations(arguments: JsonObject) -> Scope:
    return set(map(_relation, arguments["relations"])).__contains__


# Undos


def _as_relations(names: Iterable[str]) -> JsonObject:
    keys = ("from", "to", "relationType")
    return {"relations": [dict(zip(keys, each, strict=True)) for each in _facts(names, "relation")]}


def _texts_by_entity(names: Iterable[str]) -> dict[str, list[str]]:
    texts: dict[str, list[str]] = {}
    for entity, text in _facts(names, "observation"):
        texts.setdefault(entity, []).append(text)
    return texts


def _delete_entities(change: Change) -> list[UndoStep]:
    names = [name for name, _ in _facts(change.added, "entity")]
    if any(source in names or target in names for source, target, _ in _facts(change.before, "relation")):
        raise NoUndo("a relation already named one of its entities, and deleting the entity would delete that too")
    return [UndoStep("delete_entities", {"entityNames": names}, change.after)]


def _restore_entities(change: Change) -> list[UndoStep]:
    texts, steps = _texts_by_entity(change.removed), []
    entities = [
        {"name": name, "entityType": kind, "observations": texts.get(name, [])}
        for name, kind in _facts(change.removed, "entity")
    ]
    if entities:
        steps.append(UndoStep("create_entities", {"entities": entities}, change.after))
    if (relations := _as_relations(change.removed))["relations"]:
        back = {name: jsontext.digest(part) for name, part in change.before.items() if part[0] != "relation"}
        steps.append(UndoStep("create_relations", relations, change.after | back))
    return steps


def _delete_observations(change: Change) -> list[UndoStep]:
    deletions = [{"entityName": name, "observations": texts} for name, texts in _texts_by_entity(change.added).items()]
    return [UndoStep("delete_observations", {"deletions": deletions}, change.after)]


def _restore_observations(change: Change) -> list[UndoStep]:
    restored = [{"entityName": name, "contents": texts} for name, texts in _texts_by_entity(change.removed).items()]
    return [UndoStep("add_observations", {"observations": restored}, change.after)]


def _delete_relations(change: Change) -> list[UndoStep]:
    return [UndoStep("delete_relations", _as_relations(change.added), change.after)]


def _restore_relations(change: Change) -> list[UndoStep]:
    return [UndoStep("create_relations", _as_relations(change.removed), change.after)]


# Probes. The server saves its graph whole, so a call is applied in full or not at all.


def _has_all(now: State, facts: Iterable[Fact]) -> bool | None:
    return all(jsontext.dumps(fact) in now for fact in facts) or None


def _has_entities(arguments: JsonObject, before: State, now: State) -> bool | None:
    had = {name for name, _ in _facts(before, "entity")}
    new = [each for each in arguments["entities"] if each["name"] not in had]
    return _has_all(now, _facts_of({"entities": new, "relations": []}))


def _has_observations(arguments: JsonObject, before: State, now: State) -> bool | None:
    return _has_all(now, _observations(arguments["observations"], "contents"))


def _has_relations(arguments: JsonObject, before: State, now: State) -> bool | None:
    return _has_all(now, map(_relation, arguments["relations"]))


def _adds(arguments: str, recipe: Recipe, undone_by: str) -> Write:
    return Write(arguments, EffectClass.WRITE, recipe, ("read_graph",), (undone_by,))


def _deletes(arguments: str, recipe: Recipe, *undone_by: str) -> Write:
    recipe = recipe._replace(obstacle=_has_duplicates)
    return Write(arguments, EffectClass.IDEMPOTENT, recipe, ("read_graph",), undone_by)


PACK = Pack(
    "memory",
    reads={"read_graph": "", "search_nodes": "query", "open_nodes": "names"},
    writes={
        "create_entities": _adds(
            "entities", Recipe(_reading(_new_entities), _delete_entities, applied=_has_entities), "delete_entities"
        ),
        "add_observations": _adds(
            "observations",
            Recipe(_reading(_new_observations), _delete_observations, applied=_has_observations),
            "delete_observations",
        ),
        "create_relations": _adds(
            "relations",
            Recipe(_reading(_named_relations), _delete_relations, applied=_has_relations),
            "delete_relations",
        ),
        "delete_entities": _deletes(
            "entityNames", Recipe(_reading(_deleted_entities), _restore_entities), "create_entities", "create_relations"
        ),
        "delete_observations": _deletes(
            "deletions", Recipe(_reading(_deleted_observations), _restore_observations), "add_observations"
        ),
        "delete_relations": _deletes(
            "relations", Recipe(_reading(_named_relations), _restore_relations), "create_relations"
        ),
    },
)
