"""Turn a raw conversation into current memories, with mem0 and a fact-key hook.

It needs the `mem0` extra and OPENAI_API_KEY. OPENAI_BASE_URL names another compatible server.

python mem0_conversation.py CHAT_MODEL
"""

import sys

from mem0 import Memory
from openai import OpenAI

from stilltrue import StillTrue, chat_hook
from stilltrue.integrations.mem0 import CurrentMemory

MODEL = sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__)
CONVERSATION = [
    "Hi! I live in Paris, and I'm allergic to peanuts.",
    "Big news: I've moved to Berlin.",
    "It turns out that I'm allergic to eggs too.",
]

openai = OpenAI()


def chat(prompt):
    messages = [{"role": "user", "content": prompt}]
    completion = openai.chat.completions.create(model=MODEL, messages=messages, temperature=0)
    return completion.choices[0].message.content


yours = Memory.from_config(
    {
        "llm": {"provider": "openai", "config": {"model": MODEL}},
        "vector_store": {"provider": "qdrant", "config": {"path": ":memory:"}},
        "history_db_path": ":memory:",
    }
)
memory = CurrentMemory(yours, StillTrue("memory://", fact_of=chat_hook(chat)))

for turn in CONVERSATION:
    memory.add(turn, user_id="alice", infer=True)

for name, store in ("mem0 alone", yours), ("still true", memory):
    rows = store.get_all(filters={"user_id": "alice"})["results"]
    print(f"{name}:", "; ".join(sorted(row["memory"] for row in rows)))
