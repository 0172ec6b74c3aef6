"""A Python function as the project's model, called by the clients that agents use."""

import ssl
import sys
from contextlib import ExitStack

import openai
import pytest
from langchain_openai import AzureChatOpenAI, ChatOpenAI

from foundry_emulator import EmulatorError, Message, ToolCall
from foundry_emulator.server.app import Server
from foundry_emulator.server.destinations import Destinations, destinations_of
from tests.commands import EMULATOR, run

REFUND = ToolCall("refund", {"order": "é7"})
LOOK = ToolCall("look")


@pytest.fixture
def serve(emulator):
    """Serve a function, and give the server with the arguments that an `openai` client needs."""
    with ExitStack() as stack:

        def serve(function):
            server = stack.enter_context(Server(emulator, destinations=Destinations(function=function)))
            http = openai.DefaultHttpxClient(verify=ssl.create_default_context(cafile=server.ca_file))
            server.options = {"api_key": "any", "http_client": stack.enter_context(http)}
            server.base_url = f"{server.endpoint}/openai/v1"
            server.client = openai.OpenAI(base_url=server.base_url, **server.options)
            return server

        yield serve


def project_model(server, **options):
    return ChatOpenAI(model="m", base_url=server.base_url, **server.options, **options)


def azure_model(server, **options):
    endpoint = server.environment()["AZURE_OPENAI_ENDPOINT"]
    options |= {"azure_deployment": "m", "api_version": "2025-04-01-preview"}
    return AzureChatOpenAI(azure_endpoint=endpoint, **server.options, **options)


@pytest.mark.parametrize("streaming", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("use_responses_api", [False, True], ids=["chat", "responses"])
@pytest.mark.parametrize("make_model", [project_model, azure_model])
def test_the_function_sees_one_conversation_over_every_api(serve, make_model, use_responses_api, streaming):
    seen = []

    def function(messages):
        seen[:] = messages
        return " All  done.\n" if messages[-1].role == "tool" else ["One moment.", REFUND, LOOK]

    model = make_model(serve(function), use_responses_api=use_responses_api, streaming=streaming)
    opening = [("system", "Be kind."), ("user", [{"type": "text", "text": "Refund it."}])]
    asking = model.invoke(opening)
    assert asking.text == "One moment."
    assert [ToolCall(call["name"], call["args"]) for call in asking.tool_calls] == [REFUND, LOOK]

    ids = [call["id"] for call in asking.tool_calls]
    results = [{"role": "tool", "content": "Done", "tool_call_id": call_id} for call_id in ids]
    assert model.invoke([*opening, asking, *results]).text == " All  done.\n"
    assert seen == [
        Message("system", "Be kind."),
        Message("user", "Refund it."),
        Message("assistant", "One moment.", (REFUND, LOOK)),
        *(Message("tool", "Done", tool_call_id=call_id) for call_id in ids),
    ]
    assert [call.id for call in seen[2].tool_calls] == ids
    assert len({*ids, model.invoke(opening).tool_calls[0]["id"]}) == 3


def test_the_openai_clients_stream_helpers_rebuild_the_reply(serve):
    async def function(messages):
        return ["Two words", REFUND]

    client = serve(function).client
    with client.responses.stream(model="m", input="Hi") as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        response = stream.get_final_response()
    assert (deltas, response.output_text, response.output[1].name) == (
        ["Two ", "words"],
        "Two words",
        "refund",
    )
    with client.chat.completions.stream(model="m", messages=[{"role": "user", "content": "Hi"}]) as stream:
        (choice,) = stream.get_final_completion().choices
    assert (choice.message.content, choice.finish_reason) == ("Two words", "tool_calls")


def test_a_previous_response_brings_its_conversation_but_not_its_instructions(serve):
    client = serve(lambda messages: "+".join(message.text for message in messages)).client
    first = client.responses.create(model="m", instructions="old", input="a")
    second = client.responses.create(model="m", instructions="new", input="b", previous_response_id=first.id)
    assert second.output_text == "new+a+old+a+b"
    for field in ("previous_response_id", "conversation"):
        with pytest.raises(openai.BadRequestError, match=field):
            client.responses.create(model="m", input="c", **{field: "unknown"})


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda messages: messages[5], "IndexError"),
        (lambda messages: pytest.fail("Unexpected"), "Unexpected"),
        (lambda messages: None, "must return text, a ToolCall"),
        (lambda messages: ToolCall("a", {"b": {1}}), "not JSON serializable"),
    ],
)
def test_a_function_that_fails_is_reported_and_not_retried(serve, emulator, caplog, function, words):
    with pytest.raises(openai.BadRequestError, match=words):
        serve(function).client.responses.create(model="m", input="Hi")
    assert words in caplog.text
    assert [(entry.operation, entry.status) for entry in emulator.journal] == [("call_model", 400)]


def test_what_a_function_cannot_answer_is_explained(serve):
    client = serve(lambda messages: "Hi").client
    with pytest.raises(openai.NotFoundError, match="only Chat Completions and Responses"):
        client.embeddings.create(model="m", input="Hi")
    with pytest.raises(openai.BadRequestError, match="item_reference"):
        client.responses.create(model="m", input=[{"type": "item_reference", "id": "a"}])
    with pytest.raises(openai.PermissionDeniedError):
        client.responses.create(model="m", input="Hi", extra_headers={"Origin": "http://localhost:1"})


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my models").mkdir()
    (tmp_path / "my models/greeting.py").write_text("TEXT = 'Scripted'")
    (tmp_path / "my models/script.py").write_text("from greeting import TEXT\ndef reply(_): return TEXT")
    (tmp_path / "scripted_module.py").write_text("def reply(_): return 'Imported'")
    (tmp_path / "broken.py").write_text("def reply(")


def test_a_function_is_named_by_its_module_or_explained(script):
    assert destinations_of(" scripted_module:reply ", None, None).function([]) == "Imported"
    for name, problem in [
        ("scripted_module:absent", "has no function named absent"),
        ("absent.py:reply", "cannot load absent.py: FileNotFoundError"),
        ("broken.py:reply", "cannot load broken.py: SyntaxError"),
        ("broken.py", "or a function, such as model.py:reply"),
    ]:
        with pytest.raises(EmulatorError, match=problem):
            destinations_of(name, None, None)


CALLING = """
from azure.identity import DefaultAzureCredential, get_bearer_token_provider
from langchain_azure_ai.chat_models import AzureAIOpenAIApiChatModel
from langchain_openai import AzureChatOpenAI
token = get_bearer_token_provider(DefaultAzureCredential(), "https://cognitiveservices.azure.com/.default")
for model in (
    AzureAIOpenAIApiChatModel(model="m", credential=DefaultAzureCredential()),
    AzureChatOpenAI(azure_deployment="m", api_version="2024-10-21"),
    AzureChatOpenAI(azure_deployment="m", api_version="2024-10-21", azure_ad_token_provider=token),
):
    print(model.invoke("Hi").text)
"""


def test_under_run_no_variable_leads_a_model_past_the_function(script, monkeypatch):
    monkeypatch.setenv("AZURE_AI_PROJECT_ENDPOINT", "https://127.0.0.1:1/api/projects/real")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://127.0.0.1:1")
    result = run(
        *EMULATOR, "run", "--models", "my models/script.py:reply", "--", sys.executable, "-c", CALLING
    )
    assert result.stdout == "Scripted\n" * 3, result.stderr
