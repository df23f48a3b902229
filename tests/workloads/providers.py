"""Each provider's own SDK, against provider_server.py. Each call reports what its SDK parsed."""

import base64
import json
import os

from client import report, run_scenario

URL = "https://localhost:8443"
PICTURE = b"not really a picture"
ENCODED = base64.b64encode(PICTURE).decode()
SYSTEM, QUESTION = "Be brief.", "Weather?"
MESSAGES = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTION}]


def said(provider, text, tokens, call=None, thought=None, **more):
    """`call` is a tool's name and its arguments, which may still be JSON."""
    calls = (
        [[call[0], json.loads(call[1]) if isinstance(call[1], str) else call[1]]] if call else []
    )
    report(provider=provider, text=text, tokens=tokens, calls=calls, thought=thought, **more)


def said_in_response(response, **more):
    reasoning, message, call = response.output
    thought = reasoning.summary[0]
    thought = thought["text"] if isinstance(thought, dict) else thought.text
    tokens = [response.usage.input_tokens, response.usage.output_tokens]
    said("openai", message.content[0].text, tokens, (call.name, call.arguments), thought, **more)


def openai():
    from openai import AzureOpenAI, OpenAI

    client = OpenAI(base_url=f"{URL}/v1", api_key="k", websocket_base_url="wss://localhost:8444/v1")
    picture = {"type": "input_image", "image_url": f"data:image/png;base64,{ENCODED}"}
    content = [{"type": "input_text", "text": QUESTION}, picture]
    asked = {"model": "m", "instructions": SYSTEM, "input": [{"role": "user", "content": content}]}
    said_in_response(client.responses.create(**asked), picture="image/png")
    said_in_response([*client.responses.create(**asked, stream=True)][-1].response)

    azure = AzureOpenAI(azure_endpoint=URL, api_key="k", api_version="2024-10-21")
    answer = azure.completions.create(model="m", prompt=QUESTION)
    said(
        "openai",
        answer.choices[0].text,
        [answer.usage.prompt_tokens, answer.usage.completion_tokens],
    )
    said(
        "openai",
        None,
        [client.embeddings.create(model="m", input=[QUESTION]).usage.prompt_tokens, None],
    )

    def last(connection):
        ends = ("response.completed", "response.done")
        return next(event for event in connection if event.type in ends).response

    with client.responses.connect(
        websocket_connection_options={"compression": "deflate"}
    ) as connection:
        for _ in range(2):
            connection.response.create(**asked)
            said_in_response(last(connection), websocket=True, picture="image/png")
    with client.realtime.connect(model="m") as connection:
        connection.session.update(session={"type": "realtime", "instructions": SYSTEM})
        connection.conversation.item.create(
            item={"type": "message", "role": "user", "content": content[:1]}
        )
        for half in (PICTURE[:7], PICTURE[7:]):
            connection.input_audio_buffer.append(audio=base64.b64encode(half).decode())
        connection.response.create()
        said_in_response(last(connection), websocket=True, picture="audio")


def google():
    from anthropic import AnthropicVertex
    from google import genai
    from google.oauth2.credentials import Credentials

    options = {"http_options": {"base_url": URL}}
    direct = genai.Client(api_key="k", **options)
    vertex = genai.Client(
        vertexai=True, project="p", location="l", credentials=Credentials("t"), **options
    )
    contents = [QUESTION, genai.types.Part.from_bytes(data=PICTURE, mime_type="image/png")]
    asked = {"model": "m", "contents": contents, "config": {"system_instruction": SYSTEM}}
    for client in (direct, vertex):
        for chunks in (
            [client.models.generate_content(**asked)],
            [*client.models.generate_content_stream(**asked)],
        ):
            thought, *words, last = [
                part for chunk in chunks for part in chunk.candidates[0].content.parts
            ]
            usage, call = chunks[-1].usage_metadata, last.function_call
            tokens = [
                usage.prompt_token_count,
                usage.candidates_token_count + usage.thoughts_token_count,
            ]
            text = "".join(word.text for word in words)
            said("gemini", text, tokens, (call.name, call.args), thought.text, picture="image/png")
    direct.models.embed_content(model="m", contents=QUESTION)
    said("gemini", None, [None, None])

    claude = AnthropicVertex(region="l", project_id="p", access_token="t", base_url=URL)
    answer = claude.messages.create(model="m", max_tokens=9, system=SYSTEM, messages=MESSAGES[1:])
    (text, call), usage = answer.content, answer.usage
    said("anthropic", text.text, [usage.input_tokens, usage.output_tokens], (call.name, call.input))


def bedrock():
    import boto3
    from botocore.exceptions import EventStreamError

    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    keys = {"aws_access_key_id": "a", "aws_secret_access_key": "s"}
    client = boto3.client("bedrock-runtime", "r", endpoint_url=URL, verify="cert.pem", **keys)
    content = [{"text": QUESTION}, {"image": {"format": "png", "source": {"bytes": PICTURE}}}]
    asked = {"system": [{"text": SYSTEM}], "messages": [{"role": "user", "content": content}]}

    def tokens(usage):
        return [usage["inputTokens"] + usage["cacheReadInputTokens"], usage["outputTokens"]]

    answer = client.converse(modelId="m", **asked)
    thought, text, call = answer["output"]["message"]["content"]
    call, thought = call["toolUse"], thought["reasoningContent"]["reasoningText"]["text"]
    said(
        "bedrock",
        text["text"],
        tokens(answer["usage"]),
        (call["name"], call["input"]),
        thought,
        picture="image/png",
    )

    *events, _, last = client.converse_stream(modelId="m", **asked)["stream"]
    thought, *words, start, piece = [next(iter(event.values())) for event in events]
    call = (start["start"]["toolUse"]["name"], piece["delta"]["toolUse"]["input"])
    text, thought = (
        "".join(word["delta"]["text"] for word in words),
        thought["delta"]["reasoningContent"]["text"],
    )
    said("bedrock", text, tokens(last["metadata"]["usage"]), call, thought)

    try:
        list(client.converse_stream(modelId="failing", **asked)["stream"])
    except EventStreamError as error:
        details = error.response["Error"]
        said(
            "bedrock",
            text,
            [None, None],
            None,
            thought,
            error=f"{details['Code']}: {details['Message']}",
        )

    from anthropic import AnthropicBedrock

    claude = AnthropicBedrock(aws_access_key="a", aws_secret_key="s", aws_region="r", base_url=URL)
    with claude.messages.stream(
        model="m", max_tokens=9, system=SYSTEM, messages=MESSAGES[1:]
    ) as stream:
        answer = stream.get_final_message()
    (text, call), usage = answer.content, answer.usage
    said("bedrock", text.text, [usage.input_tokens, usage.output_tokens], (call.name, call.input))


def ollama():
    from ollama import Client

    client = Client(URL)
    messages = [MESSAGES[0], MESSAGES[1] | {"images": [PICTURE]}]
    for chunks in ([client.chat("m", messages)], [*client.chat("m", messages, stream=True)]):
        text, last = "".join(chunk.message.content for chunk in chunks), chunks[-1]
        call, tokens = (
            last.message.tool_calls[0].function,
            [last.prompt_eval_count, last.eval_count],
        )
        said(
            "ollama",
            text,
            tokens,
            (call.name, call.arguments),
            last.message.thinking,
            picture="image",
        )
    chunks = [*client.generate("m", QUESTION, stream=True)]
    said(
        "ollama",
        "".join(chunk.response for chunk in chunks),
        [chunks[-1].prompt_eval_count, chunks[-1].eval_count],
    )
    said("ollama", None, [client.embed("m", QUESTION).prompt_eval_count, None])


def cohere():
    from cohere import Client, ClientV2

    def tokens(usage):
        return [int(usage.billed_units.input_tokens), int(usage.billed_units.output_tokens)]

    old, new = Client("k", base_url=URL), ClientV2("k", base_url=URL)
    asked = {"model": "m", "message": QUESTION}
    for answer in (old.chat(**asked), [*old.chat_stream(**asked)][-1].response):
        said("cohere", answer.text, tokens(answer.meta))
    answer = new.chat(model="m", messages=MESSAGES)
    message, call = answer.message, answer.message.tool_calls[0].function
    said(
        "cohere",
        message.content[0].text,
        tokens(answer.usage),
        (call.name, call.arguments),
        message.tool_plan,
    )
    plan, *words, start, end = [
        event.delta for event in new.chat_stream(model="m", messages=MESSAGES)
    ]
    text, call = (
        "".join(word.message.content.text for word in words),
        start.message.tool_calls.function,
    )
    said("cohere", text, tokens(end.usage), (call.name, call.arguments), plan.message.tool_plan)


def mistral():
    from mistralai.client import Mistral

    client = Mistral(api_key="k", server_url=URL)
    answer = client.chat.complete(model="m", messages=MESSAGES)
    message, usage = answer.choices[0].message, answer.usage
    (thought, text), call = message.content, message.tool_calls[0].function
    tokens = [usage.prompt_tokens, usage.completion_tokens]
    said("openai", text.text, tokens, (call.name, call.arguments), thought.thinking[0].text)
    chunks = [event.data for event in client.chat.stream(model="m", messages=MESSAGES)]
    first, *words, last = [chunk.choices[0].delta for chunk in chunks]
    usage, call = chunks[-1].usage, last.tool_calls[0].function
    text, thought = "".join(word.content for word in words), first.content[0].thinking[0].text
    said(
        "openai",
        text,
        [usage.prompt_tokens, usage.completion_tokens],
        (call.name, call.arguments),
        thought,
    )


run_scenario(globals())
