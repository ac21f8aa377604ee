"""Run in the oracles' own environment: reads tools as JSON and prints, for each, an error or null."""

import json
import sys


def count_tokens(tool):
    import litellm

    function = {"name": "t", "description": tool.get("description"), "parameters": tool.get("inputSchema")}
    messages = [{"role": "user", "content": "Hello."}]
    litellm.token_counter(model="gpt-4", messages=messages, tools=[{"type": "function", "function": function}])


def declare(tool):
    from google.genai.types import FunctionDeclaration

    FunctionDeclaration(name="t", description=tool["description"], parameters=tool["inputSchema"])


def verdict(check, tool):
    try:
        check(tool)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


if __name__ == "__main__":
    check = {"litellm": count_tokens, "genai": declare}[sys.argv[1]]
    print(json.dumps({key: verdict(check, tool) for key, tool in json.load(sys.stdin).items()}))
