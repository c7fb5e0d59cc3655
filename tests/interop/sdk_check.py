"""Drives the gateway with OpenAI's SDK. The provider `chat` is scripted_model.py; the rest are simulated."""

import sys
from typing import Any

import openai

client = openai.OpenAI(base_url=f"{sys.argv[1]}/v1", api_key=sys.argv[2], max_retries=0)
TOOLS: Any = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]


def both_ways(model: str, text: str, **parameters: Any) -> list[Any]:  # noqa: ANN401
    asked = {"model": model, "messages": [{"role": "user", "content": text}], **parameters}
    with client.chat.completions.stream(**asked, stream_options={"include_usage": True}) as stream:
        return [client.chat.completions.create(**asked), stream.get_final_completion()]


assert "chat/scripted" in [model.id for model in client.models.list()]

for answer in both_ways("chat", '[[tool: add {"a": 1}]]', tools=TOOLS):
    (call,) = answer.choices[0].message.tool_calls
    assert (call.function.name, call.function.arguments, answer.usage.total_tokens) == ("add", '{"a": 1}', 18)
    sent = {"id": call.id, "type": "function", "function": {"name": "add", "arguments": "{}"}}
    history: Any = [
        {"role": "user", "content": "add"},
        {"role": "assistant", "tool_calls": [sent]},
        {"role": "tool", "tool_call_id": call.id, "content": "2"},
    ]
    assert client.chat.completions.create(model="chat", messages=history).choices[0].message.content == "tool said: 2"

for provider in ["responses", "anthropic", "runs", "opencode", "squilla", "bridge", "acp"]:
    for answer in both_ways(provider, "tokens=3"):
        assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == ("t1 t2 t3.", "stop"), answer

for model, refusal in [("anthropic", openai.BadRequestError), ("absent", openai.NotFoundError)]:
    try:
        both_ways(model, "hi", tools=TOOLS)
    except refusal as error:
        assert error.code in ("unsupported_parameter", "model_not_found"), error
    else:
        sys.exit(f"{model} was not refused")
