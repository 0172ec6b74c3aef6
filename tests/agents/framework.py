"""An agent on Agent Framework's stock Responses host, with a model that recalls what the user said."""

from agent_framework import Agent, BaseChatClient, ChatResponse, ChatResponseUpdate, Content, ResponseStream
from agent_framework_foundry_hosting import ResponsesHostServer


class Recalling(BaseChatClient):
    def _inner_get_response(self, *, messages, stream, **_):
        async def updates():
            said = ", ".join(message.text for message in messages if message.role == "user")
            yield ChatResponseUpdate(role="assistant", contents=[Content.from_text(f"You said: {said}")])

        response = ResponseStream(updates(), finalizer=ChatResponse.from_updates)
        return response if stream else response.get_final_response()


if __name__ == "__main__":
    ResponsesHostServer(Agent(Recalling())).run("127.0.0.1")
