"""The tools that the conformance suite calls."""

import base64
import io
import json
import struct
import wave
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.support.protocol import RpcError, text


def _png():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, b"IDAT" + zlib.compress(b"\0\0\0\xff"), b"IEND")))


def _wav():
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16))
    return file.getvalue()


PNG = _png()
IMAGE = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(PNG).decode()}
AUDIO = {"type": "audio", "mimeType": "audio/wav", "data": base64.b64encode(_wav()).decode()}
ROOTS = {"method": "roots/list", "params": {}}


def words(said):
    return {"type": "text", "text": said}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "An enclosure."}}


def _object(properties):
    schemas = {key: {"type": kind} if isinstance(kind, str) else kind for key, kind in properties.items()}
    return {"type": "object", "properties": schemas}


def form(message, **properties):
    return {
        "method": "elicitation/create",
        "params": {"message": message, "requestedSchema": _object(properties)},
    }


def sample(prompt):
    params = {"messages": [{"role": "user", "content": words(prompt)}], "maxTokens": 100}
    return {"method": "sampling/createMessage", "params": params}


@dataclass
class Tool:
    name: str
    act: Callable
    properties: dict = field(default_factory=dict)
    task: str | None = None
    asks_first: dict | None = None

    def definition(self, with_tasks):
        schema = _object(self.properties)
        execution = {"execution": {"taskSupport": self.task}} if self.task and with_tasks else {}
        return {
            "name": self.name,
            "description": "A conformance fixture.",
            "inputSchema": schema,
            **execution,
        }


def _returns(*content):
    return lambda request: {"content": list(content)}


def _asks(*rounds, prefix="The client said"):
    """A tool that puts each round of questions in turn, and reports the replies."""
    return lambda request: text(f"{prefix}: {json.dumps([request.ask(**questions) for questions in rounds])}")


def _asks_without_state(**questions):
    """The suite continues these with `inputResponses` alone, so they must give no `requestState`."""

    def act(request):
        request.keeps_state = False
        return _asks(questions)(request)

    return act


def _logs(request):
    for stage in ("began", "is halfway", "ended"):
        request.log({"level": "info", "data": f"The work {stage}"})
        request.sleep(0.05)
    return text("Logged three times.")


def _progresses(request):
    for done in (0, 50, 100):
        request.progress(done, 100)
        request.sleep(0.05)
    return text("Reported three times.")


def _samples(request):
    return _asks({"sample": sample(request.arguments["prompt"])})(request)


def _elicits(request):
    return _asks({"user": form(request.arguments["message"], username="string", email="string")})(request)


def _needs_sampling(request):
    if "sampling" not in request.capabilities:
        raise RpcError(-32021, "This tool needs sampling", {"requiredCapabilities": {"sampling": {}}})
    return text("Sampling is declared.")


def _asks_what_it_may(request):
    questions = {"sampling": sample("Say hello."), "elicitation": NAME, "roots": ROOTS}
    return _asks({key: question for key, question in questions.items() if key in request.capabilities})(request)


def _changes(kind):
    def change(request):
        listed = getattr(request.server, kind)
        listed.append({**listed[0], "name": f"added_{len(listed)}"})
        request.server.announce(f"notifications/{kind}/list_changed")
        return text(f"The {kind} changed.")

    return change


def _computes(request):
    request.sleep(request.arguments.get("seconds", 0))
    return text(f"Computed {request.arguments.get('label', 'it')}.")


def _fails_slowly(request):
    request.sleep(1)
    return text("The job failed, as it always does.", isError=True)


def _breaks(request):
    request.sleep(1)
    raise RpcError(-32603, "The job broke, as it always does")


NAME = form("Who are you?", name="string")
CONFIRM = form("Go ahead?", ok="boolean")
DEFAULTS = form(
    "Check these.",
    name={"type": "string", "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
_PLAIN = {"type": "string", "enum": ["option1", "option2", "option3"]}
_TITLED = [{"const": f"value{number}", "title": f"Value {number}"} for number in (1, 2, 3)]
ENUMS = form(
    "Choose.",
    untitledSingle=_PLAIN,
    titledSingle={"type": "string", "oneOf": _TITLED},
    legacyEnum={"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
    untitledMulti={"type": "array", "items": _PLAIN},
    titledMulti={"type": "array", "items": {"anyOf": _TITLED}},
)

_ALL = [
    Tool("test_simple_text", _returns(words("Plain words."))),
    Tool("test_image_content", _returns(IMAGE)),
    Tool("test_audio_content", _returns(AUDIO)),
    Tool("test_embedded_resource", _returns(embedded("test://embedded-resource"))),
    Tool("test_multiple_content_types", _returns(words("Three kinds."), IMAGE, embedded("test://mixed"))),
    Tool("test_error_handling", lambda request: text("This tool always fails.", isError=True)),
    Tool("test_tool_with_logging", _logs),
    Tool("test_logging_tool", _logs),
    Tool("test_tool_with_progress", _progresses),
    Tool("test_sampling", _samples, {"prompt": "string"}),
    Tool("test_elicitation", _elicits, {"message": "string"}),
    Tool("test_elicitation_sep1034_defaults", _asks({"defaults": DEFAULTS})),
    Tool("test_elicitation_sep1330_enums", _asks({"enums": ENUMS})),
    Tool("test_missing_capability", _needs_sampling),
    Tool("test_streaming_elicitation", _asks({"user_name": NAME})),
    Tool("test_trigger_tool_change", _changes("tools")),
    Tool("test_trigger_prompt_change", _changes("prompts")),
    Tool(
        "test_header",
        _returns(words("The header fits.")),
        {"region": {"type": "string", "x-mcp-header": "Region"}},
    ),
    Tool("test_input_required_result_elicitation", _asks_without_state(user_name=NAME)),
    Tool("test_input_required_result_sampling", _asks_without_state(capital_question=sample("Name a capital."))),
    Tool("test_input_required_result_list_roots", _asks_without_state(client_roots=ROOTS)),
    Tool("test_input_required_result_request_state", _asks({"confirm": CONFIRM}, prefix="state-ok")),
    Tool("test_input_required_result_tampered_state", _asks({"confirm": CONFIRM})),
    Tool("test_input_required_result_capabilities", _asks_what_it_may),
    Tool(
        "test_input_required_result_multiple_inputs",
        _asks({"user_name": NAME, "greeting": sample("Say hello."), "client_roots": ROOTS}),
    ),
    Tool(
        "test_input_required_result_multi_round",
        _asks({"step1": NAME}, {"step2": form("Pick a colour.", color="string")}),
    ),
    Tool("greet", lambda request: text(f"Hello, {request.arguments.get('name')}!"), {"name": "string"}),
    Tool("slow_compute", _computes, {"seconds": "number", "label": "string"}, task="optional"),
    Tool("failing_job", _fails_slowly, task="required"),
    Tool("protocol_error_job", _breaks, task="optional"),
    Tool("confirm_delete", _asks({"confirm": form("Delete it?", confirm="boolean")}), task="optional"),
    Tool("multi_input", _asks({"name": NAME, "confirm": CONFIRM}), task="optional"),
    Tool(
        "test_tool_with_task",
        lambda request: text(f"Done for {json.dumps(request.arguments['user_name'])}."),
        task="required",
        asks_first={"user_name": NAME},
    ),
]
TOOLS = {tool.name: tool for tool in _ALL}
