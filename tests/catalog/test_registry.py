"""What a `server.json` says is what runs, and its placeholders are not the user's variables."""

import shlex

import pytest

from mcp_durable.core.errors import ConfigError

NPM = {"registryType": "npm", "identifier": "w", "version": "1"}
OCI = {"registryType": "oci", "identifier": "x/w", "version": "1"}
THEIRS = {"PATH": "hush", "USER": "hush", "HOME": "/hush", "GITHUB_TOKEN": "hush"}


def named(name, **more):
    return {"type": "named", "name": name, **more}


def positional(value=None, **more):
    return {"type": "positional", "value": value, **more}


def imported(desk, *args, **server):
    """The preview."""
    return desk.json("servers", "import", desk.write({"name": "x/w", **server}), "--force", *args)["servers"][0]


@pytest.mark.parametrize(
    ("package", "runtime", "own", "command"),
    [
        (NPM, [], [named("--read-only"), named("--stdio", description="No port")], "npx -y w@1 --read-only --stdio"),
        (NPM, [], [named("--safe", format="boolean", isRequired=True)], "npx -y w@1 --safe"),
        (NPM, [], [named("--write", default=False), named("--port=", value=0)], "npx -y w@1 --write false --port=0"),
        (NPM, [], [named("-x", value="a"), named("-x", value="a"), positional("")], "npx -y w@1 -x a -x a ''"),
        (NPM, [], [{"name": "--mode", "value": "a"}, positional("{kept}")], "npx -y w@1 --mode a '{kept}'"),
        (NPM, [named("-y"), named("--call", value="-y")], [positional("-y")], "npx -y --call -y w@1 -y"),
        (NPM, [positional("-y"), positional("w"), positional("serve")], [], "npx -y w@1 serve"),
        ({**NPM, "runtimeHint": "bunx"}, [named("--bun")], [], "bunx --bun w@1"),
        (
            OCI,
            [positional("run"), named("--name", value="run")],
            [named("-i")],
            "docker run -i --rm --name run x/w:1 -i",
        ),
        (
            {**OCI, "environmentVariables": [{"name": "A"}]},
            [
                named("--rm", isRequired=True),
                named("--read-only", isRequired=False),
                named("-e", value="A={a}", variables={"a": {"default": "1"}}),
            ],
            [],
            "docker run -i --rm -e A --read-only -e A=1 x/w:1",
        ),
        (
            {**NPM, "registryType": "nuget"},
            [named("--prerelease")],
            [positional("a")],
            "dnx --yes --prerelease w@1 -- a",
        ),
        (
            {**NPM, "registryType": "pypi", "identifier": "w[mcp]"},
            [named("-p", value="3.12")],
            [],
            "uvx -p 3.12 w[mcp]==1",
        ),
    ],
)
def test_every_argument_is_kept(desk, package, runtime, own, command):
    preview = imported(desk, packages=[{**package, "runtimeArguments": runtime, "packageArguments": own}])
    assert list(desk.load().servers["w"].command) == shlex.split(command)
    assert not [note for note in preview["notes"] if not note.startswith("passes -")]


def test_no_placeholder_is_filled_from_a_variable_of_its_name(desk):
    unfilled = {"path": {}, "user": {}}
    arguments = [
        positional("{user}:${path}", variables=unfilled),
        positional(valueHint="home", isRequired=True),
        positional(valueHint="home", isRequired=True),
        positional("{dollar}{PATH} ${USER}", variables={"dollar": {"default": "$"}}),
    ]
    env = [{"name": "WHO", "value": "{user}", "variables": unfilled}, {"name": "KEY", "default": "$GITHUB_TOKEN"}]
    preview = imported(desk, packages=[{**NPM, "packageArguments": arguments, "environmentVariables": env}])
    mine = {f"MCP_INPUT_W_{name}": name.lower() for name in ("GITHUB_TOKEN", "HOME", "HOME_2", "PATH", "USER")}
    assert (preview["unset_variables"], list(desk.load(**THEIRS).servers)) == (list(mine), [])
    entry = desk.load(**THEIRS, **mine).servers["w"]
    assert entry.command[3:] == ("user:path", "home", "home_2", "${PATH} ${USER}")
    assert entry.env == {"WHO": "user", "KEY": "github_token"}

    headers = [{"name": "Authorization", "value": "Bearer $GITHUB_TOKEN"}, {"name": "X-Region", "value": "{region}"}]
    headers += [{"name": "Home", "isRequired": True}]
    remote = {"url": "https://w.example/{user}/{path}", "variables": {"region": {"default": "eu"}}, "headers": headers}
    imported(desk, remotes=[remote])
    entry = desk.load(**THEIRS, **mine).servers["w"]
    assert entry.url == "https://w.example/user/path"
    assert entry.headers == {"Authorization": "Bearer github_token", "X-Region": "eu", "Home": "home"}


def test_what_is_left_to_the_user_is_named_and_can_be_set(desk):
    mount = named("-v", value="{from}:{to}", isRepeated=True, variables={"from": {}, "to": {"default": "/data"}})
    arguments = [
        named("--mode", default="safe", choices=["safe", "fast"]),
        named("--allow-write", isRequired=False),
        named("--port"),
        positional(valueHint="target-dir", isRepeated=True),
    ]
    packages = [{**OCI, "runtimeArguments": [mount], "packageArguments": arguments}]
    assert [note.split()[-1] for note in imported(desk, packages=packages)["notes"]] == [
        "allow_write=VALUE",
        "port=VALUE",
        "target_dir=VALUE",
    ]
    given = [
        "from=/a",
        "from=${WIKI_TOKEN}",
        "to=/1",
        "to=/2",
        "mode=fast",
        "allow-write=",
        "target-dir=x",
        "target_dir=y",
    ]
    imported(desk, *(f"--set={each}" for each in given), "--set=port=1", packages=packages)
    assert shlex.join(desk.load().servers["w"].command[4:]) == (
        "-v /a:/1 -v wiki-s3cret:/2 x/w:1 --mode fast --allow-write --port 1 x y"
    )
    for bad, words in [
        (["mode=other"], "one of: safe, fast"),
        (["mode=safe", "mode=fast"], "takes one value"),
        (["mood=safe"], "inputs are: from, to, mode"),
        ([*given[:4], "to=/3"], "equally often"),
    ]:
        with pytest.raises(ConfigError, match=words):
            imported(desk, *(f"--set={each}" for each in bad), packages=[*packages, NPM])


@pytest.mark.parametrize(
    ("package", "words"),
    [
        ({**NPM, "fileSha256": "a" * 64}, "fileSha256"),
        ({"registry_type": "oci", "identifier": "x/w", "file_sha256": "a" * 64}, "fileSha256"),
        ({"registryType": "mcpb", "identifier": "https://w.example/w.mcpb", "fileSha256": "a" * 64}, "fileSha256"),
        ({**NPM, "runtimeHint": "node", "runtimeArguments": [named("--inspect")]}, 'are for "node"'),
        ({**NPM, "packageArguments": [{"type": "named", "value": "a"}]}, "has no name"),
        ({**NPM, "packageArguments": [{"type": "flag", "name": "--read-only"}]}, 'the type "flag"'),
        ({**NPM, "packageArguments": [positional(["a", "b"])]}, "a list or an object"),
        ({**NPM, "transport": "sse"}, "listens on a port"),
    ],
)
def test_what_cannot_be_run_as_the_file_says_is_refused(desk, package, words):
    with pytest.raises(ConfigError, match=words):
        imported(desk, packages=[package])
    assert not (desk.home / "catalog.json").exists()
    assert words in imported(desk, packages=[package], remotes=[{"url": "https://w.example"}])["notes"][0]
