"""The reference git server, `mcp-server-git`.

It answers in the words of git's own commands, which it runs in English. Whatever is not understood there gives no undo
and settles nothing. Each part of a state is named for its repository too.
"""

import re
from collections.abc import Generator

from mcp_durable.catalog.packs.pack import Pack, Write
from mcp_durable.core import jsontext
from mcp_durable.core.captures import Change, NoUndo, Reads, Recipe, State, ToolCall, UndoStep, ask, text_in
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.rules import EffectClass

_BRANCH = re.compile(r"([*+ ]) (\(.*\)|[^\s\x1b]+)")
_COMMIT = re.compile(r"^Commit: '?([0-9a-f]{40,64})", re.MULTILINE)
_NEXT_FILE = re.compile(r"^diff --git ", re.MULTILINE)
_PLAIN_PATH = re.compile(r"a/([^:*?\[\\\"][^*?\[\\\"]*) b/\1")
_LOOKED_BACK = 10
_LOST_BY_A_RESET = ("No commits yet", "sparse checkout", "new file:")
"""In the status of a repository with nothing staged. The last is a file that `git add -N` has announced."""


def _name(arguments: JsonObject, *words: str) -> str:
    return jsontext.dumps([arguments["repo_path"], *words])


def _step(change: Change, tool: str, **arguments: object) -> list[UndoStep]:
    return [UndoStep(tool, {"repo_path": change.arguments["repo_path"], **arguments}, change.after)]


# Branches and commits


def _branches(repo_path: str) -> Generator[ToolCall, JsonObject, dict[str, bool]]:
    """Whether each is checked out. A detached HEAD is one whose name is in brackets."""
    listed = text_in((yield from ask("git_branch", repo_path=repo_path, branch_type="local")))
    lines = [_BRANCH.fullmatch(line) for line in listed.splitlines()]
    if not all(lines):
        raise NoUndo("the branches are not listed in git's usual form")
    return {line[2]: line[1] == "*" for line in lines if line}


def _current_branch(repo_path: str) -> Generator[ToolCall, JsonObject, str | None]:
    """`None` before its first commit."""
    branches = yield from _branches(repo_path)
    return next((name for name, is_current in branches.items() if is_current), None)


def _log(repo_path: str, count: int) -> Generator[ToolCall, JsonObject, str]:
    return text_in((yield from ask("git_log", repo_path=repo_path, max_count=count)))


def _read_head(arguments: JsonObject, limit: int) -> Reads:
    head = yield from _current_branch(arguments["repo_path"])
    if head and head.startswith("("):
        head = _COMMIT.findall((yield from _log(arguments["repo_path"], 1)))[0]
    return {_name(arguments, "head"): head} if head else {}


def _had_no_head(arguments: JsonObject, before: State) -> str | None:
    return None if before else "the branch that it left had no commit, so it cannot be checked out again"


def _go_back(change: Change) -> list[UndoStep]:
    return _step(change, "git_checkout", branch_name=change.before[_name(change.arguments, "head")])


def _was_checked_out(arguments: JsonObject, before: State, now: State) -> bool | None:
    return now.get(_name(arguments, "head")) == arguments["branch_name"] or None


def _read_new_branch(arguments: JsonObject, limit: int) -> Reads:
    name = arguments["branch_name"]
    exists = name in (yield from _branches(arguments["repo_path"]))
    return {_name(arguments, "branch", name): name} if exists else {}


def _was_created(arguments: JsonObject, before: State, now: State) -> bool | None:
    return bool(now) or None


def _read_history(arguments: JsonObject, limit: int) -> Reads:
    if (branch := (yield from _current_branch(arguments["repo_path"]))) is None:
        return {}
    return {"branch": branch, "log": (yield from _log(arguments["repo_path"], _LOOKED_BACK))}


def _was_committed(arguments: JsonObject, before: State, now: State) -> bool | None:
    """Only a commit that is newer than the one it was to follow counts, since a message is often used again."""
    newer = now.get("log", "")
    if before:
        newer, parent, _ = newer.partition(_COMMIT.findall(before["log"])[0])
        if not parent:
            return None
    message = re.escape(arguments["message"].strip())
    return bool(re.search(rf"^Message: \s*{message}\s*(^Commit: |\Z)", newer, re.MULTILINE)) or None


# The index


def _diff(arguments: JsonObject, side: str) -> Reads:
    """A part for each file. Its digest covers the ids of both blobs, so it stands for a binary file too."""
    answer = yield from ask(f"git_diff_{side}", repo_path=arguments["repo_path"], context_lines=0)
    preamble, *files = _NEXT_FILE.split(text_in(answer).partition("\n")[2])
    sections = filter(None, (each.rstrip("\n") for each in (preamble, *files)))
    return {_name(arguments, side, each.partition("\n")[0]): jsontext.digest(each) for each in sections}


def _read_index(arguments: JsonObject, limit: int) -> Reads:
    if staged := (yield from _diff(arguments, "staged")):
        return staged
    status = text_in((yield from ask("git_status", repo_path=arguments["repo_path"])))
    return {_name(arguments, "unusual"): True} if any(words in status for words in _LOST_BY_A_RESET) else {}


def _reset_would_do_more(arguments: JsonObject, before: State) -> str | None:
    if _name(arguments, "unusual") in before:
        return "git_reset cannot restore the index before a first commit, in a sparse checkout or after `git add -N`"
    return "other changes were already staged, and git_reset would unstage those too" if before else None


def _unstage(change: Change) -> list[UndoStep]:
    return _step(change, "git_reset")


def _read_index_and_files(arguments: JsonObject, limit: int) -> Reads:
    return (yield from _diff(arguments, "staged")) | (yield from _diff(arguments, "unstaged"))


def _stage_again(change: Change) -> list[UndoStep]:
    """Adding a file stages what was staged only if all of that, and no more, now shows as its unstaged change."""
    files = []
    for name, digest in change.before.items():
        _, side, heading = jsontext.loads(name)
        if side == "unstaged":
            continue
        path = _PLAIN_PATH.fullmatch(heading)
        if not path or not change.left(_name(change.arguments, "unstaged", heading), digest):
            raise NoUndo("a file was new, renamed or partly staged, so git_add is not sure to stage the same again")
        files.append(path[1])
    if not files:
        raise NoUndo("it unstaged nothing that git_add could stage again")
    return _step(change, "git_add", files=files)


PACK = Pack(
    "git",
    reads={
        "git_status": "repo_path",
        "git_diff_unstaged": "repo_path context_lines?",
        "git_diff_staged": "repo_path context_lines?",
        "git_diff": "repo_path target context_lines?",
        "git_log": "repo_path max_count? start_timestamp? end_timestamp?",
        "git_show": "repo_path revision",
        "git_branch": "repo_path branch_type contains? not_contains?",
    },
    writes={
        "git_add": Write(
            "repo_path files",
            EffectClass.IDEMPOTENT,
            Recipe(_read_index, _unstage, _reset_would_do_more),
            ("git_diff_staged", "git_status"),
            ("git_reset",),
        ),
        "git_reset": Write(
            "repo_path",
            EffectClass.IDEMPOTENT,
            Recipe(_read_index_and_files, _stage_again),
            ("git_diff_staged", "git_diff_unstaged"),
            ("git_add",),
        ),
        "git_checkout": Write(
            "repo_path branch_name",
            EffectClass.WRITE,
            Recipe(_read_head, _go_back, _had_no_head, _was_checked_out),
            ("git_branch", "git_log"),
            ("git_checkout",),
        ),
        "git_commit": Write(
            "repo_path message",
            EffectClass.WRITE,
            Recipe(_read_history, applied=_was_committed),
            ("git_log", "git_branch"),
            no_undo="its server has no tool that takes a commit back; use `git revert` or `git reset`",
        ),
        "git_create_branch": Write(
            "repo_path branch_name base_branch?",
            EffectClass.WRITE,
            Recipe(_read_new_branch, applied=_was_created),
            ("git_branch",),
            no_undo="its server has no tool that deletes a branch; use `git branch -d`",
        ),
    },
)
