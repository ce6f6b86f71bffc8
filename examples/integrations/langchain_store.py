"""Wrap a LangChain vector store. Needs the `langchain` extra and NumPy, and no servers."""

from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.vectorstores import InMemoryVectorStore

from stilltrue import StillTrue
from stilltrue.integrations.langchain import CurrentVectorStore

yours = InMemoryVectorStore(DeterministicFakeEmbedding(size=8))
yours.add_texts(["Lives in Paris"], [{"fact_id": "city"}])

store = CurrentVectorStore(yours, StillTrue("memory://").tenant("alice"))
store.backfill()
store.add_texts(["Lives in Berlin"], [{"fact_id": "city"}])

print("found:", yours.similarity_search("Lives in Paris", k=1)[0].page_content)
print("current:", store.similarity_search("Lives in Paris", k=1)[0].page_content)

store.forget()
print("left:", yours.similarity_search("Lives in Paris"))
