"""How each protocol writes a reply, and which conversations its servers refuse."""

import json
from dataclasses import dataclass, field

INPUT, CACHED, OUTPUT, REASONING = 700, 300, 60, 40


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)
    """Pairs of a tool's name and its arguments as text."""
    reasoning: str = ""
    stop: str = "done"


def call(name, code=None):
    return name, json.dumps({} if code is None else {"kernel_code": code})


def _usage(read, written):
    return {
        read: INPUT + CACHED,
        written: OUTPUT + REASONING,
        "total_tokens": INPUT + CACHED + OUTPUT + REASONING,
        f"{read}_details": {"cached_tokens": CACHED},
        f"{written}_details": {"reasoning_tokens": REASONING},
    }


def _unpaired(asked, answered):
    return None if asked == answered else f"calls {asked} have the results {answered}"


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


class Chat:
    ping = b"\n: keep-alive\n\n"

    def stream(self, say, number):
        body = self.reply(say, number)
        message, finish = body["choices"][0]["message"], body["choices"][0]["finish_reason"]
        deltas = [{"role": "assistant", "vendor_state": message["vendor_state"]}]
        for key in ("reasoning_content", "content", "refusal"):
            deltas += [{key: half} for half in _halves(message.get(key) or "") if half]
        for index, each in enumerate(message.get("tool_calls", [])):
            first, second = _halves(each["function"]["arguments"])
            opening = each | {"function": each["function"] | {"arguments": first}}
            rest = {"function": {"arguments": second}}
            deltas += [{"tool_calls": [{"index": index, **part}]} for part in (opening, rest)]
        choices = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": finish}]
        chunks = [{"model": "served", "choices": [{"index": 0, **each}]} for each in choices]
        return [*chunks, {"choices": [], "usage": body["usage"]}, "[DONE]"]

    def reply(self, say, number):
        message = {"role": "assistant", "content": say.text or None, "vendor_state": f"s{number}"}
        if say.reasoning:
            message["reasoning_content"] = say.reasoning
        if say.stop == "refused":
            message |= {"content": None, "refusal": say.text}
        if say.calls:
            message["tool_calls"] = [
                {
                    "id": f"c{number}_{i}",
                    "type": "function",
                    "function": {"name": n, "arguments": a},
                }
                for i, (n, a) in enumerate(say.calls)
            ]
        finish = "length" if say.stop == "cut_off" else "tool_calls" if say.calls else "stop"
        return {
            "model": "served",
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": _usage("prompt_tokens", "completion_tokens"),
        }

    def failure(self):
        error = {"error": {"message": "the upstream broke", "code": 502}}
        return [*self.stream(Say("half a reply"), 0)[:2], error]

    def complaint(self, body):
        messages = body["messages"]
        calls = [c for message in messages for c in message.get("tool_calls", [])]
        if any(m["content"] is None and "tool_calls" not in m for m in messages):
            return "a message is empty"
        try:
            for each in calls:
                json.loads(each["function"]["arguments"])
        except ValueError:
            return "arguments are not JSON"
        answered = [m["tool_call_id"] for m in messages if m["role"] == "tool"]
        return _unpaired([each["id"] for each in calls], answered)


class Responses:
    ping = b'event: keepalive\ndata: {"type": "keepalive"}\n\n'

    def stream(self, say, number):
        body = self.reply(say, number)
        deltas = [{"type": "response.output_text.delta", "delta": d} for d in _halves(say.text)]
        created = {"type": "response.created", "response": {"status": "in_progress", "output": []}}
        return [created, *deltas, {"type": f"response.{body['status']}", "response": body}]

    def reply(self, say, number):
        output = []
        if say.reasoning:
            summary = [{"type": "summary_text", "text": say.reasoning}]
            output.append(
                {"type": "reasoning", "summary": summary, "encrypted_content": f"s{number}"}
            )
        if say.text:
            part = {"type": "output_text", "text": say.text, "annotations": []}
            if say.stop == "refused":
                part = {"type": "refusal", "refusal": say.text}
            output.append({"type": "message", "role": "assistant", "content": [part]})
        output += [
            {"type": "function_call", "call_id": f"c{number}_{i}", "name": n, "arguments": a}
            for i, (n, a) in enumerate(say.calls)
        ]
        cut_off = say.stop == "cut_off"
        return {
            "model": "served",
            "status": "incomplete" if cut_off else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if cut_off else None,
            "error": None,
            "output": output,
            "usage": _usage("input_tokens", "output_tokens"),
        }

    def failure(self):
        body = {"status": "failed", "output": [], "error": {"code": "server_error", "message": "x"}}
        return [{"type": "response.failed", "response": body}]

    def complaint(self, body):
        items = body["input"]
        for item, following in zip(items, [*items[1:], {}], strict=True):
            if item.get("type") == "reasoning" and "type" not in following:
                return "reasoning lacks its following item"
        asked = [i["call_id"] for i in items if i.get("type") == "function_call"]
        answered = [i["call_id"] for i in items if i.get("type") == "function_call_output"]
        return _unpaired(asked, answered)


class Messages:
    ping = b'event: ping\ndata: {"type": "ping"}\n\n'

    def stream(self, say, number):
        usage = {
            "input_tokens": INPUT - 100,
            "cache_creation_input_tokens": 100,
            "cache_read_input_tokens": CACHED,
            "output_tokens": 1,
        }
        start = {"role": "assistant", "model": "served", "content": [], "usage": usage}
        events = [{"type": "message_start", "message": start}, {"type": "ping"}]
        for index, (block, deltas) in enumerate(self._blocks(say, number)):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
            events.append({"type": "content_block_stop", "index": index})
        stop = {"cut_off": "max_tokens", "refused": "refusal"}.get(say.stop, "end_turn")
        used = {
            "input_tokens": None,
            "output_tokens": OUTPUT + REASONING,
            "output_tokens_details": {"thinking_tokens": REASONING},
        }
        delta = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": used}
        return [*events, delta, {"type": "message_stop"}]

    def _blocks(self, say, number):
        def halves(kind, key, text):
            return [{"type": kind, key: half} for half in _halves(text)]

        if say.reasoning:
            signature = {"type": "signature_delta", "signature": f"s{number}"}
            deltas = [*halves("thinking_delta", "thinking", say.reasoning), signature]
            yield {"type": "thinking", "thinking": "", "signature": ""}, deltas
        if say.text:
            yield {"type": "text", "text": ""}, halves("text_delta", "text", say.text)
        for i, (name, arguments) in enumerate(say.calls):
            block = {"type": "tool_use", "id": f"c{number}_{i}", "name": name, "input": {}}
            yield block, halves("input_json_delta", "partial_json", arguments)

    def failure(self):
        overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "busy"}}
        return [*self.stream(Say("half a reply"), 0)[:4], overloaded]

    def complaint(self, body):
        contents = [message["content"] for message in body["messages"]]
        if not all(contents) or any(content[-1]["type"] == "thinking" for content in contents):
            return "a message is empty, or ends in thinking"
        blocks = [block for content in contents for block in content]
        if any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            return "a text block is blank"
        if json.dumps(body).count('"cache_control"') > 4:
            return "too many cache marks"
        asked = [b["id"] for b in blocks if b["type"] == "tool_use"]
        return _unpaired(asked, [b["tool_use_id"] for b in blocks if b["type"] == "tool_result"])


BY_PATH = {"/v1/chat/completions": Chat(), "/v1/responses": Responses(), "/v1/messages": Messages()}
