"""A scripted model behind Gemini's `streamGenerateContent`."""

from tests.clients.models.scripted import ScriptedModel


class GeminiContent(ScriptedModel):
    def tool_named(self, request, tool):
        groups = (group.get("functionDeclarations", ()) for group in request.get("tools", ()))
        names = (offered["name"] for group in groups for offered in group)
        return next((name for name in names if name.endswith(f"bank_{tool}")), None)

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
