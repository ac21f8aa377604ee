"""A scripted model behind Gemini's `streamGenerateContent`."""

from tests.clients.models.scripted import ScriptedModel


class GeminiContent(ScriptedModel):
    def offered(self, request):
        return [tool["name"] for group in request.get("tools", ()) for tool in group.get("functionDeclarations", ())]

    def tool_named(self, request, tool):
        return next((name for name in self.offered(request) if name.endswith((f"bank_{tool}", f"bank__{tool}"))), None)

    def shown(self, request):
        parts = (part for content in request["contents"] for part in content["parts"])
        results = [part["functionResponse"]["response"] for part in parts if "functionResponse" in part]
        return "\n".join(map(str, results[-1].values()))

    def call_events(self, call_id, name, arguments):
        return _candidate({"functionCall": {"id": call_id, "name": name, "args": arguments}})

    def text_events(self, text):
        return _candidate({"text": text})


def _candidate(part):
    candidate = {"index": 0, "content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2}
    return [{"candidates": [candidate], "usageMetadata": usage}]
