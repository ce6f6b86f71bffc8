"""RAG over one manual for all customers. A new edition has only the affected answers redone.

With no servers:  STILLTRUE_KAFKA=memory:// python examples/shared_manual.py
"""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory

from stilltrue import AsyncStillTrue
from stilltrue.folders import async_sync_folder

MANUAL = {"refunds": "Refunds are given for 30 days.", "support": "Support opens at nine."}
QUESTIONS = {"acme": "How do refunds work?", "globex": "When is support open?"}

redone = asyncio.Queue()


class Store(dict):
    """Stands in for a vector store. LangChain's, LlamaIndex's or Chroma's needs no such class."""

    def chunks(self):
        return [(id, chunk["metadata"]) for id, chunk in self.items()]

    def add(self, chunks):
        self.update((chunk.id, chunk._asdict()) for chunk in chunks)

    def delete(self, ids):
        for id in ids:
            del self[id]


store = Store()


async def publish(st, pages):
    with TemporaryDirectory() as folder:
        for topic, text in pages.items():
            Path(folder, f"{topic}.md").write_text(text)
        await async_sync_folder(st, folder, store, name="manual")


async def answer(question, use):
    hits = [hit for hit in store.values() if Path(hit["metadata"]["source"]).stem in question]
    passages = await use(hits)  # drops the chunks that are out of date
    return passages[0]["text"]  # a language model would go here


async def ask_all(st):
    for customer, question in QUESTIONS.items():
        print(f"{customer}: {await st.tenant(customer).cached(question, answer)}")


async def main():
    async with AsyncStillTrue() as st:

        @st.on_reopened(group="answers", concurrency=4, per_minute=60)
        async def reassess(job):
            decision = await job.recompute(answer)
            redone.put_nowait(f"Redone for {job.tenant.name}, as {job.changed[0]['id']} changed.")
            return decision

        worker = asyncio.create_task(st.run())  # usually a process of its own
        await publish(st, MANUAL)
        await ask_all(st)

        await publish(st, MANUAL | {"refunds": "Refunds are given for 14 days."})
        print(await redone.get())
        await ask_all(st)
        worker.cancel()
        await asyncio.wait([worker])


asyncio.run(main())
