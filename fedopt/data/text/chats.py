"""Chats in the `messages` form, and which of their tokens are the assistant's."""

import json

from fedopt.data.text.tokens import Message, Row, RowError, Tokenizer, shared_start

_ROLES = ("system", "user", "assistant")
_FORM = 'Write it in JSON, as [{"role": "user", "content": "…"}, {"role": "assistant", …}].'


def parsed(cell: str) -> list[Message]:
    try:
        messages = json.loads(cell)
    except (ValueError, RecursionError):
        messages = None
    if not (messages and isinstance(messages, list) and all(isinstance(m, dict) for m in messages)):
        raise RowError(f"holds no list of messages. {_FORM}")
    for message in messages:
        if not all(isinstance(message.get(key), str) for key in ("role", "content")):
            raise RowError(f"has a message without the texts `role` and `content`. {_FORM}")
        if message["role"] not in _ROLES:
            raise RowError(f"has the role {message['role']!r}. It must be {', '.join(_ROLES)}.")
        if others := [
            key for key in message.keys() - {"role", "content"} if message[key] is not None
        ]:
            raise RowError(f"has a message with `{min(others)}`, which is not read. Remove it.")
    if messages[0]["role"] == "assistant":
        raise RowError("begins with the assistant. Put a system's or a user's message before it.")
    return [{"role": message["role"], "content": message["content"]} for message in messages]


def exchange(prompt: str, answer: str) -> list[Message]:
    return [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]


def answers_in(messages: list[Message]) -> list[int]:
    """The places of the assistant's turns."""
    turns = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
    if not turns:
        raise RowError("has no turn of the assistant, so there is nothing to learn from it.")
    return turns


def up_to_last_answer(cell: str) -> str:
    """Whatever follows it would be neither scored nor read. The cell gets one spelling, too."""
    messages = parsed(cell)
    return json.dumps(messages[: answers_in(messages)[-1] + 1], ensure_ascii=False)


def row_of(messages: list[Message], tokenizer: Tokenizer, most: int) -> Row:
    """Each answer is scored from where the template invites it, up to and with its end token."""
    turns, end, whole = answers_in(messages), tokenizer.end_of_turn(), tokenizer.chat(messages)
    (ids,), scored = tokenizer.plain([whole]), []
    for turn in turns:
        lead = tokenizer.chat(messages[:turn], invites_answer=True)
        if not (whole.startswith(lead) or whole.startswith(tokenizer.chat(messages[:turn]))):
            raise RowError(
                "is a chat whose earlier turns the model's template writes anew as it goes on, so "
                "its answers cannot be found. Give each answer a row of its own."
            )
        lead_ids, content = tokenizer.plain([lead, messages[turn]["content"]])
        if (start := max(shared_start(lead_ids, ids), 1)) >= most:
            break
        # An answer may quote the end token.
        ends = [i + 1 for i in range(start, len(ids)) if ids[i] == end][: content.count(end) + 1]
        scored.append((start, min(ends[-1] if ends else len(ids), most)))
    if not scored:
        raise RowError(
            f"has {start:,} tokens before its first answer, which is thus wholly cut off at "
            f"{most:,}. Raise --text_max_tokens, or remove the row."
        )
    return Row(ids[:most], scored, len(ids) > most)
