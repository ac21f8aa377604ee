"""A scripted model behind Anthropic's Messages API."""

import json
import os

from tests.clients.models.scripted import ScriptedModel, text_of


class AnthropicMessages(ScriptedModel):
    def offered(self, request):
        return [tool["name"] for tool in request.get("tools", ())]

    def tool_named(self, request, tool):
        return next((name for name in self.offered(request) if name.endswith(f"bank__{tool}")), None)

    def shown(self, request):
        contents = (message["content"] for message in request["messages"])
        blocks = [block for content in contents if isinstance(content, list) for block in content]
        results = [block for block in blocks if block["type"] == "tool_result"]
        return text_of(results[-1].get("content"))

    def call_events(self, call_id, name, arguments):
        block = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
        return _message(block, {"type": "input_json_delta", "partial_json": json.dumps(arguments)}, "tool_use")

    def text_events(self, text):
        return _message({"type": "text", "text": ""}, {"type": "text_delta", "text": text}, "end_turn")


def _message(block, delta, stop_reason):
    usage = {"input_tokens": 1, "output_tokens": 1}
    opening = {"id": f"msg_{os.urandom(6).hex()}", "type": "message", "role": "assistant", "model": "scripted"}
    return [
        {"type": "message_start", "message": {**opening, "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage},
        {"type": "message_stop"},
    ]
