"""A scripted model behind OpenAI's Chat Completions API, streamed."""

import json

from tests.clients.models.scripted import ScriptedModel, text_of


class OpenAIChat(ScriptedModel):
    def offered(self, request):
        return [tool["function"]["name"] for tool in request.get("tools", ())]

    def tool_named(self, request, tool):
        return next((name for name in self.offered(request) if name in (tool, f"bank_{tool}")), None)

    def shown(self, request):
        results = [message for message in request["messages"] if message["role"] == "tool"]
        return text_of(results[-1]["content"])

    def call_events(self, call_id, name, arguments):
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"index": 0, "id": call_id, "type": "function", "function": function}
        return _chunks({"tool_calls": [call]}, "tool_calls")

    def text_events(self, text):
        return _chunks({"content": text}, "stop")


def _chunks(delta, finish_reason):
    chunk = {"id": "chat", "object": "chat.completion.chunk", "created": 0, "model": "scripted"}
    return [
        {**chunk, "choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]},
        {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]},
    ]
