"""A scripted model behind OpenAI's Responses API, where a server's tools come in a namespace."""

import json
import os

from tests.clients.models.scripted import ScriptedModel, text_of


class OpenAIResponses(ScriptedModel):
    def offered(self, request):
        namespaces = request.get("tools", ())
        return [
            f"{namespace['name']}__{tool['name']}" for namespace in namespaces for tool in namespace.get("tools", ())
        ]

    def tool_named(self, request, tool):
        for namespace in request.get("tools", ()):
            names = [offered["name"] for offered in namespace.get("tools", ())]
            if tool in names and namespace["name"].endswith("bank"):
                return {"namespace": namespace["name"], "name": tool}
        return None

    def shown(self, request):
        results = [item for item in request["input"] if item.get("type") == "function_call_output"]
        return text_of(results[-1]["output"])

    def call_events(self, call_id, name, arguments):
        return _response({"type": "function_call", "call_id": call_id, **name, "arguments": json.dumps(arguments)})

    def text_events(self, text):
        return _response({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]})


def _response(item):
    response = {"id": f"resp_{os.urandom(6).hex()}"}
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {**response, "usage": usage}},
    ]
